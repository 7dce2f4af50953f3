//! Where a pipeline's records go.

use crate::{
    checkpoint::sha256,
    field::Field,
    format::{Format, Framing, GivenSchema},
    table::TableSink,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sink {
    /// As written, with any fields in it. For Redis, the topic that its rows go through. None for any other.
    pub topic: Option<String>,
    /// A side output, as `ID.NAME`. None for the last operator's results.
    pub from: Option<String>,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Kafka(Box<KafkaSink>),
    Redis(RedisSink),
    Table(Box<TableSink>),
    Nowhere,
}

/// What is None is as in the record's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaSink {
    pub topic: Template,
    /// By [`Side`](crate::format::Side).
    pub formats: [Option<Format>; 2],
    pub schemas: [Option<GivenSchema>; 2],
    pub framing: Option<Framing>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedisSink {
    /// With no fields, those of the Kafka key fill it.
    pub key: Template,
    /// None for the host's Redis.
    pub url: Option<String>,
    /// Rows are strings of JSON, and not hashes.
    pub as_json: bool,
}

impl RedisSink {
    /// What its rows go through in a pipeline of this name, unless the file names a topic.
    pub fn default_topic(&self, pipeline: &str) -> String {
        format!("weir.{pipeline}.{:.8}.rows", sha256(self.key.parts.join("{}")))
    }
}

/// Text with a record's fields in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    /// What stands around the fields.
    pub parts: Vec<String>,
    pub fields: Vec<Field>,
}

impl Template {
    /// Reads text such as `orders-{region}`.
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let (mut parts, mut fields) = (Vec::new(), Vec::new());
        while let Some((before, rest)) = text.split_once('{') {
            let (field, after) = rest.split_once('}').ok_or("a `{` is not closed")?;
            parts.push(before.to_owned());
            fields.push(field.trim().parse()?);
            text = after;
        }
        parts.push(text.to_owned());
        Ok(Self { parts, fields })
    }

    /// Whether some values of its fields would make it this text.
    pub fn matches(&self, text: &str) -> bool {
        let [first, inner @ .., last] = &self.parts[..] else { return self.parts[0] == text };
        let between = text.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
        between.and_then(|rest| inner.iter().try_fold(rest, |rest, part| Some(rest.split_once(&**part)?.1))).is_some()
    }

    /// The first separator that would be found within the value before it. Other values could then make the same text.
    pub fn unclear_separator(&self, values: &[impl AsRef<[u8]>]) -> Option<&str> {
        let [_, separators @ .., _] = &self.parts[..] else { return None };
        let is_early = |(separator, value): &(&String, &[u8])| {
            let separator = separator.as_bytes();
            (0..value.len()).any(|at| value[at..].iter().chain(separator).take(separator.len()).eq(separator))
        };
        separators.iter().zip(values.iter().map(AsRef::as_ref)).find(is_early).map(|(separator, _)| &**separator)
    }

    /// Appends it with these values of its fields.
    pub fn fill(&self, values: impl IntoIterator<Item: AsRef<[u8]>>, out: &mut Vec<u8>) {
        out.extend_from_slice(self.parts[0].as_bytes());
        for (value, part) in values.into_iter().zip(&self.parts[1..]) {
            out.extend_from_slice(value.as_ref());
            out.extend_from_slice(part.as_bytes());
        }
    }
}

impl Sink {
    /// If fields choose its topic.
    pub fn topic_template(&self) -> Option<&Template> {
        let Target::Kafka(kafka) = &self.target else { return None };
        Some(&kafka.topic).filter(|topic| !topic.fields.is_empty())
    }

    pub fn table(&self) -> Option<&TableSink> {
        if let Target::Table(table) = &self.target { Some(table) } else { None }
    }

    /// Where its records end up, unless that is a topic or nowhere.
    pub fn place(&self) -> Option<String> {
        match &self.target {
            Target::Redis(redis) => Some(format!("the Redis keys {}", redis.key.parts.join("{}"))),
            Target::Table(table) => Some(table.to_string()),
            Target::Kafka(_) | Target::Nowhere => None,
        }
    }
}

/// Such as `alerts (from payments.late)`.
impl std::fmt::Display for Sink {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.place().as_deref().or(self.topic.as_deref()).unwrap_or("nowhere"))?;
        self.from.iter().try_for_each(|from| write!(f, " (from {from})"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_lists_of_values_with_clear_separators_make_the_same_text() {
        let texts = ["", "a", ":", "a:", ":a", "::", "a:a", "a::"];
        for separator in [":", "::", ":a:"] {
            let template =
                Template { parts: ["k", separator, separator, ":"].map(String::from).into(), fields: Vec::new() };
            let mut made = HashSet::new();
            for values in (0..512).map(|index| [index % 8, index / 8 % 8, index / 64].map(|place| texts[place])) {
                let mut text = Vec::new();
                template.fill(values, &mut text);
                assert!(template.unclear_separator(&values).is_some() || made.insert(text), "{values:?}");
            }
            assert_eq!(template.unclear_separator(&["a", "", "a::a:"]), None);
        }
    }
}
