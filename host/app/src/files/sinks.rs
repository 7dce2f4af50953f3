//! The keys of a pipeline file's sinks.

use weir_core::{
    format::{Framing, Side},
    pipeline::{LONGEST_TOPIC, is_plain_name},
    sink::{KafkaSink, RedisSink, Sink, Target, Template},
};

use super::{
    Document, Result, Setting, formats,
    pipeline::{field, identifier, key_pattern, redis_url},
    tables,
};

pub fn sink(setting: Setting, pipeline: &str, document: &Document) -> Result<Sink> {
    let keys = setting.clone().keys(&["kafka", "redis", "iceberg", "hudi", "from", "discard"])?;
    if let Some(discarded) = keys.optional("discard", |output| output.text())? {
        setting.keys(&["discard"])?;
        return Ok(Sink { topic: None, from: Some(discarded), target: Target::Nowhere });
    }
    let with_topic = |(topic, target)| (Some(topic), target);
    let mut kinds = ["kafka", "redis", "iceberg", "hudi"].into_iter().filter(|&kind| !setting.value[kind].is_null());
    let (topic, target) = match (kinds.next(), kinds.next()) {
        (Some(first), Some(second)) => keys.required(first, |own| {
            Err(own.mistake(format!("a sink is `{first}` or `{second}`: start each with its own `- `")))
        })?,
        (Some(kind @ ("iceberg" | "hudi")), _) => {
            (None, Target::Table(Box::new(keys.required(kind, |setting| tables::table(kind, setting, document))?)))
        }
        (Some("redis"), _) => with_topic(keys.required("redis", |setting| redis(setting, pipeline))?),
        _ => with_topic(keys.required("kafka", |setting| kafka(setting, document))?),
    };
    Ok(Sink { topic, from: keys.optional("from", |output| output.text())?, target })
}

fn kafka(setting: Setting, document: &Document) -> Result<(String, Target)> {
    let keys = setting.clone().keys(&[&["topic", "framing"], &formats::KEYS[..]].concat())?;
    let (text, topic) = keys.required("topic", |setting| {
        let text =
            setting.text().map_err(|_| setting.expected("a topic's name, in quotes if it has a {field} in it"))?;
        let template = Template::parse(&text).map_err(|why| setting.mistake(why))?;
        match &template.parts[..] {
            [_] => identifier(&setting, LONGEST_TOPIC).map(|text| (text, template)),
            parts if is_plain_name(&parts.concat()) => Ok((text, template)),
            _ => Err(setting.expected(
                "some letters, digits, `.`, `_` or `-` beside the fields, so that no record can name any topic at all",
            )),
        }
    })?;
    let format = |side: Side| keys.optional(&side.setting("format"), |setting| formats::format(side, setting));
    let schema = |side: Side| {
        let text = keys.optional(&side.setting("schema"), |setting| formats::schema(setting, document))?;
        formats::given(side, text, keys.optional(&side.setting("message"), |name| name.text())?, &setting.path)
    };
    let (formats, schemas) = ([format(Side::Key)?, format(Side::Value)?], [schema(Side::Key)?, schema(Side::Value)?]);
    let framing = keys.optional("framing", |framing| {
        framing.choice("framing", &[("prefix", Framing::Prefix), ("header", Framing::Header), ("none", Framing::None)])
    })?;
    Ok((text, Target::Kafka(Box::new(KafkaSink { topic, formats, schemas, framing }))))
}

fn redis(setting: Setting, pipeline: &str) -> Result<(String, Target)> {
    let keys = setting.keys(&["key", "by", "url", "type", "topic"])?;
    let parts = keys.required("key", |key| match key_pattern(key.clone())? {
        parts if parts[1..parts.len() - 1].iter().any(String::is_empty) => {
            Err(key.mistake("put some text, such as `:`, between each two `{}`, or two rows could have the same key"))
        }
        parts => Ok(parts),
    })?;
    let fields = keys.or("by", Vec::new(), |by| match by.one_or_more(field)? {
        fields if fields.len() == parts.len() - 1 => Ok(fields),
        fields => Err(by.mistake(format!("the key has {} `{{}}`, but this has {}", parts.len() - 1, fields.len()))),
    })?;
    let as_json = keys.or("type", false, |kind| kind.choice("type", &[("hash", false), ("string", true)]))?;
    let redis = RedisSink { key: Template { parts, fields }, url: keys.optional("url", redis_url)?, as_json };
    let topic = keys.or("topic", redis.default_topic(pipeline), |topic| identifier(&topic, LONGEST_TOPIC))?;
    Ok((topic, Target::Redis(redis)))
}
