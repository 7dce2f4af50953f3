//! Says what a record that is not in its format looks like.

use memchr::memmem;
use weir_core::format::{Format, Side};

use crate::json;

/// The message, and then which format to set if the bytes show it.
#[cold]
pub fn with_guess(message: impl std::fmt::Display, side: Side, format: Format, bytes: &[u8]) -> String {
    let (setting, is_binary) = (side.setting("format"), format.binary_language().is_some());
    let has = |name: &str| side == Side::Value && memmem::find(bytes, name.as_bytes()).is_some();
    let set = |finding: &str, other: Format| (other != format).then(|| format!("{finding}: set `{setting}: {other}`"));
    let guess = match bytes {
        [0, _, _, _, _, ..] if !is_binary => {
            let avro = if format.is_debezium() { Format::DebeziumAvro } else { Format::Avro };
            set("It starts with a Schema Registry header", avro).map(|advice| advice + " or `protobuf`")
        }
        [b'O', b'b', b'j', 1, ..] => Some("It is a whole Avro file, and not one record".into()),
        [0x1f, 0x8b, ..] => Some("It is compressed with gzip".into()),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("It looks like UTF-16".into()),
        _ if json::validate(json::without_bom(bytes)).is_ok() => match () {
            () if has("\"op\"") && has("\"after\"") => set("It looks like a Debezium change", Format::DebeziumJson),
            () if has("\"schema\"") && has("\"payload\"") => set("It has Connect's envelope", Format::ConnectJson),
            () => set("It looks like plain JSON", Format::Json),
        },
        [first, ..] if !b"{[".contains(first) && str::from_utf8(bytes).is_ok_and(|text| !text.contains('\0')) => {
            set("It looks like plain text", Format::Raw)
        }
        _ => None,
    };
    guess.map_or_else(|| message.to_string(), |guess| format!("{message}. {guess}"))
}
