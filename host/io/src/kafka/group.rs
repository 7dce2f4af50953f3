//! A host's place in its cluster's consumer group. Kafka says who is alive, and chooses the one that shares tasks out.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::{Cluster, Complaints, OrKafkaFault, admin, settings::LoggedIn};
use crate::{Fault, Result};

/// Between the client's usual id and what it says of its host.
const SEPARATOR: &str = " weir:";

/// Dropping it leaves the group at once. A host that dies is missed after its session's time-out.
pub struct Membership(LoggedIn<BaseConsumer<Complaints>>);

impl Membership {
    /// The group subscribes to a topic of one partition, which nobody reads through it. Others see the `description`.
    pub fn join(cluster: &Cluster, topic: &str, description: &str) -> Result<Self> {
        let mut config = cluster.settings.config([
            ("group.id", &*cluster.group),
            // The newer protocol's time-out is the broker's to choose, and is 45 s.
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "7000"),
            ("heartbeat.interval.ms", "500"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "latest"),
        ]);
        let id = format!("{}{SEPARATOR}{description}", config.get("client.id").unwrap_or_default());
        config.set("client.id", id);
        let consumer = cluster.settings.create(&config, |own: &BaseConsumer<Complaints>| own.client().native_ptr())?;
        consumer.subscribe(&[topic]).or_fault("joining the cluster's group")?;
        Ok(Self(consumer))
    }

    /// Whether this member has the partition. Call it often, since that is how it takes part in a rebalance.
    pub fn is_chosen(&self) -> bool {
        (0..1000).take_while(|_| self.0.poll(Duration::from_millis(1)).is_some()).for_each(drop);
        self.0.assignment().is_ok_and(|partitions| partitions.count() > 0)
    }
}

impl Cluster {
    /// The description of each [`Membership`] in its group.
    pub fn members(&self) -> Result<Vec<String>> {
        let ask = |broker: i32| {
            // SAFETY: the client outlives the call.
            let ids = unsafe { admin::group_members(self.client.client().native_ptr(), &self.group, broker) }?;
            self.coordinator.store(broker, Relaxed);
            Ok(ids.iter().filter_map(|id| Some(id.rsplit_once(SEPARATOR)?.1.to_owned())).collect())
        };
        let last = self.coordinator.load(Relaxed);
        let mut outcome = if last < 0 { Err(Fault::passing("Kafka names no broker")) } else { ask(last) };
        if outcome.is_err() {
            for broker in self.brokers()?.into_iter().filter(|&broker| broker != last) {
                outcome = ask(broker);
                if !matches!(outcome, Err(Fault::Passing(_))) {
                    break;
                }
            }
        }
        outcome
    }
}
