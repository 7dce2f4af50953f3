//! A Kafka Connect config, a flat map of text, as the tree of a pipeline file, and back.
//!
//! A key is a dotted path into the file, or one of Connect's own. A value that is JSON is read as JSON, and any other
//! as text. With `connector.class: pipeline`, `operators` lists the operators' ids and `operators.ID.` starts their
//! keys. Any other class is the plugin of the only operator, whose keys and config are at the top.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use weir_core::spelling::same_word;

use super::document::Explained;

pub type Flat = IndexMap<String, String>;

pub const CLASS: &str = "connector.class";
/// The class of a pipeline with any number of operators.
pub const ANY_OPERATORS: &str = "pipeline";

/// Connect's names for keys of the file.
const RENAMED: [(&str, [&str; 2]); 6] = [
    ("tasks.max", ["tasks", "max"]),
    ("topics", ["source", "topics"]),
    ("topics.regex", ["source", "topics_regex"]),
    ("errors.tolerance", ["dead_letters", "tolerate"]),
    ("errors.deadletterqueue.topic.name", ["dead_letters", "topic"]),
    ("errors.deadletterqueue.topic.replication.factor", ["dead_letters", "replication_factor"]),
];
const FILE_KEYS: [&str; 8] =
    ["source", "tables", "sinks", "emit_from", "dead_letters", "checkpoint", "shards", "tasks"];
const OPERATOR_KEYS: [&str; 4] = ["id", "key", "limits", "config"];
/// The first names of Connect's keys that Weir has no use for.
const UNSUPPORTED: [&str; 9] =
    ["transforms", "predicates", "consumer", "producer", "admin", "header", "errors", "connector", "tasks"];

#[derive(Debug, thiserror::Error)]
#[error("{key}: {message}")]
pub struct BadKey {
    pub key: String,
    pub message: String,
}

fn bad(key: &str, message: impl ToString) -> BadKey {
    BadKey { key: key.to_owned(), message: message.to_string() }
}

pub fn to_tree(config: &Flat) -> Result<Value, BadKey> {
    let class = config.get(CLASS).map(|class| class.trim()).filter(|class| !class.is_empty());
    let class =
        class.ok_or_else(|| bad(CLASS, format!("it is missing: give a plugin's name, or `{ANY_OPERATORS}`")))?;
    let (mut tree, mut operators) = (json!({"source": {}}), Map::new());
    if class == ANY_OPERATORS {
        for id in config.get("operators").map(|ids| list(ids)).unwrap_or_default() {
            if operators.insert(id.to_owned(), json!({})).is_some() {
                return Err(bad("operators", format!("it has `{id}` twice")));
            }
        }
    } else {
        operators.insert(class.to_owned(), json!({"plugin": class}));
    }

    for (key, text) in config {
        let renamed = RENAMED.iter().find(|(own, _)| own == key).map(|(_, path)| path.map(str::to_owned).to_vec());
        let mut path = renamed.map_or_else(|| weir_wit::path::split(key).map_err(|why| bad(key, why)), Ok)?;
        let (root, path) = match &*path[0] {
            _ if key == CLASS || key == "operators" && class == ANY_OPERATORS => continue,
            _ if let Some(meaning) = connects_own(config, key, text.trim()) => {
                let setting = meaning.map_err(|why| bad(key, why))?;
                setting.map_or(Ok(()), |(path, value)| set(&mut tree, &path.map(str::to_owned), value.into(), key))?;
                continue;
            }
            first
                if UNSUPPORTED.contains(&first) && path.len() > 1 && key != "tasks.max"
                    || ["transforms", "predicates"].contains(&first) =>
            {
                return Err(bad(key, "Weir does not have this key of Connect's"));
            }
            first if first == "name" || FILE_KEYS.contains(&first) => (&mut tree, path),
            "operators" if class == ANY_OPERATORS && path.len() > 2 => {
                let unlisted = || bad(key, format!("`{}` is not among the ids in `operators`", path[1]));
                (operators.get_mut(&path[1]).ok_or_else(unlisted)?, path[2..].to_vec())
            }
            _ if class == ANY_OPERATORS => {
                return Err(bad(key, "unknown key. An operator's keys start with `operators.ID.`"));
            }
            first => {
                if !OPERATOR_KEYS.contains(&first) {
                    path.insert(0, "config".into());
                }
                (&mut operators[class], path)
            }
        };
        let value = match &path.iter().map(|name| &**name).collect::<Vec<_>>()[..] {
            ["source", "topics"] => list(text).into(),
            ["name" | "id"] | ["source", "topics_regex"] if !text.starts_with('"') => text.trim().into(),
            ["key"] if !text.trim_start().starts_with(['[', '{', '"']) && text.contains(',') => list(text).into(),
            _ => serde_json::from_str(text).unwrap_or_else(|_| text.trim().into()),
        };
        set(root, &path, value, key)?;
    }
    let with_id = |(id, mut operator): (String, Value)| {
        operator.as_object_mut().expect("a map").entry("id").or_insert(id.into());
        operator
    };
    tree["operators"] = operators.into_iter().map(with_id).collect();
    Ok(tree)
}

type Meaning = Result<Option<([&'static str; 2], &'static str)>, &'static str>;

/// For a key of Connect's that is no mere other name: what it sets, if anything.
fn connects_own(config: &Flat, key: &str, text: &str) -> Option<Meaning> {
    let is = |key: &str, word: &str| config.get(key).is_some_and(|text| same_word(text, word));
    let flag = if is(key, "true") || is(key, "false") { Ok(None) } else { Err("expected true or false") };
    let converter = text.rsplit('.').next().unwrap_or_default();
    Some(match key {
        "tasks.max" => match text.parse::<u32>() {
            Ok(2..) => return None,
            Ok(1) => Ok(None),
            _ => Err("expected a number above zero"),
        },
        // They are for a step that may succeed if it is tried again. Weir has none but outages, which it waits out.
        "errors.retry.timeout" | "errors.retry.delay.max.ms" => {
            text.parse::<i64>().map(|_| None).or(Err("expected milliseconds"))
        }
        "errors.log.enable" if is(key, "true") => Ok(Some((
            ["dead_letters", "log"],
            if is("errors.log.include.messages", "true") { "records" } else { "reasons" },
        ))),
        "errors.deadletterqueue.context.headers.enable" if is(key, "false") => {
            Err("Weir always writes these headers, since a replay needs them")
        }
        "errors.log.enable"
        | "errors.log.include.messages"
        | "errors.deadletterqueue.context.headers.enable"
        | "tasks.max.enforce"
        | "key.converter.schemas.enable"
        | "value.converter.schemas.enable" => flag,
        "key.converter" | "value.converter" => {
            let path = ["source", if key == "key.converter" { "key_format" } else { "format" }];
            let format = match converter {
                "StringConverter" | "ByteArrayConverter" => Ok("raw"),
                "JsonConverter" if is(&format!("{key}.schemas.enable"), "false") => Ok("json"),
                "JsonConverter" => Ok("connect-json"),
                "AvroConverter" => Ok("avro"),
                "ProtobufConverter" => Ok("protobuf"),
                _ => Err(
                    "expected JsonConverter, AvroConverter, ProtobufConverter, StringConverter or ByteArrayConverter",
                ),
            };
            format.map(|format| Some((path, format)))
        }
        _ if key.ends_with(".converter.schema.registry.url") => {
            Err("the registry is the host's: start it with --schema-registry")
        }
        _ if key.starts_with("key.converter.") || key.starts_with("value.converter.") => {
            Err("Weir does not have this key of Connect's")
        }
        _ => return None,
    })
}

fn list(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

fn set(mut tree: &mut Value, path: &[String], value: Value, key: &str) -> Result<(), BadKey> {
    let clash = || bad(key, "another key sets the same thing, or a part of it");
    let (last, way) = path.split_last().expect("a path has a name");
    for name in way {
        tree = tree.as_object_mut().ok_or_else(clash)?.entry(name).or_insert(json!({}));
    }
    tree.as_object_mut().ok_or_else(clash)?.insert(last.clone(), value).map_or(Ok(()), |_| Err(clash()))
}

/// Of a valid pipeline file.
pub fn from_tree(tree: &Value) -> Flat {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let operators = tree["operators"].as_array().map_or(&[][..], Vec::as_slice);
    let only =
        if let [only] = operators { Some(plain(&only["plugin"])).filter(|class| class != ANY_OPERATORS) } else { None };
    let mut config = Flat::from([
        ("name".into(), plain(&tree["name"])),
        (CLASS.into(), only.clone().unwrap_or(ANY_OPERATORS.into())),
    ]);
    for key in FILE_KEYS {
        let is_one_sink = key == "sinks" && tree[key].as_array().is_some_and(|sinks| sinks.len() == 1);
        flatten(&mut config, key.into(), if is_one_sink { &tree[key][0] } else { &tree[key] }, usize::MAX);
    }
    for (key, path) in RENAMED {
        if let Some((place, _, text)) = config.shift_remove_full(&path.join(".")) {
            let text = match &tree[path[0]][path[1]] {
                Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
                topic if key == "topics" => plain(topic),
                _ => text,
            };
            config.shift_insert(place, key.into(), text);
        }
    }
    if only.is_none() {
        config.insert(
            "operators".into(),
            operators.iter().map(|operator| plain(&operator["id"])).collect::<Vec<_>>().join(","),
        );
    }
    for operator in operators {
        let prefix =
            if only.is_some() { String::new() } else { format!("operators.{}.", escape(&plain(&operator["id"]))) };
        // A map within a plugin's config stays JSON, since its order may matter, and clients reorder keys.
        for (key, depth) in
            [(if only.is_some() { "id" } else { "plugin" }, 0), ("key", 0), ("limits", 1), ("config", 1)]
        {
            flatten(&mut config, format!("{prefix}{key}"), &operator[key], depth);
        }
    }
    config
}

fn flatten(config: &mut Flat, key: String, value: &Value, depth: usize) {
    match value {
        Value::Null => {}
        Value::Object(members)
            if depth > 0
                && !members.is_empty()
                && members.iter().all(|(name, value)| !name.is_empty() && !value.is_null()) =>
        {
            members
                .iter()
                .for_each(|(name, value)| flatten(config, format!("{key}.{}", escape(name)), value, depth - 1));
        }
        Value::Object(members) if key == "source" || key == "dead_letters" => {
            members.iter().for_each(|(name, value)| flatten(config, format!("{key}.{name}"), value, depth));
        }
        Value::String(text)
            if text.trim() == text && !text.starts_with('"') && serde_json::from_str::<Value>(text).is_err() =>
        {
            config.insert(key, text.clone());
        }
        value => _ = config.insert(key, value.to_string()),
    }
}

fn escape(name: &str) -> String {
    name.replace('\\', r"\\").replace('.', r"\.")
}

/// Moves a mistake in the tree to the key that it came from, or that is missing.
pub fn explain(config: &Flat, error: anyhow::Error) -> anyhow::Error {
    let Some(Explained { mistake: Some(mistake), .. }) = error.downcast_ref() else { return error };
    let missing = mistake
        .message
        .strip_prefix("the key `")
        .and_then(|rest| rest.split_once("` is missing"))
        .map(|(name, _)| name);
    let path: Vec<&str> = mistake.path.iter().map(|name| &**name).chain(missing).collect();
    let dotted = |path: &[&str]| path.iter().map(|name| escape(name)).collect::<Vec<_>>().join(".");
    let is_general = config.get(CLASS).is_some_and(|class| class.trim() == ANY_OPERATORS);
    let key = match &path[..] {
        [first, second, ..]
            if let Some((key, _)) = RENAMED.iter().find(|(_, own)| *own == [*first, *second])
                && !config.contains_key(&dotted(&path[..2])) =>
        {
            (*key).to_owned()
        }
        ["sinks"] => "sinks.kafka.topic".to_owned(),
        ["operators", index, rest @ ..] if is_general => {
            let ids = list(config.get("operators").map_or("", |ids| ids));
            let id = index.parse().ok().and_then(|index: usize| ids.get(index).copied()).unwrap_or(index);
            dotted(&[&["operators", id], rest].concat())
        }
        ["operators"] | ["operators", _] | ["operators", _, "plugin" | "config"] if !is_general => CLASS.to_owned(),
        ["operators", _, "config", rest @ ..] if !config.contains_key(&dotted(&["config", rest[0]])) => dotted(rest),
        ["operators", _, rest @ ..] => dotted(rest),
        path => dotted(path),
    };
    let is_above = |given: &&String| {
        key.strip_prefix(&***given).is_some_and(|rest| rest.starts_with('.')) && *given != "operators"
    };
    let key = if config.contains_key(&key) { &key } else { config.keys().find(is_above).unwrap_or(&key) };
    bad(key, &mistake.message).into()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*, test_runner::RngSeed};

    use super::*;

    fn any_value() -> impl Strategy<Value = Value> {
        let text = prop_oneof!["[ a-b.,\"\\\\{}0-1]{0,4}", Just("true".to_owned()), Just("[1]".to_owned())];
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i32>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![proptest::collection::vec(inner.clone(), 0..3).prop_map(Value::from), any_map(inner)]
        })
    }

    fn any_map(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        btree_map("[a-b.\\\\]{0,2}|key|name|topics", values, 0..4).prop_map(|members| members.into_iter().collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_file_comes_back_whole_from_its_config(operators in btree_map("[a-b.1]{1,3}", any_map(any_value()), 0..4)) {
            let operator = |(id, config)| json!({"id": id, "plugin": "p", "key": ["a.b", "$key"], "config": config});
            let tree = json!({
                "name": "1.10",
                "source": {"topics": ["a", "7"], "time": {"a": {"field": "ts", "delay": "5s"}}},
                "tables": {"a.b": {"key": "{}"}},
                "operators": operators.into_iter().map(operator).collect::<Value>(),
                "sinks": {"kafka": {"topic": "12"}},
                "dead_letters": {"tolerate": "5%", "topic": "d"},
                "shards": 3,
            });
            let mut config = from_tree(&tree);
            config.reverse();
            prop_assert_eq!(to_tree(&config)?, tree);
        }
    }
}
