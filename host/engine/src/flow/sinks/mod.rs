//! Makes what each sink writes of a batch's records. One that any sink refuses is a dead letter, and goes to none, so
//! no transaction fails for it.

mod kafka;
mod redis;
mod subjects;
mod table;
mod topics;

use std::sync::Arc;

pub use topics::Narrowest;
use weir_core::{
    batch::{Batch, MAX_BATCH_BYTES, NO_TIMESTAMP, Parcel, Refusal, Stage},
    sink::Target,
};
use weir_formats::debezium::unavailable;
use weir_io::{
    Fault, Result,
    kafka::Destination,
    lake::{Draft, Table},
};
use weir_wit::change::Op;

pub use self::table::write_tables;
use self::{subjects::Subjects, topics::Topics};
use super::Setting;

/// What an attempt has learned of where its records go. By default there is no Kafka: then each record that is written
/// becomes what its first sink makes of it, with JSON for Avro and Protobuf.
#[derive(Default)]
pub struct Outlets {
    topics: Option<Topics>,
    subjects: Subjects,
    /// One for each table sink.
    pub(super) tables: Vec<Arc<dyn Table>>,
}

impl Outlets {
    pub(super) fn has_kafka(&self) -> bool {
        self.topics.is_some()
    }
}

/// One batch at the sinks.
struct Packing<'a> {
    setting: &'a Setting,
    batch: &'a mut Batch,
    /// For each of the batch's `topics`. None with no Kafka.
    destinations: Vec<Option<Destination>>,
    /// For each record, once any has been refused.
    is_refused: Vec<bool>,
    drafts: Vec<Box<dyn Draft>>,
}

/// Gives the rows for tables. What goes to topics is left in the batch.
pub async fn pack(setting: &Setting, batch: &mut Batch) -> Result<Vec<Box<dyn Draft>>> {
    let (plan, mut live) = (&setting.version.plan, std::mem::take(&mut batch.live));
    batch.parcels.reserve(live.len());
    let mut packing = Packing { setting, batch, destinations: Vec::new(), is_refused: Vec::new(), drafts: Vec::new() };
    for sink in plan.sinks.iter().filter(|_| !live.is_empty()) {
        let records: Vec<u32> = live
            .iter()
            .copied()
            .filter(|&record| packing.batch.records[record as usize].output == sink.output)
            .collect();
        match &sink.spec.target {
            Target::Kafka(kafka) => packing.for_kafka(sink, kafka, &records).await?,
            Target::Redis(redis) => packing.for_redis(sink, redis, &records).await?,
            Target::Table(_) => packing.for_table(sink, records).await?,
            Target::Nowhere => {}
        }
    }
    packing.check_topics();
    let Packing { batch, is_refused, drafts, .. } = packing;
    if !is_refused.is_empty() {
        live.retain(|&record| !is_refused[record as usize]);
        batch.parcels.retain(|parcel| !is_refused[parcel.record as usize]);
    }
    batch.live = live;
    if setting.outlets.topics.is_none() {
        for &Parcel { record, key, value, headers, .. } in batch.parcels.iter().rev() {
            let record = &mut batch.records[record as usize];
            (record.key, record.value, record.headers) = (key, value, headers);
        }
    }
    Ok(drafts)
}

impl Packing<'_> {
    #[cold]
    fn refuse(&mut self, record: u32, (reason, message): Refusal) {
        self.is_refused.resize(self.batch.records.len(), false);
        if !std::mem::replace(&mut self.is_refused[record as usize], true) {
            self.batch.reject(record, Stage::Sink, reason, message);
        }
    }

    fn is_offline(&self) -> bool {
        !self.setting.outlets.has_kafka()
    }

    #[inline]
    fn check_room(&self) -> Result<(), Refusal> {
        if self.batch.arena.0.len() > MAX_BATCH_BYTES {
            Err(("too-large", "its batch grew past 2 GiB".into()))
        } else {
            Ok(())
        }
    }

    fn check_topics(&mut self) {
        let now = crate::now();
        for index in 0..self.batch.parcels.len() {
            let Parcel { record, topic, key, value, headers } = self.batch.parcels[index];
            let Some(destination) = &self.destinations[topic as usize] else { return };
            let bytes = key.size() + value.size() + Destination::header_bytes(self.batch.arena.headers(headers));
            let timestamp =
                Some(self.batch.records[record as usize].timestamp).filter(|&timestamp| timestamp != NO_TIMESTAMP);
            if let Some(refusal) = destination.refusal(bytes, !key.kind().is_null(), timestamp, now) {
                self.refuse(record, refusal);
            }
        }
    }

    /// A sink that has one record for each row cannot say that all are gone, and a dead letter would leave them there.
    #[inline]
    fn stop_at_truncate(&self, record: u32, sink: &impl std::fmt::Display) -> Result<()> {
        if self.batch.op(record) != Some(Op::Truncate) {
            return Ok(());
        }
        let address = self.batch.address_of(record).unwrap_or_default();
        Err(Fault::fatal(format_args!(
            "the change {address} truncates its table, which the sink to {sink} cannot pass on. Empty what that sink \
             feeds, then run or resume with --dead-letter {address}. To ignore truncates, filter by `$op <> 't'`"
        )))
    }
}
