//! The keys of an `iceberg` sink.

use std::collections::BTreeMap;

use serde_json::Value;
use weir_core::table::TableSink;

use super::{Document, Result, Setting};

/// What a SQL catalog's columns hold.
const LONGEST_NAME: usize = 255;

pub fn iceberg(setting: Setting, document: &Document) -> Result<TableSink> {
    let keys =
        setting.clone().keys(&["table", "catalog", "mode", "key", "evolve", "schema", "partition_by", "properties"])?;
    let (namespace, name) = keys.required("table", name)?;
    let names = |names: Setting| match names.value.as_str() {
        Some(text) if text.contains(',') && !text.contains('(') => Err(names.expected("one, or a list such as [a, b]")),
        _ => names.one_or_more(|name| Ok(name.text()?.trim().to_owned())),
    };
    let sink = TableSink {
        catalog: keys.or("catalog", BTreeMap::new(), dotted)?,
        upserts: keys.optional("mode", |mode| mode.choice("mode", &[("append", false), ("upsert", true)]))?,
        key: keys.or("key", Vec::new(), names)?,
        evolves: keys.or("evolve", true, |flag| flag.flag())?,
        columns: keys.or("schema", Vec::new(), |all| {
            let type_of = |own: Setting| own.text().map_err(|_| own.expected("a type, such as long or struct<a: int>"));
            all.entries()?.map(|(name, own)| Ok((name.to_owned(), type_of(own)?))).collect()
        })?,
        partition_by: keys.or("partition_by", Vec::new(), |all| all.one_or_more(|one| one.text()))?,
        properties: keys.or("properties", BTreeMap::new(), dotted)?,
        namespace,
        name,
    };
    weir_lake::check(&sink, &document.secrets.locations()).map_err(|mistake| mistake.within(&setting.path))?;
    Ok(sink)
}

fn name(setting: Setting) -> Result<(Vec<String>, String)> {
    let text = setting.text()?;
    let mut parts: Vec<String> = text.trim().split('.').map(str::to_owned).collect();
    // They become folders.
    let is_plain =
        |part: &String| !part.is_empty() && part.chars().all(|own| own.is_alphanumeric() || "_-".contains(own));
    let is_valid = parts.len() > 1 && parts.iter().all(is_plain) && text.len() <= LONGEST_NAME;
    match parts.pop().filter(|_| is_valid) {
        Some(name) => Ok((parts, name)),
        None => Err(setting.expected("a namespace and a name of letters, digits, `_` and `-`, such as shop.orders")),
    }
}

/// A map in which `s3: {region: x}` is the same as `s3.region: x`.
fn dotted(setting: Setting) -> Result<BTreeMap<String, String>> {
    let mut all = BTreeMap::new();
    for (name, own) in setting.entries()? {
        match own.value {
            Value::Null => {}
            Value::Object(_) => all.extend(dotted(own)?.into_iter().map(|(key, text)| (format!("{name}.{key}"), text))),
            _ => _ = all.insert(name.to_owned(), own.text()?),
        }
    }
    Ok(all)
}
