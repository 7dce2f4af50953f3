//! Tests of the `weir` binary on Apache Kafka and Redis.

mod cases;
mod crashes;
mod job;
mod lookups;
mod offsets;
mod operation;
mod records;
mod recovery;
mod sample;
mod savepoints;
mod serve;
mod time;
mod upgrades;
