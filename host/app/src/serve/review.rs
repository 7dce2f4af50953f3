//! Says in words what a change would do.

use weir_core::{
    pipeline::{Operator, Pipeline},
    plugin::Pins,
};
use weir_engine::Plan;

/// For a new pipeline.
pub fn creation(plan: &Plan) -> Vec<String> {
    let operators =
        plan.operators.iter().map(|operator| format!("add `{}`: {}", operator.spec.id, operator.plugin.pin));
    let (read, write) = (format!("read {}", plan.pipeline.source), format!("write {}", plan.pipeline.describe_sinks()));
    [read].into_iter().chain(operators).chain([write]).collect()
}

/// No value from a config is shown, since it may be a secret. `dropped` are the operators that lose their state.
pub fn differences(old: &Pipeline, old_pins: &Pins, new: &Plan, dropped: &[String]) -> Vec<String> {
    let (pipeline, mut lines) = (&new.pipeline, Vec::new());
    let find = |all: &'_ Pipeline, id: &str| all.operators.iter().position(|operator| operator.id == id);
    let removed = old.operators.iter().filter(|operator| find(pipeline, &operator.id).is_none());
    lines.extend(removed.map(|operator| format!("remove `{}`", operator.id)));

    let mut furthest = 0;
    for operator in &new.operators {
        let (spec @ Operator { id, .. }, pin) = (&operator.spec, &operator.plugin.pin);
        let Some(place) = find(old, id) else {
            lines.push(format!("add `{id}`: {pin}, with no state"));
            continue;
        };
        lines.extend((place < furthest).then(|| format!("move `{id}` after `{}`", old.operators[furthest].id)));
        furthest = furthest.max(place);
        let (before, old_pin) = (&old.operators[place], old_pins.get(id));
        let mut changes: Vec<_> =
            old_pin.filter(|&old| old != pin).map(|old| format!("{old} to {pin}")).into_iter().collect();
        changes.extend(changed_settings(before, spec));
        let state = match old_pin.filter(|old| old.state_version != pin.state_version) {
            _ if dropped.contains(id) || operator.needs.state_settings.is_none() => String::new(),
            Some(old) => {
                format!("; today's state is migrated from version {} to {}", old.state_version, pin.state_version)
            }
            None => "; today's state is kept".into(),
        };
        lines.extend((!changes.is_empty()).then(|| format!("swap `{id}`: {}{state}", changes.join(", "))));
    }
    lines.extend(dropped.iter().map(|id| format!("drop the state of `{id}`")));
    let sections = [
        ("source", old.source != pipeline.source),
        ("tables", old.tables != pipeline.tables),
        ("sinks", old.sinks != pipeline.sinks),
        ("emit_from", old.emit_from != pipeline.emit_from),
        ("dead_letters", old.dead_letters != pipeline.dead_letters),
        ("checkpoint", old.checkpoint_interval != pipeline.checkpoint_interval),
        ("tasks", old.tasks != pipeline.tasks),
        ("shards", old.shards != pipeline.shards),
    ];
    lines.extend(sections.iter().filter(|(_, differs)| *differs).map(|(name, _)| format!("change `{name}`")));
    if old.source.start != pipeline.source.start {
        lines.push("`source.start` counts only at a first start; to move the pipeline, use `weir offsets`".into());
    }
    if !dropped.is_empty() || !pipeline.has_surroundings_of(old) {
        lines.push("restart from a checkpoint, since that takes more than a swap".into());
    }
    lines
}

fn changed_settings(old: &Operator, new: &Operator) -> Vec<String> {
    let names =
        [old, new].into_iter().flat_map(|operator| operator.config.as_object()).flat_map(|config| config.keys());
    let changed: std::collections::BTreeSet<_> = names.filter(|&name| old.config[name] != new.config[name]).collect();
    let others = [("key", old.key != new.key), ("limits", old.limits != new.limits)];
    let others = others.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| format!("new `{name}`"));
    changed.into_iter().map(|name| format!("new `config.{name}`")).chain(others).collect()
}
