//! Makes the records of a Kafka sink. A key or a value that is unchanged, and stays in its format, keeps its bytes.

use std::collections::HashMap;

use weir_core::{
    batch::{Parcel, Span},
    format::{Form, Format, Framing, Language, Side},
    sink::KafkaSink,
};
use weir_formats::{debezium, frame, json, schema::unknown_field, unpack};
use weir_io::{Fault, Result};
use weir_wit::{Cell, Kind, change::Op};

use super::{
    Packing, Refusal,
    subjects::{Content, Group, Job},
    unavailable,
};
use crate::plan::SinkPlan;

/// What is to be written as a key or a value.
enum Draft {
    Bytes(Span),
    InSchema(Language, Content),
}

/// How a record's key or value came.
#[derive(Clone, Copy)]
struct Came {
    format: Format,
    /// In the schema that the pipeline file gives its topic.
    is_bare: bool,
}

impl Packing<'_> {
    pub(super) async fn for_kafka(&mut self, sink: &SinkPlan, kafka: &KafkaSink, records: &[u32]) -> Result<()> {
        let fixed = match sink.spec.topic_template() {
            None => Some(self.open_topic(&kafka.topic.parts[0]).await?.map_err(|(_, why)| Fault::fatal(why))?),
            Some(_) => None,
        };
        if let Some(topic) = fixed.filter(|_| sink.is_plain && self.batch.forms.is_empty()) {
            let all = records.iter().map(|&record| (record, &self.batch.records[record as usize]));
            self.batch.parcels.extend(all.map(|(record, own)| Parcel {
                record,
                topic,
                key: own.key,
                value: own.value,
                headers: own.headers,
            }));
            return Ok(());
        }

        let (mut chosen, mut groups) = (HashMap::new(), Vec::<(Group, Vec<Job>)>::new());
        for &record in records {
            let format = kafka.formats[Side::Value as usize].unwrap_or_else(|| self.default_format(record));
            if !format.is_debezium() {
                self.stop_at_truncate(record, &sink.spec)?;
            }
            let topic = match fixed {
                Some(topic) => Ok(topic),
                None => self.choose_topic(sink, &kafka.topic, record, &mut chosen).await?,
            };
            let drafted = self
                .check_room()
                .and(topic)
                .and_then(|topic| self.draft(sink, kafka, format, (record, topic), &mut groups));
            drafted.unwrap_or_else(|refusal| self.refuse(record, refusal));
        }
        for (group, jobs) in groups {
            self.write_group(sink, group, jobs).await?;
        }
        Ok(())
    }

    /// A record that a timer made counts as the first topic's.
    fn came(&self, record: u32, side: Side) -> Came {
        let topic = &self.setting.version.plan.pipeline.source.topics[self.batch.topic_of(record)];
        Came { format: topic.format_of(side), is_bare: topic.schemas[side as usize].is_some() }
    }

    fn is_made(&self, record: u32) -> bool {
        let was_made = self.batch.returns.get(record as usize).is_some_and(|back| back.maker.is_some());
        was_made || self.batch.records[record as usize].maker.is_some()
    }

    fn default_format(&self, record: u32) -> Format {
        let format = self.came(record, Side::Value).format;
        match self.batch.records[record as usize].value.kind() {
            Kind::Bytes if !self.batch.is_packed(record) && !format.is_debezium() => Format::Raw,
            _ if self.is_made(record) => format.of_rows(),
            _ => format,
        }
    }

    /// Adds the record's parcels, and a job for each part of them that takes a schema.
    fn draft(
        &mut self,
        sink: &SinkPlan,
        kafka: &KafkaSink,
        format: Format,
        (record, topic): (u32, u32),
        groups: &mut Vec<(Group, Vec<Job>)>,
    ) -> Result<(), Refusal> {
        let (form, own) = (self.batch.form(record).copied().unwrap_or_default(), self.batch.records[record as usize]);
        let mut values = [Some(self.draft_value(sink, format, record, form)?), None];
        // Debezium follows each delete with a tombstone, for compaction.
        if format.is_debezium() && form.op == Some(Op::Delete) && form.read_op != form.op && !own.key.kind().is_null() {
            values[1] = Some(Draft::Bytes(Span::NULL));
        }
        for value in values.into_iter().flatten() {
            let mut parcel = Parcel { record, topic, key: own.key, value: own.value, headers: own.headers };
            for (side, draft) in [(Side::Key, self.draft_key(sink, kafka, record, form)), (Side::Value, value)] {
                let (header, came) = (frame::HEADERS[side as usize], self.came(record, side));
                let had_header = came.format.binary_language().is_some()
                    && self.batch.arena.header(own.headers, header) != Span::MISSING;
                match draft {
                    Draft::Bytes(bytes) => {
                        *[&mut parcel.key, &mut parcel.value][side as usize] = bytes;
                        if had_header {
                            parcel.headers =
                                self.batch.arena.replace_header(parcel.headers, header.as_bytes(), Span::MISSING);
                        }
                    }
                    Draft::InSchema(language, content) => {
                        let is_inherited =
                            kafka.formats[Side::Value as usize].is_none() && kafka.formats[side as usize].is_none();
                        let usual = if had_header { Framing::Header } else { Framing::Prefix };
                        let framing =
                            kafka.framing.unwrap_or(if came.is_bare && is_inherited { Framing::None } else { usual });
                        let (group, job) = (
                            Group { topic, side, language, framing },
                            Job { parcel: self.batch.parcels.len(), content },
                        );
                        match groups.iter_mut().rfind(|(own, _)| *own == group) {
                            Some((_, jobs)) => jobs.push(job),
                            None => groups.push((group, vec![job])),
                        }
                    }
                }
            }
            self.batch.parcels.push(parcel);
        }
        Ok(())
    }

    fn draft_value(&mut self, sink: &SinkPlan, format: Format, record: u32, form: Form) -> Result<Draft, Refusal> {
        let (own, came, part) =
            (self.batch.records[record as usize], self.came(record, Side::Value), form.part(Side::Value));
        let is_gone = if format.is_debezium() { form.is_tombstone } else { form.op == Some(Op::Delete) };
        if is_gone
            || own.value.kind().is_null() && !(format.is_debezium() && form.op == form.read_op && form.op.is_some())
        {
            return Ok(Draft::Bytes(Span::NULL));
        }
        let is_unchanged = own.value == form.row && form.op == form.read_op;
        if is_unchanged
            && format == came.format
            && let Some(draft) = self.as_it_came(sink, Side::Value, format, own.original, form)
        {
            return Ok(draft);
        }

        unpack(self.batch, record).map_err(|why| ("decode", why))?;
        let (mut json, schema) = (
            self.batch.records[record as usize].value,
            part.schema.map(|index| (index, &self.batch.schemas[usize::from(index)])),
        );
        // A schema that the sink is given says which fields are meant to be written.
        if let Some((_, schema)) = schema.filter(|(_, schema)| schema.language == Language::Protobuf)
            && format == Format::Protobuf
            && sink.schemas[Side::Value as usize].is_none()
            && let Some(number) = unknown_field(schema, self.batch.arena.get(part.body).bytes)
        {
            let advice = "Add it to the source's schema, or give the sink a `schema` to leave it out";
            return Err((
                "encode",
                format!("it was changed, and would lose a field {number} that its schema lacks. {advice}"),
            ));
        }
        let mut hint = schema.map(|(index, schema)| (index, schema.root));
        let is_wrapped = schema.is_some_and(|(_, schema)| schema.language == Language::Connect);
        if !format.is_debezium() && form.read_op.is_some() {
            hint = schema.and_then(|(index, schema)| Some((index, debezium::row_type(schema)?)));
            if let Some(field) = debezium::unavailable_fields(self.batch.arena.get(json).bytes).first() {
                return Err(unavailable(field));
            }
        } else if format.is_debezium() && is_unchanged && form.read_op.is_some() {
            json = part.json;
        } else if format.is_debezium() {
            let mut envelope = Vec::with_capacity(json.size() + 512);
            debezium::write_envelope(self.batch, record, &mut envelope).map_err(|why| ("encode", why))?;
            (json, hint) =
                (self.batch.arena.push(Cell::new(Kind::Json, &envelope)), hint.filter(|_| form.read_op.is_some()));
        }
        let language = language_of(format, is_wrapped);
        if format == Format::Json && json.kind() == Kind::Bytes {
            json::validate(self.batch.arena.get(json).bytes)
                .map_err(|why| ("encode", format!("its value is not JSON: {why}")))?;
        }
        Ok(language.map_or(Draft::Bytes(json), |language| Draft::InSchema(language, Content::Json { json, hint })))
    }

    /// A key that was decoded follows the sink's format. Any other is raw, unless the sink has a `key_format`.
    fn draft_key(&mut self, sink: &SinkPlan, kafka: &KafkaSink, record: u32, form: Form) -> Draft {
        let (key, came, part) =
            (self.batch.records[record as usize].key, self.came(record, Side::Key), form.part(Side::Key));
        let [own_format, value_format] = kafka.formats;
        if part.json == Span::MISSING || self.batch.has_new_key(record) {
            let Some(format) = own_format.filter(|&format| format != Format::Raw && !key.kind().is_null()) else {
                return Draft::Bytes(key);
            };
            let (bytes, mut json) = (self.batch.arena.get(key).bytes, Vec::new());
            let json =
                match json::members(bytes).is_some() || json::write(Cell::new(Kind::Text, bytes), &mut json).is_err() {
                    true => key,
                    false => self.batch.arena.push(Cell::new(Kind::Json, &json)),
                };
            return language_of(format, false)
                .map_or(Draft::Bytes(json), |language| Draft::InSchema(language, Content::Json { json, hint: None }));
        }
        let format = own_format.or(value_format).unwrap_or(came.format);
        let is_same = format == came.format
            || format.binary_language().is_some_and(|own| Some(own) == came.format.binary_language());
        if is_same && let Some(draft) = self.as_it_came(sink, Side::Key, format, key, form) {
            return draft;
        }
        let schema = part.schema.map(|index| (index, &self.batch.schemas[usize::from(index)]));
        let (hint, is_wrapped) = (
            schema.map(|(index, schema)| (index, schema.root)),
            schema.is_some_and(|(_, schema)| schema.language == Language::Connect),
        );
        match language_of(format, is_wrapped) {
            Some(language) => Draft::InSchema(language, Content::Json { json: part.json, hint }),
            None if format == Format::Raw => {
                let text = json::unquoted(self.batch.arena.get(part.json).bytes).map(Vec::from);
                Draft::Bytes(self.batch.arena.push_bytes(text.as_deref()))
            }
            None => Draft::Bytes(part.json),
        }
    }

    /// None if it has to be encoded all the same.
    fn as_it_came(&self, sink: &SinkPlan, side: Side, format: Format, original: Span, form: Form) -> Option<Draft> {
        let Some(language) = format.binary_language() else { return Some(Draft::Bytes(original.of_kind(Kind::Json))) };
        let part = form.part(side);
        let schema = part.schema.filter(|_| !self.is_offline() && sink.schemas[side as usize].is_none())?;
        Some(Draft::InSchema(language, Content::Body { schema, body: part.body, original }))
    }
}

/// Debezium's JSON has a schema if the record came with one.
fn language_of(format: Format, is_wrapped: bool) -> Option<Language> {
    let has_envelope = format == Format::ConnectJson || format == Format::DebeziumJson && is_wrapped;
    format.binary_language().or(has_envelope.then_some(Language::Connect))
}
