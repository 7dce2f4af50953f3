//! Gives each key and value in Avro or Protobuf its schema: the pipeline file's, or the one that its frame names.

use std::collections::HashMap;

use weir_core::{
    batch::{Batch, Span, Stage},
    format::{Format, Language, Part, Side},
};
use weir_formats::{frame, with_guess};
use weir_io::Result;
use weir_wit::short;

use super::Setting;

/// An index into the batch's schemas, or why there is none.
type Known = Result<u16, String>;

pub async fn attach(setting: &Setting, batch: &mut Batch) -> Result<()> {
    let plan = &setting.version.plan;
    for side in Side::BOTH {
        if setting.reads_text
            || plan.pipeline.source.topics.iter().all(|topic| topic.format_of(side).binary_language().is_none())
        {
            continue;
        }
        let given = |schemas: &[Option<_>; 2]| schemas[side as usize].clone().map(|schema| batch.add_schema(schema));
        let given: Vec<Option<Known>> = plan.source_schemas.iter().map(given).collect();
        let (mut known, mut last) = (HashMap::<(Vec<u8>, Language), Known>::new(), None::<(Span, Language, u16)>);
        let mut live = Vec::with_capacity(batch.live.len());
        for index in std::mem::take(&mut batch.live) {
            let (record, topic) = (&batch.records[index as usize], batch.topic_of(index));
            let (key, headers) = batch.earlier_envelope(index).unwrap_or((record.key, record.headers));
            let (format, bytes) =
                (plan.pipeline.source.topics[topic].format_of(side), [key, record.value][side as usize]);
            let is_made = record.maker.or_else(|| batch.returns.get(index as usize)?.maker).is_some();
            let is_read = !(bytes.kind().is_null() || is_made || side == Side::Value && record.carries_state);
            let Some(language) = format.binary_language().filter(|_| is_read) else {
                live.push(index);
                continue;
            };
            let is_last = |frame: Span| {
                let same = |&(own, of, _): &(Span, Language, u16)| {
                    of == language && short::equal(batch.arena.get(own).bytes, batch.arena.get(frame).bytes)
                };
                last.filter(same).map(|(.., schema)| schema)
            };
            let (schema, body) = match (&given[topic], frame::split(&batch.arena, bytes, headers, side, language)) {
                (Some(given), _) => (given.clone(), bytes),
                (None, Some((frame, body))) if let Some(schema) = is_last(frame) => (Ok(schema), body),
                (None, Some((frame, body))) => {
                    let name = (batch.arena.get(frame).bytes.to_vec(), language);
                    if !known.contains_key(&name) {
                        let found = setting.version.registry()?.schema(&name.0, language).await?;
                        known.insert(name.clone(), found.and_then(|schema| batch.add_schema(schema)));
                    }
                    last = known[&name].as_ref().ok().map(|&schema| (frame, language, schema));
                    (known[&name].clone(), body)
                }
                (None, None) if (side, format) == (Side::Key, Format::DebeziumAvro) => {
                    live.push(index);
                    continue;
                }
                (None, None) => {
                    (Err(format!("it has no schema id, and the source has no `{}`", side.setting("schema"))), bytes)
                }
            };
            match schema {
                Ok(schema) => {
                    batch.form_mut(index).parts[side as usize] =
                        Part { schema: Some(schema), body, json: Span::MISSING };
                    live.push(index);
                }
                Err(why) => {
                    let why = format!("the {} is not {format}: {why}", side.name());
                    let why = with_guess(why, side, format, batch.arena.get(bytes).bytes);
                    batch.reject(index, Stage::Source, "decode", why);
                }
            }
        }
        batch.live = live;
    }
    Ok(())
}
