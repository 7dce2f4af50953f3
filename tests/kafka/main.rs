//! Tests of the `weir` binary on Apache Kafka and Redis.

mod cases;
mod changes;
mod crashes;
mod formats;
mod job;
mod lookups;
mod losses;
mod offsets;
mod operation;
mod records;
mod recovery;
mod replicas;
mod requests;
mod sample;
mod savepoints;
mod secrets;
mod secured;
mod serve;
mod sinks;
mod stored;
mod tables;
mod tasks;
mod time;
mod upgrades;
