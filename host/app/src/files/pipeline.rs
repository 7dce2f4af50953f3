//! The keys of a pipeline file.

use std::time::Duration;

use serde_json::{Value, json};
use weir_core::{
    Millis,
    field::Field,
    format::{Format, Side},
    pipeline::{
        self, ANY_TOPIC, Cache, DeadLetters, ForeignOffsets, LONGEST_TOPIC, Limits, Logged, Mistake, Operator,
        Partitioner, Partitioning, Pipeline, Source, Start, Table, Tasks, TimeRules, Tolerance, Topic,
    },
    plugin::split_reference,
    sink::Sink,
    spelling,
    tasks::MOST_TASKS,
};
use weir_wit::{
    Cell,
    key::MAX_FIELDS,
    time::{Spelling, TimeUnit},
};

use super::{Document, Result, Setting, formats, sinks};

const MAX_OPERATORS: usize = 64;
const MAX_SHARDS: u32 = 1024;
/// A barrier waits for a batch that is retrying, and a transaction lasts at least twice this.
const LONGEST_RETRY: Millis = 60_000;
/// It leaves room in the topics that are named after it.
pub const LONGEST_NAME: usize = 200;

const KEYS: [&str; 10] =
    ["name", "source", "tables", "operators", "sinks", "emit_from", "dead_letters", "checkpoint", "shards", "tasks"];

pub fn name(root: Setting) -> Result<String> {
    root.keys(&KEYS)?.required("name", |name| identifier(&name, LONGEST_NAME))
}

pub fn read(root: Setting, document: &Document) -> Result<Pipeline> {
    let (name, file) = (name(root.clone())?, root.keys(&KEYS)?);
    let source = file.required("source", |setting| source(setting, &name, document))?;
    let topics: Vec<&str> = source.topics.iter().map(|topic| &*topic.name).collect();
    let operators =
        file.or("operators", Vec::new(), |list| list.list(|setting| operator(setting, &topics, document)))?;
    let default_dead_letters = DeadLetters {
        topic: format!("{name}.dlq"),
        tolerate: Tolerance::Share(0.5),
        replication_factor: None,
        log: Logged::Nothing,
    };
    let sinks = file.required("sinks", |all| all.one_or_more(|sink| sinks::sink(sink, &name, document)))?;
    let pipeline = Pipeline {
        text: document.text.clone(),
        tables: file.or("tables", Vec::new(), |tables| {
            tables.entries()?.map(|(name, setting)| table(name, setting)).collect()
        })?,
        emit_from: file.optional("emit_from", |setting| moment(&setting, &source.topics[0].time))?,
        dead_letters: file
            .or("dead_letters", default_dead_letters.clone(), |setting| dead_letters(setting, default_dead_letters))?,
        checkpoint_interval: file
            .optional("checkpoint", |setting| {
                setting.keys(&["interval"])?.optional("interval", |interval| interval.duration_above_zero())
            })?
            .flatten()
            .map_or_else(|| default_interval(&sinks), Ok)?,
        shards: file.or("shards", 32, |shards| count(&shards, MAX_SHARDS))?,
        tasks: file.or("tasks", Tasks::Exactly(1), |tasks| match tasks.value.is_object() {
            true => {
                tasks.keys(&["max"])?.required("max", |most| Ok(Tasks::AtMost(count(&most, u32::MAX)?.min(MOST_TASKS))))
            }
            false => count(&tasks, MOST_TASKS).map(Tasks::Exactly),
        })?,
        name,
        source,
        operators,
        sinks,
    };
    check_whole(&pipeline)?;
    Ok(pipeline)
}

fn count(setting: &Setting, most: u32) -> Result<u32> {
    let expected = format!("a number from 1 to {most}");
    Some(setting.parse(&expected)?)
        .filter(|count| (1..=most).contains(count))
        .ok_or_else(|| setting.expected(&expected))
}

fn partitioned_by(setting: Setting) -> Result<(Field, Partitioning)> {
    let keys = setting.keys(&["key", "partitions", "partitioner"])?;
    let names = [("murmur2", Partitioner::Murmur2), ("crc32", Partitioner::Crc32)];
    let partitioner = keys.or("partitioner", Partitioner::Murmur2, |name| name.choice("partitioner", &names))?;
    let partitions = keys.required("partitions", |partitions| count(&partitions, i32::MAX as u32))? as i32;
    Ok((keys.required("key", field)?, Partitioning { partitions, partitioner }))
}

fn default_interval(sinks: &[Sink]) -> Result<Duration> {
    match (sinks.iter().any(|sink| sink.table().is_some()), sinks.iter().any(|sink| sink.topic.is_some())) {
        (false, _) => Ok(Duration::from_secs(5)),
        (true, false) => Ok(Duration::from_secs(60)),
        (true, true) => Err(Mistake::new(
            ["sinks"],
            "a table and another kind of sink commit together, so choose how often: add `checkpoint: {interval: 1m}`. \
             A short interval makes many small files, and a long one holds the other sink's output back",
        )),
    }
}

/// What no single key shows.
fn check_whole(pipeline: &Pipeline) -> Result<()> {
    let Pipeline { operators, source, sinks, .. } = pipeline;
    if operators.len() > MAX_OPERATORS {
        return Err(Mistake::new(["operators"], format!("expected at most {MAX_OPERATORS}")));
    }
    if let Some(index) = first_repeat(operators.iter().map(|operator| &operator.id)) {
        return Err(Mistake::new(
            ["operators", &index.to_string(), "id"],
            "an earlier operator has this id, and state belongs to the id",
        ));
    }
    if sinks.iter().all(|sink| sink.from.is_some()) {
        return Err(Mistake::new(["sinks"], "no sink takes the results: add one without `from`"));
    }
    let mut seen = std::collections::HashSet::new();
    if let Some(index) = sinks.iter().position(|sink| sink.table().is_some_and(|table| !seen.insert(table.to_string())))
    {
        let message = "an earlier sink has this table. If it is in another catalog, give each catalog its own `name`";
        return Err(Mistake::new(["sinks", &index.to_string()], message));
    }
    let (commits, at) =
        (pipeline.commit_topic(), |path: &[&str]| path.iter().map(|&key| key.to_owned()).collect::<Vec<_>>());
    let mut topics = vec![(&commits, Vec::new(), "holds the pipeline's commits")];
    topics.extend(
        source
            .topics
            .iter()
            .enumerate()
            .map(|(index, topic)| (&topic.name, at(&["source", "topics", &index.to_string()]), "is a source")),
    );
    topics.extend(
        sinks
            .iter()
            .enumerate()
            .filter_map(|(index, sink)| Some((sink.topic.as_ref()?, at(&["sinks", &index.to_string()]), "is a sink"))),
    );
    topics.push((&pipeline.dead_letters.topic, at(&["dead_letters", "topic"]), "is for dead letters"));
    let Some((topic, path, role)) = first_repeat(topics.iter().map(|(topic, ..)| topic)).map(|index| &topics[index])
    else {
        return Ok(());
    };
    let (.., earlier) = topics.iter().find(|(earlier, ..)| earlier == topic).expect("it is a repeat");
    Err(Mistake::new(path, format!("the topic {topic} {role}, but already {earlier}")))
}

fn first_repeat<T: Eq + std::hash::Hash>(mut items: impl Iterator<Item = T>) -> Option<usize> {
    let mut seen = std::collections::HashSet::new();
    items.position(|item| !seen.insert(item))
}

pub fn identifier(setting: &Setting, longest: usize) -> Result<String> {
    let name = setting.text()?;
    if pipeline::is_plain_name(&name) && name.len() <= longest {
        return Ok(name);
    }
    Err(setting.expected(&format!("a name of up to {longest} letters, digits, `.`, `_` and `-`")))
}

fn plugin(setting: Setting) -> Result<String> {
    let reference = Some(setting.text()?).filter(|text| text.len() <= LONGEST_NAME && split_reference(text).is_some());
    reference.ok_or_else(|| setting.expected("a plugin's name, or a name and a version such as totals@1.2"))
}

pub fn field(setting: Setting) -> Result<Field> {
    setting.text()?.trim().parse().map_err(|why: String| setting.mistake(why))
}

/// One value for all topics, or a map from topic to value. A topic that a map leaves out gets None.
fn per_topic<T: Clone>(
    setting: Setting,
    is_map: bool,
    topics: &[&str],
    read: impl Fn(Setting) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    if !is_map {
        return Ok(vec![Some(read(setting)?); topics.len()]);
    }
    let mut values = vec![None; topics.len()];
    for (name, value) in setting.entries()? {
        let unknown = || value.mistake(spelling::unknown("topic", name, topics.iter().copied()));
        let index = topics.iter().position(|&topic| topic == name).ok_or_else(unknown)?;
        values[index] = Some(read(value)?);
    }
    Ok(values)
}

fn source(setting: Setting, name: &str, document: &Document) -> Result<Source> {
    let path = setting.path.clone();
    let keys = setting.keys(
        &[&["topics", "topics_regex", "start", "time", "mirror_group", "partitioned_by"], &formats::KEYS[..]].concat(),
    )?;
    let pattern = keys.optional("topics_regex", |pattern| {
        pattern.text()?.trim().parse().map_err(|why| pattern.mistake(format!("it is no regular expression: {why}")))
    })?;
    let names = match &pattern {
        None => keys.required("topics", |topics| topics.one_or_more(|topic| identifier(&topic, LONGEST_TOPIC)))?,
        Some(_) => keys.or("topics", vec![ANY_TOPIC.to_owned()], |topics| {
            Err(topics.mistake("topics are given by name or by a pattern, not both"))
        })?,
    };
    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    let encoding = |side: Side| {
        // An Avro schema is a map too.
        let is_map = |setting: &Setting| {
            setting.value.as_object().is_some_and(|map| !map.contains_key("type") || names.contains(&"type"))
        };
        let formats = keys.or(&side.setting("format"), vec![None; names.len()], |all| {
            per_topic(all.clone(), is_map(&all), &names, |one| formats::format(side, one))
        })?;
        let texts = keys.or(&side.setting("schema"), vec![None; names.len()], |all| {
            per_topic(all.clone(), is_map(&all), &names, |one| formats::schema(one, document))
        })?;
        let messages = keys.or(&side.setting("message"), vec![None; names.len()], |all| {
            per_topic(all.clone(), is_map(&all), &names, |one| one.text())
        })?;
        let schemas = texts.into_iter().zip(messages).map(|(text, message)| formats::given(side, text, message, &path));
        Ok::<_, Mistake>((formats, schemas.collect::<Result<Vec<_>>>()?))
    };
    let ((key_formats, key_schemas), (formats, schemas)) = (encoding(Side::Key)?, encoding(Side::Value)?);
    let times = keys.optional("time", |setting| {
        let is_map = setting.value.as_object().is_some_and(|map| map.values().any(Value::is_object));
        per_topic(setting, is_map, &names, time)
    })?;
    let topic = |(index, name): (usize, &&str)| {
        let format = formats[index].unwrap_or(Format::Json);
        let key_format = key_formats[index].unwrap_or(if format.is_debezium() { format } else { Format::Raw });
        let time = times.as_ref().and_then(|times| times[index].clone()).unwrap_or_default();
        if format == Format::Raw && time.field.as_ref().is_some_and(Field::is_inside_value) {
            return Err(Mistake::new(
                ["source", "time"],
                format!("the topic {name} is `raw`, so its values have no fields"),
            ));
        }
        Ok(Topic {
            name: (*name).to_owned(),
            format,
            key_format,
            schemas: [key_schemas[index].clone(), schemas[index].clone()],
            time,
        })
    };
    let topics: Vec<Topic> = names.iter().enumerate().map(topic).collect::<Result<_>>()?;
    Ok(Source {
        start: keys.or("start", Start::Earliest, |setting| start(&setting, &topics[0].time))?,
        mirror_group: keys
            .or("mirror_group", pipeline::default_mirror_group(name), |group| group_name(&group, &group.text()?))?,
        names_time: times.is_some(),
        partitioned_by: keys.optional("partitioned_by", |setting| match (&pattern, topics.len()) {
            (None, 1) => partitioned_by(setting),
            _ => {
                Err(setting
                    .mistake("it is for a source of one topic, since a key's records must all be in one partition"))
            }
        })?,
        topics,
        pattern,
    })
}

fn group_name(setting: &Setting, name: &str) -> Result<String> {
    let name = name.trim();
    if name.is_empty() || name.contains(char::is_control) {
        Err(setting.expected("a group's name"))
    } else {
        Ok(name.to_owned())
    }
}

pub fn start(setting: &Setting, time: &TimeRules) -> Result<Start> {
    const EXPECTED: &str = "earliest, latest, group:NAME, a time such as 2027-01-02T10:00:00Z, or `redis`";
    if setting.value.is_object() {
        return setting.clone().keys(&["redis"])?.required("redis", foreign_offsets).map(Start::Redis);
    }
    let text = setting.text().map_err(|_| setting.expected(EXPECTED))?;
    match text.split_once(':') {
        _ if spelling::same_word(&text, "earliest") => Ok(Start::Earliest),
        _ if spelling::same_word(&text, "latest") => Ok(Start::Latest),
        Some((prefix, group)) if spelling::same_word(prefix, "group") => group_name(setting, group).map(Start::Group),
        _ if text.trim().starts_with(|first: char| first.is_ascii_digit()) => moment(setting, time).map(Start::Time),
        _ => Err(setting.mistake(format!(
            "{}, or a time",
            spelling::unknown("start", &text, ["earliest", "latest", "group:NAME"])
        ))),
    }
}

fn moment(setting: &Setting, time: &TimeRules) -> Result<Millis> {
    let rules = Spelling { timezone: time.spelling.timezone.clone(), ..Spelling::default() };
    weir_wit::time::parse(Cell::text(setting.text()?.trim()), &rules).map_err(|why| {
        setting.mistake(format!("the time {why}. Here it is simplest to write it in full, as in 2027-01-02T10:00:00Z"))
    })
}

fn foreign_offsets(setting: Setting) -> Result<ForeignOffsets> {
    let keys = setting.clone().keys(&["key", "field", "holds", "url"])?;
    let holds = keys.optional("holds", |holds| holds.choice("value", &[("last", true), ("next", false)]))?;
    let pattern =
        |pattern: Setting| pattern.text().map_err(|_| pattern.expected("a pattern in quotes, such as \"{partition}\""));
    Ok(ForeignOffsets {
        key: keys.required("key", pattern)?,
        field: keys.optional("field", pattern)?,
        url: keys.optional("url", redis_url)?,
        are_last_read: holds.ok_or_else(|| {
            setting.mistake("the key `holds` is missing: say `last` if each is the last offset read, or `next` if it is the next to read")
        })?,
    })
}

pub fn redis_url(url: Setting) -> Result<String> {
    weir_io::redis::Redis::new(&url.text()?, Default::default()).map_err(|why| url.mistake(why)).and(url.text())
}

fn time(setting: Setting) -> Result<TimeRules> {
    let keys =
        setting.keys(&["field", "delay", "format", "unit", "timezone", "max_ahead", "idle", "advance_when_quiet"])?;
    let default = TimeRules::default();
    Ok(TimeRules {
        field: keys.optional("field", field)?,
        spelling: Spelling {
            unit: keys.optional("unit", |unit| unit.choice("unit", &TimeUnit::NAMES))?,
            timezone: keys
                .optional("timezone", |zone| weir_wit::time::zone(&zone.text()?).map_err(|why| zone.mistake(why)))?,
            format: keys.optional("format", |format| {
                weir_wit::time::check_format(&format.text()?).map_err(|why| format.mistake(why)).and(format.text())
            })?,
        },
        delay: keys.or("delay", default.delay, |delay| delay.millis())?,
        max_ahead: keys.or("max_ahead", default.max_ahead, |limit| limit.millis())?,
        idle: keys.or("idle", default.idle, |idle| idle.duration_above_zero())?,
        advance_when_quiet: keys.or("advance_when_quiet", false, |flag| flag.flag())?,
    })
}

/// The text around each `{}` of a Redis key.
pub fn key_pattern(key: Setting) -> Result<Vec<String>> {
    let pattern = key.text().ok().filter(|pattern| pattern.contains("{}"));
    let pattern =
        pattern.ok_or_else(|| key.expected("a pattern in quotes, with {} for the value, such as \"product:{}\""))?;
    Ok(pattern.split("{}").map(str::to_owned).collect())
}

fn table(name: &str, setting: Setting) -> Result<Table> {
    let keys = setting.keys(&["key", "redis", "allow_empty", "retry", "cache"])?;
    let cache = |setting: Setting| {
        let (keys, default) = (setting.keys(&["size", "ttl", "miss_ttl"])?, Cache::default());
        let ttl = keys.or("ttl", default.ttl, |ttl| ttl.duration())?;
        let miss_ttl = keys.or("miss_ttl", default.miss_ttl.min(ttl), |ttl| ttl.duration())?;
        Ok(Cache { bytes: keys.or("size", default.bytes, |size| size.size())?, ttl, miss_ttl })
    };
    Ok(Table {
        name: name.to_owned(),
        key_parts: keys.required("key", key_pattern)?,
        retry: keys.or("retry", 0, |retry| {
            Some(retry.millis()?).filter(|&millis| millis <= LONGEST_RETRY).ok_or_else(|| retry.expected("at most 1m"))
        })?,
        redis: keys.optional("redis", redis_url)?,
        allow_empty: keys.or("allow_empty", false, |flag| flag.flag())?,
        cache: keys.or("cache", Cache::default(), cache)?,
    })
}

fn operator(setting: Setting, topics: &[&str], document: &Document) -> Result<Operator> {
    let config_path = [&setting.path[..], &["config".to_owned()]].concat();
    let keys = setting.keys(&["id", "plugin", "key", "config", "limits"])?;
    let limits = |setting: Setting| {
        let (keys, default) = (setting.keys(&["memory", "time"])?, Limits::default());
        let memory = keys.or("memory", default.memory, |memory| memory.size())?;
        Ok(Limits { memory, time: keys.or("time", default.time, |time| time.duration_above_zero())? })
    };
    Ok(Operator {
        id: keys.required("id", |id| identifier(&id, LONGEST_NAME))?,
        plugin: keys.required("plugin", plugin)?,
        key: keys.or("key", Vec::new(), |setting| key(setting, topics))?,
        config: keys.or("config", json!({}), |config| config.entries().map(|_| config.value.clone()))?,
        config_has_secrets: document.secrets.are_within(&config_path),
        limits: keys.or("limits", Limits::default(), limits)?,
    })
}

fn key(setting: Setting, topics: &[&str]) -> Result<Vec<Vec<Field>>> {
    let fields = |key: Setting| match key.one_or_more(field)? {
        fields if fields.len() > MAX_FIELDS => Err(key.mistake(format!("expected at most {MAX_FIELDS} fields"))),
        _ if key.value.as_str().is_some_and(|text| text.contains(',')) => {
            Err(key.expected("one field, or a list such as [a, b]"))
        }
        fields => Ok(fields),
    };
    let keys = per_topic(setting.clone(), setting.value.is_object(), topics, fields)?;
    let given =
        |(key, topic): (Option<_>, _)| key.ok_or_else(|| setting.mistake(format!("the topic {topic} has no key here")));
    let keys: Vec<Vec<Field>> = keys.into_iter().zip(topics).map(given).collect::<Result<_>>()?;
    if keys.iter().any(|key| key.len() != keys[0].len()) {
        return Err(setting.mistake("every topic's key must have the same number of fields"));
    }
    Ok(keys)
}

fn dead_letters(setting: Setting, default: DeadLetters) -> Result<DeadLetters> {
    let keys = setting.keys(&["topic", "tolerate", "replication_factor", "log"])?;
    let tolerance = |setting: Setting| {
        let text = setting.text().unwrap_or_default();
        match text.strip_suffix('%').and_then(|percent| percent.trim().parse::<f64>().ok()) {
            Some(0.0) => Ok(Tolerance::None),
            Some(100.0) => Ok(Tolerance::All),
            Some(percent @ 0.0..100.0) => Ok(Tolerance::Share(percent / 100.0)),
            _ if spelling::same_word(&text, "none") => Ok(Tolerance::None),
            _ if spelling::same_word(&text, "all") => Ok(Tolerance::All),
            _ => Err(setting.expected("none, all, or a share such as 50%")),
        }
    };
    Ok(DeadLetters {
        topic: keys.or("topic", default.topic, |topic| identifier(&topic, LONGEST_TOPIC))?,
        tolerate: keys.or("tolerate", default.tolerate, tolerance)?,
        replication_factor: keys.optional("replication_factor", |count| {
            Some(count.parse("a number of replicas")?)
                .filter(|&count| count > 0)
                .ok_or_else(|| count.expected("a number above zero"))
        })?,
        log: keys.or("log", default.log, |log| {
            log.choice(
                "value",
                &[("nothing", Logged::Nothing), ("reasons", Logged::Reason), ("records", Logged::Record)],
            )
        })?,
    })
}
