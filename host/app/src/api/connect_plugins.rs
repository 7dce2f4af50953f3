//! Plugins as Connect's connector classes: their list, their keys, and the validation of a config.

use anyhow::{Result, ensure};
use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use weir_core::{plugin::split_reference, spelling};
use weir_engine::run;

use super::{
    Refusal,
    connect::{SentConfig, merge},
    routes::{Call, Routes},
};
use crate::files::{
    Definition,
    flat::{ANY_OPERATORS, BadKey, CLASS, Flat},
    mask,
};

/// A key, its type, its default, and what it is for. One with no default is required.
type Key = (&'static str, &'static str, Option<&'static str>, &'static str);

const COMMON: [Key; 12] = [
    ("name", "STRING", None, "Offsets and state belong to the name."),
    (CLASS, "STRING", None, "A plugin's name, or `pipeline` for any number of operators."),
    ("tasks.max", "INT", Some("1"), "The most tasks to run in a cluster. One task uses every core."),
    ("topics", "LIST", Some(""), "The topics to read."),
    ("topics.regex", "STRING", Some(""), "A pattern for the topics to read, in place of `topics`."),
    ("source.start", "STRING", Some("earliest"), "Or latest, group:NAME, or a time. For the first start only."),
    ("source.time.field", "STRING", Some(""), "The field with the event time, if that is not the Kafka timestamp."),
    ("source.time.delay", "STRING", Some("30s"), "How far the watermark trails the highest time."),
    ("sinks.kafka.topic", "STRING", None, "The topic to write."),
    ("checkpoint.interval", "STRING", Some("5s"), "Readers see output at each checkpoint."),
    ("errors.tolerance", "STRING", Some("50%"), "none, all, or the share of recent records that may be bad."),
    ("errors.deadletterqueue.topic.name", "STRING", Some(""), "The topic for bad records, if not NAME.dlq."),
];
const OF_ONE: Key = ("key", "LIST", Some(""), "The fields that the operator keeps its state by.");
const OF_ANY: Key =
    ("operators", "LIST", Some(""), "The operators' ids, in order. Each has operators.ID.plugin, .key and .config.*.");

#[derive(Serialize, JsonSchema)]
struct PluginInfo {
    class: String,
    r#type: &'static str,
    version: String,
}

#[derive(Clone, Serialize, JsonSchema)]
struct KeyDefinition {
    name: String,
    r#type: &'static str,
    required: bool,
    default_value: Option<String>,
    importance: &'static str,
    documentation: String,
    group: &'static str,
    order_in_group: usize,
    /// The same, as Connect 3 named it.
    order: usize,
    width: &'static str,
    display_name: String,
    dependents: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Validation {
    name: String,
    error_count: usize,
    groups: Vec<&'static str>,
    configs: Vec<ValidatedKey>,
}

#[derive(Serialize, JsonSchema)]
struct ValidatedKey {
    definition: KeyDefinition,
    value: ValidatedValue,
}

#[derive(Serialize, JsonSchema)]
struct ValidatedValue {
    name: String,
    value: Option<String>,
    recommended_values: &'static [&'static str],
    errors: Vec<String>,
    visible: bool,
}

pub fn add(routes: &mut Routes) {
    routes.add("GET /connector-plugins?connectorsOnly", &[200], "The plugins that can be used", |call, ()| {
        let library = &call.supervisor.surroundings.host.library;
        let usable =
            library.names().into_iter().filter(|name| name != ANY_OPERATORS).flat_map(|name| library.offer(&name));
        let all = usable.map(|plugin| (plugin.pin.name.clone(), plugin.pin.version.clone()));
        let all = all.chain([(ANY_OPERATORS.into(), env!("CARGO_PKG_VERSION").into())]);
        Ok(all.map(|(class, version)| PluginInfo { class, r#type: "sink", version }).collect::<Vec<_>>())
    });
    routes.add("GET /connector-plugins/{plugin}/config", &[200], "A plugin's keys", |call, ()| definitions(call));
    routes.add(
        "PUT /connector-plugins/{plugin}/config/validate",
        &[200],
        "Check a config, up to its first mistake",
        validate,
    );
}

fn define(
    group: &'static str,
    order: usize,
    (name, r#type, default, documentation): (&str, &'static str, Option<&str>, &str),
) -> KeyDefinition {
    KeyDefinition {
        name: name.to_owned(),
        required: default.is_none(),
        default_value: default.map(str::to_owned),
        importance: if default.is_none() { "HIGH" } else { "MEDIUM" },
        documentation: documentation.to_owned(),
        order_in_group: order,
        width: "MEDIUM",
        display_name: name.to_owned(),
        dependents: Vec::new(),
        r#type,
        group,
        order,
    }
}

fn definitions(call: &Call) -> Result<Vec<KeyDefinition>> {
    let (library, class) = (&call.supervisor.surroundings.host.library, call.part("plugin"));
    let mut keys: Vec<_> = (1..).zip(COMMON).map(|(order, key)| define("Common", order, key)).collect();
    if class == ANY_OPERATORS {
        keys.push(define("Operators", 1, OF_ANY));
        return Ok(keys);
    }
    let names = library.names();
    if !split_reference(class).is_some_and(|(name, _)| names.contains(name)) {
        return Err(Refusal::NotFound(spelling::unknown("plugin", class, names.iter().map(|name| &**name))).into());
    }
    let schema: Value = serde_json::from_str(&library.find(class)?.config_schema)?;
    keys.push(define("Operators", 1, OF_ONE));
    for (order, (name, property)) in (2..).zip(schema["properties"].as_object().into_iter().flatten()) {
        let is_required =
            schema["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let default = match &property["default"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let documentation = property["description"].as_str().unwrap_or_default();
        keys.push(define("Operators", order, (name, "STRING", (!is_required).then_some(&default), documentation)));
    }
    Ok(keys)
}

fn validate(call: &mut Call, Json(sent): Json<SentConfig>) -> Result<Validation> {
    let (mut config, class, mut keys) = (merge(Flat::new(), sent)?, call.part("plugin"), definitions(call)?);
    let own = config.entry(CLASS.into()).or_insert(class.into());
    ensure!(own.trim() == class, "the config has the class {own}, but the path has {class}");
    let surroundings = &call.supervisor.surroundings;
    let checked = surroundings.read(&Definition::Config(config.clone())).and_then(|file| {
        run::plan(&surroundings.host, &file.pipeline, &Default::default()).map_err(|error| file.explain(error))
    });
    let mistake = checked.err().map(|error| {
        error.downcast().unwrap_or_else(|other| BadKey { key: CLASS.into(), message: format!("{other:#}") })
    });
    if let Some(BadKey { key, .. }) = mistake.as_ref().filter(|bad| keys.iter().all(|own| own.name != bad.key)) {
        keys.push(define("Other", 1, (key, "STRING", Some(""), "")));
    }
    let mut groups: Vec<_> = keys.iter().map(|key| key.group).collect();
    groups.dedup();
    let validated = |definition: KeyDefinition| {
        let (name, default) = (definition.name.clone(), definition.default_value.clone());
        let errors = mistake.iter().filter(|bad| bad.key == name).map(|bad| bad.message.clone()).collect();
        let recommended_values: &[&str] = match &*name {
            "errors.tolerance" => &["none", "all"],
            "source.start" => &["earliest", "latest"],
            _ => &[],
        };
        let value = config.get(&name).map(|value| mask(&name, value)).or(default);
        ValidatedKey { definition, value: ValidatedValue { name, value, recommended_values, errors, visible: true } }
    };
    let configs = keys.into_iter().map(validated).collect();
    Ok(Validation { name: class.to_owned(), error_count: mistake.iter().count(), groups, configs })
}
