//! The keys that say how keys and values are encoded.

use std::path::Path;

use weir_core::format::{Format, GivenSchema, SchemaText, Side};
use weir_io::registry::MOST_REFERENCES;

use super::{Document, Result, Setting};

pub const KEYS: [&str; 6] = ["format", "schema", "message", "key_format", "key_schema", "key_message"];

pub fn format(side: Side, setting: Setting) -> Result<Format> {
    let names = Format::NAMES.into_iter().filter(|(_, format)| side == Side::Value || !format.is_debezium());
    setting.choice("format", &Vec::from_iter(names))
}

/// Written out, as text or for Avro as a map; or in a file.
pub fn schema(setting: Setting, document: &Document) -> Result<SchemaText> {
    if setting.value.is_object() || setting.value.is_array() {
        return Ok(SchemaText { text: setting.value.to_string(), ..Default::default() });
    }
    let text = setting.text()?;
    if text.contains(['{', '[', '"', '\n']) {
        return Ok(SchemaText { text, ..Default::default() });
    }
    let path = Path::new(text.trim());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    read(document, path.parent().unwrap_or(path), &name, &mut 0).map_err(|why| setting.mistake(why))
}

/// Imports start at the folder of the schema itself.
fn read(document: &Document, folder: &Path, name: &str, count: &mut usize) -> std::result::Result<SchemaText, String> {
    *count += 1;
    if *count > MOST_REFERENCES {
        return Err(format!("it has over {MOST_REFERENCES} imports, or {name} imports itself"));
    }
    let text = document.secrets.read_file(&folder.join(name))?;
    let imports = weir_formats::schema::imports(&text)
        .iter()
        .map(|import| read(document, folder, import, count))
        .collect::<std::result::Result<_, _>>()?;
    Ok(SchemaText { name: name.to_owned(), text, imports, registered: None })
}

/// `path` leads to the map that has these keys.
pub fn given(
    side: Side,
    text: Option<SchemaText>,
    message: Option<String>,
    path: &[String],
) -> Result<Option<GivenSchema>> {
    match (text, message) {
        (None, Some(_)) => {
            let why = format!("it chooses among the messages of a `{}`, and there is none", side.setting("schema"));
            Err(weir_core::pipeline::Mistake::new([side.setting("message")], why).within(path))
        }
        (text, message) => {
            Ok(text.map(|text| GivenSchema { text, message: message.map(|name| name.trim().to_owned()) }))
        }
    }
}
