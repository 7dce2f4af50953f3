//! Asks whether the cluster would allow something, without doing it.

use std::time::Duration;

use rdkafka::{
    admin::{AdminOptions, NewTopic, TopicReplication},
    consumer::Consumer,
    error::RDKafkaErrorCode as Code,
    producer::{BaseProducer, Producer},
};
use tokio::runtime::Handle;

use super::{
    Acl, Cluster, Kafka, OrKafkaFault, REQUEST_TIMEOUT, admin, topics,
    writer::{self, Reports},
};
use crate::{Fault, Result};

impl Cluster {
    /// Their ids.
    pub fn brokers(&self) -> Result<Vec<i32>> {
        let metadata = self.client.fetch_metadata(Some("__consumer_offsets"), REQUEST_TIMEOUT);
        Ok(metadata.or_fault("listing brokers")?.brokers().iter().map(|broker| broker.id()).collect())
    }

    /// Fails with those of these ACLs on topics that Weir lacks, as far as the broker says.
    pub fn require(&self, acls: &[Acl]) -> Result<()> {
        let mut names: Vec<&str> = acls.iter().map(|acl| &*acl.name).collect();
        names.sort_unstable();
        names.dedup();
        // SAFETY: the client outlives the call.
        let shapes = unsafe { admin::describe_topics(self.client.client().native_ptr(), &names, true) }?;
        // Whoever may ask may describe, so a broker that lists nothing does not know.
        let rights = |acl: &Acl| shapes.get(&acl.name)?.rights.as_ref().filter(|rights| !rights.is_empty());
        let missing = acls.iter().filter(|acl| rights(acl).is_some_and(|rights| !rights.contains(&acl.operation)));
        match missing.map(Acl::to_string).collect::<Vec<_>>().join(", and ") {
            none if none.is_empty() => Ok(()),
            missing => Err(Fault::fatal(format_args!("Weir's Kafka user lacks the ACL {missing}"))),
        }
    }

    pub fn try_creating(&self, io: &Handle, name: &str) -> Result<()> {
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).validate_only(true);
        let topic = NewTopic::new(name, 1, TopicReplication::Fixed(-1));
        let create = |admin: &topics::Admin| io.block_on(admin.create_topics([&topic], &options));
        match topics::with_admin(self, |admin| create(admin).or_fault("creating topics"))?.remove(0) {
            Ok(_) | Err((_, Code::TopicAlreadyExists)) => Ok(()),
            Err((name, code)) => Err(topics::not_created(&name, code)),
        }
    }

    /// This fences any producer of the id.
    pub fn try_transactions(&self, id: &str, timeout: Duration) -> Result<()> {
        let config = self.settings.producer(id, timeout, 1 << 10);
        let producer = self.settings.create(&config, |own: &BaseProducer<Reports>| own.client().native_ptr())?;
        _ = producer.client().fetch_metadata(Some("__consumer_offsets"), REQUEST_TIMEOUT);
        writer::start_transactions(&producer.client, id, REQUEST_TIMEOUT)
    }

    /// Kafka looks at the right to the group first, and only then finds that there is no such partition.
    pub fn try_mirroring(&self, topic: &str) -> Result<()> {
        self.group_offsets(&self.group, &[(topic, 0)])?;
        match self.commit(&admin::partition_list([(topic, i32::MAX, 0)])) {
            Err(Fault::Passing(_)) => Ok(()),
            outcome => outcome,
        }
    }
}
