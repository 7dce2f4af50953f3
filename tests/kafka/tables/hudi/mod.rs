//! What only a Hudi sink has.

mod columns;
mod commits;
mod spark;
mod stores;

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{hudi::Hudi, tools};

/// So that a few commits bring on the archiving of the timeline.
fn short_timeline() -> Value {
    json!({"hoodie.keep.min.commits": 2, "hoodie.keep.max.commits": 3})
}

/// Each with its size, in order.
fn files_of(table: &Hudi) -> Result<Vec<String>> {
    let found = tools::run(Command::new("find").args([&table.path, "-type", "f", "-printf", "%P %s\\n"]))?;
    let mut files = Vec::from_iter(found.lines().map(str::to_owned));
    files.sort();
    Ok(files)
}

/// The times of the instants that have begun and are not complete.
fn unfinished(table: &Hudi) -> Vec<String> {
    let names = table.names_in(".hoodie/timeline");
    let begun = names.iter().filter_map(|name| name.strip_suffix(".commit.requested"));
    begun.filter(|time| !names.iter().any(|name| name.starts_with(&format!("{time}_")))).map(str::to_owned).collect()
}

fn assert_is_tidy(table: &Hudi) {
    assert_eq!([unfinished(table), table.names_in(".hoodie/weir/staged")], [[""; 0]; 2]);
}

/// As a rollback does.
fn remove_instant(table: &Hudi, time: &str) -> Result<()> {
    let names = table.names_in(".hoodie/timeline").into_iter().filter(|name| name.starts_with(time));
    Ok(names.map(|name| Path::new(&table.path).join(".hoodie/timeline").join(name)).try_for_each(fs::remove_file)?)
}
