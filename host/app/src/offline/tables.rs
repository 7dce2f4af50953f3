//! Lookup tables from files: each a JSON object of key to row.

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;
use weir_core::pipeline;
use weir_engine::{Plan, offline::Version};
use weir_formats::json::without_bom;
use weir_io::redis::Table;

/// Gives the plan its tables. `otherwise` is asked for each that it looks up and that has no file.
pub fn version(
    plan: Plan,
    file_of: impl Fn(&str) -> Option<PathBuf>,
    otherwise: impl Fn(&pipeline::Table) -> Result<Table>,
) -> Result<Version> {
    let read = |spec: &pipeline::Table| {
        let name = &spec.name;
        let is_used =
            plan.operators.iter().flat_map(|operator| &operator.needs.lookups).any(|(table, _)| table == name);
        let Some(path) = file_of(name) else {
            return if is_used { otherwise(spec) } else { Ok(Table::fixed(spec.clone(), std::iter::empty())) };
        };
        let (file, bytes) = (path.display(), fs::read(&path).with_context(|| path.display().to_string())?);
        let rows: HashMap<String, &RawValue> = serde_json::from_slice(without_bom(&bytes))
            .with_context(|| format!("{file}: expected a JSON object of key -> row"))?;
        ensure!(
            !rows.is_empty() || spec.allow_empty || !is_used,
            "{file} has no rows, and `{name}` has no `allow_empty`"
        );
        Ok(Table::fixed(spec.clone(), rows.iter().map(|(key, row)| (&**key, row.get()))))
    };
    let tables = plan.pipeline.tables.iter().map(|spec| read(spec).map(Arc::new)).collect::<Result<_>>()?;
    Ok(Version { plan: Arc::new(plan), tables, registry: None })
}
