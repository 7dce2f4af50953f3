//! The input and output of a run without Kafka's transactions, for `weir try` and `weir plugin test`.

pub mod envelope;
mod lines;
pub mod sample;
pub mod tables;
pub mod trace;

use std::sync::Arc;

pub use lines::Lines;
use weir_core::{batch::Partition, pipeline::Pipeline};

/// One partition for each of these source topics.
pub fn partitions(pipeline: &Pipeline, topics: impl IntoIterator<Item = usize>) -> Arc<[Partition]> {
    let partition =
        |topic: usize| Partition { topic, topic_name: pipeline.source.topics[topic].name.as_str().into(), number: 0 };
    topics.into_iter().map(partition).collect()
}

pub fn topic_index(pipeline: &Pipeline, name: &str) -> Result<usize, String> {
    let names = pipeline.source.topics.iter().map(|topic| &*topic.name);
    pipeline.source_index(name).ok_or_else(|| weir_core::spelling::unknown("topic", name, names))
}
