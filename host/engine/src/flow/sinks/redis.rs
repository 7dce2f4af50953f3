//! Makes the records of a Redis sink's topic.

use weir_core::{
    batch::{Parcel, Span},
    format::Side,
    sink::RedisSink,
};
use weir_formats::{debezium, json, unpack};
use weir_io::{Fault, Result, redis::RowChange};
use weir_wit::{Cell, Kind, change::Op};

use super::{Packing, Refusal, unavailable};
use crate::plan::SinkPlan;

impl Packing<'_> {
    pub(super) async fn for_redis(&mut self, sink: &SinkPlan, redis: &RedisSink, records: &[u32]) -> Result<()> {
        let topic = self
            .open_topic(sink.spec.topic.as_deref().unwrap_or_default())
            .await?
            .map_err(|(_, why)| Fault::fatal(why))?;
        for &record in records {
            self.stop_at_truncate(record, &sink.spec)?;
            match self.check_room().and_then(|()| self.row_change(sink, redis, record)) {
                Ok((key, value)) => self.batch.parcels.push(Parcel { record, topic, key, value, headers: Span::NULL }),
                Err(refusal) => self.refuse(record, refusal),
            }
        }
        Ok(())
    }

    fn row_change(&mut self, sink: &SinkPlan, redis: &RedisSink, record: u32) -> Result<(Span, Span), Refusal> {
        let (op, rejected) = (self.batch.op(record), |why: &str| ("rejected", why.to_owned()));
        unpack(self.batch, record).map_err(|why| ("decode", why))?;
        let value = if op == Some(Op::Delete) { Span::NULL } else { self.batch.records[record as usize].value };
        let key = if redis.key.fields.is_empty() {
            self.by_kafka_key(redis, record)?
        } else {
            let key = self.fill(sink, &redis.key, record)?;
            if redis.key.fields.len() > 1 {
                let cells = sink.columns.iter().map(|&column| self.batch.cell(record, column).bytes);
                check_separators(redis, &Vec::from_iter(cells))?;
            }
            key
        };
        let (row, mut kept) = (self.batch.arena.bytes(value).map(json::without_bom), Vec::new());
        if let Some(row) = row {
            let is_object =
                row.trim_ascii_start().starts_with(b"{") && (value.kind() == Kind::Json || json::validate(row).is_ok());
            if !is_object && !redis.as_json {
                return Err(rejected("its value is no object, as a hash must be: set `type: string`"));
            }
            kept = op.map(|_| debezium::unavailable_fields(row)).unwrap_or_default();
        }
        // A hash can keep one field as it is, but a row that has a new key has nothing to keep.
        if let Some(field) = kept.first().filter(|_| redis.as_json || op != Some(Op::Update)) {
            return Err(unavailable(field));
        }
        let record_key = RowChange::record_key(&key, &kept).map_err(rejected)?;
        let value = value.skip(value.size() - row.map_or(0, <[u8]>::len));
        Ok((self.batch.arena.push(Cell::new(Kind::Bytes, if self.is_offline() { &key } else { &record_key })), value))
    }

    /// Each `{}` takes one member of a key that is an object, or else the only one takes the whole key.
    fn by_kafka_key(&self, redis: &RedisSink, record: u32) -> Result<Vec<u8>, Refusal> {
        let decoded = self
            .batch
            .form(record)
            .map(|form| form.part(Side::Key).json)
            .filter(|&json| json != Span::MISSING && !self.batch.has_new_key(record));
        let key = self.batch.arena.bytes(decoded.unwrap_or(self.batch.records[record as usize].key));
        let key = key.ok_or_else(|| ("no-key", "it has no Kafka key, and the Redis sink has no `by`".to_owned()))?;
        let parts = match json::members(key) {
            Some(members) => members.into_iter().map(|(_, json)| json::unquoted(json)).collect(),
            None => vec![if decoded.is_some() { json::unquoted(key) } else { Some(key.into()) }],
        };
        let (slots, mut text) = (redis.key.parts.len() - 1, Vec::new());
        if parts.len() != slots || parts.contains(&None) {
            return Err((
                "rejected",
                format!(
                    "its Kafka key does not have a value for each of the {slots} `{{}}` in the sink's key: set `by`"
                ),
            ));
        }
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        check_separators(redis, &parts)?;
        redis.key.fill(parts, &mut text);
        Ok(text)
    }
}

/// Two rows must not share a key, as (`x:y`, `z`) and (`x`, `y:z`) would in `{}:{}`.
fn check_separators(redis: &RedisSink, values: &[impl AsRef<[u8]>]) -> Result<(), Refusal> {
    let Some(separator) = redis.key.unclear_separator(values) else { return Ok(()) };
    let advice = "Put other text between the `{}` of the sink's `key`, or have that field last";
    Err((
        "rejected",
        format!(
            "a field of its key in Redis has the `{separator}` that follows it there, so another row could have the same key. {advice}"
        ),
    ))
}
