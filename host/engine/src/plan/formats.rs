//! The schemas that a pipeline file gives, and what its sinks need of each record.

use std::sync::Arc;

use weir_core::{
    batch::Output,
    field::Field,
    format::{Format, Framing, GivenSchema, Side},
    pipeline::{Mistake, Pipeline},
    schema::Schema,
    sink::{Sink, Target},
    table::TableSink,
};

use super::Plan;

/// By [`Side`].
pub type Schemas = [Option<Arc<Schema>>; 2];

pub struct SinkPlan {
    pub spec: Sink,
    /// What it takes.
    pub output: Output,
    /// Of the fields in its topic, or in its Redis key.
    pub columns: Vec<usize>,
    pub schemas: Schemas,
    /// It reads plain JSON or raw records, and is not told to write them otherwise.
    pub is_plain: bool,
    /// It is a table with one row for each key.
    pub upserts: bool,
}

pub fn sources(pipeline: &Pipeline) -> Result<Vec<Schemas>, Mistake> {
    let topics = pipeline.source.topics.iter();
    topics
        .map(|topic| parse(&topic.schemas, |side| topic.format_of(side)).map_err(|mistake| mistake.within(["source"])))
        .collect()
}

pub fn sinks(
    pipeline: &Pipeline,
    side_outputs: &[String],
    has_changes: impl Fn(&Sink) -> bool,
    mut column: impl FnMut(&Field) -> usize,
) -> Result<Vec<SinkPlan>, Mistake> {
    let (topics, mut sinks) = (&pipeline.source.topics, Vec::new());
    let reads_plain = topics.iter().all(|topic| topic.format.is_plain() && topic.key_format == Format::Raw);
    for (index, sink) in pipeline.sinks.iter().enumerate() {
        let (fields, schemas, is_plain) = match &sink.target {
            Target::Kafka(kafka) => {
                let format = |side: Side| {
                    kafka.formats[side as usize]
                        .or(kafka.formats[Side::Value as usize])
                        .unwrap_or(topics[0].format_of(side))
                };
                let schemas = parse(&kafka.schemas, format)
                    .map_err(|mistake| mistake.within(["sinks", &index.to_string(), "kafka"]))?;
                (&kafka.topic.fields[..], schemas, reads_plain && kafka.formats == [None; 2])
            }
            Target::Redis(redis) => (&redis.key.fields[..], Schemas::default(), false),
            Target::Table(_) => (&[][..], Schemas::default(), false),
            Target::Nowhere => continue,
        };
        let output = sink
            .from
            .as_ref()
            .and_then(|from| side_outputs.iter().position(|own| own == from))
            .map(|index| index as u8);
        let upserts = sink.table().map(|table| is_upsert(table, has_changes(sink))).transpose();
        let upserts = upserts.map_err(|mistake| mistake.within(["sinks", &index.to_string()]))? == Some(true);
        sinks.push(SinkPlan {
            spec: sink.clone(),
            output,
            columns: fields.iter().map(&mut column).collect(),
            schemas,
            is_plain,
            upserts,
        });
    }
    Ok(sinks)
}

fn is_upsert(table: &TableSink, has_changes: bool) -> Result<bool, Mistake> {
    let upserts = table.upserts.unwrap_or(!table.key.is_empty() || has_changes);
    let (asked, way_on) = match table.upserts {
        _ if !upserts || table.hudi.is_none() => return Ok(upserts),
        Some(_) => ("`mode: upsert` asks for upserts", "Use an `iceberg` sink"),
        None if has_changes => (
            "its records are a change stream, which needs upserts",
            "Use an `iceberg` sink, or `mode: append` to add a row for each change",
        ),
        None => ("a `key` asks for upserts", "Add `mode: append` to have it as the record key of appended rows"),
    };
    Err(Mistake::new(["hudi"], format!("{asked}, and Weir only appends to Hudi tables. {way_on}")))
}

fn parse(given: &[Option<GivenSchema>; 2], format: impl Fn(Side) -> Format) -> Result<Schemas, Mistake> {
    let parse = |side: Side| {
        let Some(given) = &given[side as usize] else { return Ok(None) };
        let (format, setting) = (format(side), side.setting("format"));
        let language = format
            .binary_language()
            .ok_or_else(|| format!("a schema is for Avro or Protobuf, but the `{setting}` is {format}"));
        let schema = language.and_then(|language| weir_formats::schema::parse_given(language, given));
        schema.map(|schema| Some(Arc::new(schema))).map_err(|why| Mistake::new([side.setting("schema")], why))
    };
    Ok([parse(Side::Key)?, parse(Side::Value)?])
}

impl Plan {
    /// Each, and whether it upserts.
    pub fn table_sinks(&self) -> impl Iterator<Item = (&TableSink, bool)> {
        self.sinks.iter().filter_map(|sink| Some((sink.spec.table()?, sink.upserts)))
    }

    /// Whether it is sure to read or write schema ids.
    pub fn uses_registry(&self) -> bool {
        let is_binary = |format: Format| format.binary_language().is_some();
        // Debezium's keys may be raw.
        let reads = self.pipeline.source.topics.iter().any(|topic| {
            let is_framed = |side: Side| is_binary(topic.format_of(side)) && topic.schemas[side as usize].is_none();
            is_framed(Side::Value) || is_framed(Side::Key) && !topic.key_format.is_debezium()
        });
        let writes = |sink: &SinkPlan| matches!(&sink.spec.target, Target::Kafka(kafka) if kafka.framing != Some(Framing::None) && kafka.formats.into_iter().flatten().any(is_binary));
        reads || self.sinks.iter().any(writes)
    }
}
