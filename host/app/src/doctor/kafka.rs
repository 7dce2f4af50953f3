use std::time::Duration;

use weir_core::pipeline::{Pipeline, default_mirror_group};
use weir_engine::Host;
use weir_io::{
    Result,
    kafka::{Acl, Cluster, Kafka, Operation},
};

use super::{Finding, Remedies, Verdict};
use crate::files::PipelineFile;

const GRANT: (&str, &str) =
    ("lacks the ACL", "grant it with kafka-acls.sh; docs/security.md lists all that Weir needs");
const CONNECTING: Remedies = &[
    ("certificate verify", "set the property ssl.ca.location to the authority that signed the broker's certificate"),
    ("SASL auth", "check the properties sasl.mechanism, sasl.username and sasl.password"),
    ("token", "check the properties sasl.oauthbearer.*"),
    ("certificate required", "set the properties ssl.certificate.location and ssl.key.location"),
    ("refused", "check that a broker runs at --kafka"),
    ("resolve", "check the names in --kafka, and the broker's advertised.listeners"),
    ("", "check --kafka, and that the property security.protocol is what that listener speaks"),
];
const TRANSACTING: Remedies = &[
    GRANT,
    (
        "timeout is larger",
        "raise the broker's transaction.max.timeout.ms, or lower the property transaction.timeout.ms",
    ),
    (
        "",
        "check the broker's advertised.listeners. With fewer than three brokers, lower its \
         transaction.state.log.replication.factor and transaction.state.log.min.isr",
    ),
];

pub fn examine(host: &Host, file: Option<&PipelineFile>) -> Vec<Finding> {
    let pipeline = file.map(|file| &file.pipeline);
    let name = pipeline.map_or("doctor", |pipeline| &pipeline.name);
    let group = pipeline.map_or_else(|| default_mirror_group(name), |pipeline| pipeline.source.mirror_group.clone());
    let reached = Cluster::connect(&host.kafka, &group).and_then(|cluster| Ok((cluster.brokers()?.len(), cluster)));
    let (brokers, cluster) = match reached {
        Ok(reached) => reached,
        Err(fault) => return vec![Finding::of("kafka", Err(fault), CONNECTING)],
    };
    let found = format!("the cluster {} answers; brokers: {brokers}", cluster.id().unwrap_or_default());
    // Not the pipeline's own id, whose producer it would fence.
    let timeout = host.kafka.transaction_timeout(pipeline.map_or(Duration::ZERO, |own| own.checkpoint_interval));
    let transacted = cluster.try_transactions(&format!("weir-{name}-doctor"), timeout);
    let mut findings = vec![
        Finding::of("kafka", anyhow::Ok(found), &[]),
        Finding::of("transactions", transacted.map(|()| "a transactional producer starts".into()), TRANSACTING),
    ];
    findings.extend(pipeline.iter().flat_map(|pipeline| topics(host, &cluster, pipeline)));
    findings
}

fn topics(host: &Host, cluster: &Cluster, pipeline: &Pipeline) -> Vec<Finding> {
    let remedies = [
        ("cannot be created", "grant that ACL, or create the topic as docs/security.md says"),
        GRANT,
        ("", "create the topic, or correct its name in the file"),
    ];
    let sources = match cluster.source_topics(pipeline) {
        Ok(sources) => sources,
        Err(fault) => return vec![Finding::of("source", Err(fault), &remedies)],
    };
    let replicas =
        |name: &String| cluster.describe(&[name]).map(|mut shapes| shapes.remove(name).map(|own| own.replicas));
    let readable = |name: &String| {
        cluster.extents(std::slice::from_ref(name))?;
        cluster.require(&[Acl::topic(Operation::Read, name)]).map(|()| format!("{name} can be read"))
    };
    let writable = |name: &String| -> Result<String> {
        if replicas(name)?.is_some() {
            let acls = [Operation::Write, Operation::DescribeConfigs].map(|operation| Acl::topic(operation, name));
            let read = (*name == pipeline.commit_topic()).then(|| Acl::topic(Operation::Read, name));
            return cluster.require(&[&acls[..], read.as_slice()].concat()).map(|()| format!("{name} can be written"));
        }
        // A new topic takes after the sources.
        cluster.require(&Vec::from_iter(sources.iter().map(|own| Acl::topic(Operation::DescribeConfigs, own))))?;
        cluster.try_creating(host.workers.io(), name).map(|()| format!("{name} can be created"))
    };
    let fixed = pipeline.outputs().filter(|name| !name.contains('{')).cloned();
    let outputs: Vec<_> = fixed.chain([pipeline.commit_topic()]).collect();
    let mut findings: Vec<_> = sources.iter().map(|name| Finding::of("source", readable(name), &remedies)).collect();
    findings.extend(outputs.iter().map(|name| Finding::of("output", writable(name), &remedies)));
    // It takes a topic that Weir may read.
    if let Some((name, _)) = sources.iter().zip(&findings).find(|(_, finding)| finding.verdict == Verdict::Ok) {
        let mirrored = cluster.try_mirroring(name);
        let mirrored = mirrored.map(|()| format!("offsets can be mirrored to {}", pipeline.source.mirror_group));
        findings.push(Finding::of(
            "group",
            mirrored,
            &[GRANT, ("", "check the broker's offsets.topic.replication.factor")],
        ));
    }

    let most = sources.iter().filter_map(|name| replicas(name).ok()?).max().unwrap_or(0);
    let fewer = outputs.iter().filter_map(|name| Some((name, replicas(name).ok()?.filter(|&own| own < most)?)));
    findings.extend(fewer.map(|(name, own)| {
        let mend = "add replicas with kafka-reassign-partitions.sh";
        Finding::warning("replication", format!("{name} is on {own} brokers, and its source on {most}"), mend)
    }));
    findings
}
