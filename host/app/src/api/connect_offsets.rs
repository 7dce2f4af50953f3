//! A connector's offsets, in Connect's terms.

use anyhow::{Result, ensure};
use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::checkpoint::{Offset, PartitionState};
use weir_engine::offsets::Change;

use super::routes::{Call, Routes};

#[derive(Serialize, Deserialize, JsonSchema)]
struct ConnectorOffsets {
    offsets: Vec<PartitionAndOffset>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct PartitionAndOffset {
    partition: KafkaPartition,
    /// Null forgets the partition's offset.
    offset: Option<KafkaOffset>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct KafkaPartition {
    kafka_topic: String,
    kafka_partition: i32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct KafkaOffset {
    /// The next to read.
    kafka_offset: i64,
}

#[derive(Serialize, JsonSchema)]
struct Message {
    message: String,
}

pub fn add(routes: &mut Routes) {
    routes.add("GET /connectors/{name}/offsets", &[200], "The committed offsets", |call, ()| {
        let view = |state: &PartitionState| PartitionAndOffset {
            partition: KafkaPartition { kafka_topic: state.topic.clone(), kafka_partition: state.partition },
            offset: Some(KafkaOffset { kafka_offset: state.offset.0 }),
        };
        let checkpoint = call.pipeline()?.last_checkpoint()?;
        Ok(ConnectorOffsets {
            offsets: checkpoint.iter().flat_map(|checkpoint| checkpoint.positions()).map(view).collect(),
        })
    });
    routes.add("PATCH /connectors/{name}/offsets", &[200], "Set a stopped connector's offsets", set);
    routes.add(
        "DELETE /connectors/{name}/offsets",
        &[200],
        "Reset a stopped connector's offsets and state",
        |call, ()| change(call, &Change::Reset),
    );
}

fn set(call: &mut Call, Json(ConnectorOffsets { offsets }): Json<ConnectorOffsets>) -> Result<Message> {
    ensure!(!offsets.is_empty(), "`offsets` is empty");
    let read = |PartitionAndOffset { partition, offset }| {
        (partition.kafka_topic, partition.kafka_partition, offset.map(|offset| Offset(offset.kafka_offset)))
    };
    change(call, &Change::Set(offsets.into_iter().map(read).collect()))
}

fn change(call: &Call, change: &Change) -> Result<Message> {
    let effect = call.pipeline()?.change_offsets(change, false, true)?;
    Ok(Message { message: format!("The offsets have been committed. {}", effect.consequences.join(" ")) })
}
