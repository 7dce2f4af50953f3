//! The keys of an `iceberg` or a `hudi` sink.

use std::collections::BTreeMap;

use serde_json::Value;
use weir_core::table::{Hudi, TableSink};
use weir_io::{objects, store::folder_of};

use super::{Document, Result, Setting};

/// What a SQL catalog's columns hold.
const LONGEST_NAME: usize = 255;

const COMMON_KEYS: [&str; 6] = ["mode", "key", "evolve", "schema", "partition_by", "properties"];

pub fn table(kind: &str, setting: Setting, document: &Document) -> Result<TableSink> {
    let own_keys: &[&str] = if kind == "hudi" { &["path", "store", "lock"] } else { &["table", "catalog"] };
    let keys = setting.clone().keys(&[own_keys, &COMMON_KEYS].concat())?;
    let (hudi, (namespace, name)) = if kind == "hudi" {
        let (path, name) = keys.required("path", path)?;
        let locks = keys.or("lock", false, |lock| lock.choice("lock", &[("filesystem", true), ("none", false)]))?;
        (Some(Hudi { path, locks }), (Vec::new(), name))
    } else {
        (None, keys.required("table", name)?)
    };
    let names = |names: Setting| match names.value.as_str() {
        Some(text) if text.contains(',') && !text.contains('(') => Err(names.expected("one, or a list such as [a, b]")),
        _ => names.one_or_more(|name| Ok(name.text()?.trim().to_owned())),
    };
    let sink = TableSink {
        catalog: keys.or(own_keys[1], BTreeMap::new(), dotted)?,
        upserts: keys.optional("mode", |mode| mode.choice("mode", &[("append", false), ("upsert", true)]))?,
        key: keys.or("key", Vec::new(), names)?,
        evolves: keys.or("evolve", true, |flag| flag.flag())?,
        columns: keys.or("schema", Vec::new(), |all| {
            let type_of = |own: Setting| own.text().map_err(|_| own.expected("a type, such as long or struct<a: int>"));
            all.entries()?.map(|(name, own)| Ok((name.to_owned(), type_of(own)?))).collect()
        })?,
        partition_by: keys.or("partition_by", Vec::new(), |all| all.one_or_more(|one| one.text()))?,
        properties: keys.or("properties", BTreeMap::new(), dotted)?,
        hudi,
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

/// In the one spelling by which checkpoints know the table, and its last part.
fn path(setting: Setting) -> Result<(String, String)> {
    let text = setting.text()?;
    let (url, path) = match objects::remote(text.trim()) {
        Some((url, path)) => (url.to_owned(), path.into()),
        None => {
            let folder = folder_of(text.trim()).map_err(|fault| setting.mistake(fault.to_string()))?;
            (String::new(), std::path::absolute(folder).unwrap_or_default())
        }
    };
    let path = path.to_string_lossy();
    let parts = Vec::from_iter(path.split('/').filter(|part| !["", "."].contains(part)));
    match parts.last().filter(|_| !parts.contains(&"..")) {
        Some(&name) => Ok((format!("{url}/{}", parts.join("/")), name.into())),
        None => Err(setting.expected("the table's own folder with no `..` in it, such as s3://lake/orders")),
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
