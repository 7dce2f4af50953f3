//! The latest records of a pipeline's topics. Reading them commits nothing, and joins no group.

use std::ops::Range;

use anyhow::{Result, ensure};
use weir_core::{
    Millis,
    batch::{Origin, Partition},
    checkpoint::Offset,
    pipeline::Pipeline,
};
use weir_engine::offline::{Record, Step};
use weir_io::kafka::{self, Cluster, Kafka, Place};

const MAX_BYTES: usize = 1 << 30;

/// The records at the last `count` offsets of one topic or of all, and the partitions that they are of.
pub fn read(
    kafka: &kafka::Settings,
    pipeline: &Pipeline,
    only: Option<&str>,
    count: u32,
) -> Result<(Vec<Partition>, Vec<Step>)> {
    let cluster = Cluster::connect(kafka, &pipeline.source.mirror_group)?;
    let topics = only.map_or_else(|| cluster.source_topics(pipeline), |only| Ok(vec![only.to_owned()]))?;
    let (mut partitions, mut ranges) = (Vec::new(), Vec::new());
    for extent in cluster.extents(&topics)? {
        let topic = pipeline.source_index(&extent.name).expect("it is a source");
        let all: Vec<_> = (0..extent.partitions.len() as i32).map(|number| (&*extent.name, number)).collect();
        partitions.extend(all.iter().map(|&(name, number)| Partition { topic, topic_name: name.into(), number }));
        let ends = cluster.offsets(&all, Place::StableEnd)?;
        ranges.extend(extent.partitions.iter().zip(ends).map(|(own, end)| own.first.min(end)..end));
    }
    keep_last(&mut ranges, count.into());

    // Each with the highest timestamp so far in its partition, by which to merge them and keep their order.
    let (mut records, mut bytes, mut highest) = (Vec::new(), 0, vec![Millis::MIN; partitions.len()]);
    for topic in &topics {
        let first = partitions.iter().position(|partition| *partition.topic_name == **topic).unwrap_or(0);
        let own = partitions.iter().zip(&ranges).filter(|(partition, _)| *partition.topic_name == **topic);
        let own: Vec<_> = own.map(|(partition, range)| (partition.number, range.clone())).collect();
        kafka::scan(&cluster, topic, &own, |number, message| {
            let (partition, offset, timestamp) = (first + number as usize, message.offset(), message.timestamp());
            if ranges[partition].contains(&offset) {
                let headers: Vec<_> =
                    message.headers().map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect();
                let (key, value) = (message.key().map(Vec::from), message.value().map(Vec::from));
                bytes += message.size() + kafka::Destination::header_bytes(message.headers());
                highest[partition] = timestamp.max(highest[partition]);
                let origin = Origin { partition: partition as u32, offset };
                records.push((highest[partition], Record { origin, timestamp: Some(timestamp), key, value, headers }));
            }
            Ok(bytes <= MAX_BYTES)
        })?;
        ensure!(bytes <= MAX_BYTES, "the sample is larger than the limit of 1 GiB: ask for fewer records");
    }
    records.sort_by_key(|(time, record)| (*time, record.origin.partition));
    Ok((partitions, records.into_iter().map(|(_, record)| Step::Record(record)).collect()))
}

/// Cuts the ranges from the front to `count` offsets in all, as evenly as their lengths allow.
fn keep_last(ranges: &mut [Range<Offset>], mut count: i64) {
    let mut shortest_first: Vec<_> = ranges.iter_mut().collect();
    shortest_first.sort_by_key(|range| range.end.0 - range.start.0);
    for (left, range) in (1..=shortest_first.len() as i64).rev().zip(shortest_first) {
        range.start = range.start.max(Offset(range.end.0 - count / left));
        count -= range.end.0 - range.start.0;
    }
}
