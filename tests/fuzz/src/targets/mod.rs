mod aggregates;
mod answers;
mod avro;
mod batches;
mod conditions;
mod decimals;
mod durations;
mod json_edits;
mod json_fields;
mod manifests;
mod packets;
mod paths;
mod plugin_state;
mod protobuf;
mod restarts;
mod schemas;
mod snapshots;
mod times;

use crate::Target;

/// Each module has a `check` and its `seeds`.
macro_rules! targets {
    ($($name:ident)*) => {
        &[$(Target { name: stringify!($name), check: $name::check, seeds: $name::seeds }),*]
    };
}

pub const TARGETS: &[Target] = targets![
    aggregates answers avro batches conditions decimals durations json_edits json_fields manifests packets paths
    plugin_state protobuf restarts schemas snapshots times
];
