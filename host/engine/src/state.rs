//! Reads one key's state out of a checkpoint, with no plugin and in little memory. `sdk/src/state/mod.rs` has the layout
//! of a chunk.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_core::{END_OF_TIME, Millis, checkpoint::Manifest, spelling};
use weir_io::{Fault, Result, store::StateStore};
use weir_wit::{Cell, key};

use crate::{Host, flow::shard_of};

const CHUNK_FORMAT: u8 = 1;
const DEEPEST: usize = 256;
const MOST_ENTRIES: usize = 100_000;

pub struct Entry {
    /// What the plugin calls this state.
    pub state: String,
    /// The key in a map, or the number in a list.
    pub item: Option<Value>,
    pub value: Value,
    pub expires: Option<Millis>,
    pub state_version: u32,
}

/// By state, and by the bytes of the item.
type Entries = BTreeMap<(String, Vec<u8>), Entry>;

/// `fields` has the text of each of the operator's key fields, or None for null.
pub fn of_key(
    host: &Host,
    store: &StateStore,
    manifest: &Manifest,
    id: &str,
    fields: &[Option<&str>],
) -> Result<Vec<Entry>> {
    let ids = manifest.operators.iter().map(|operator| &*operator.id);
    let operator = manifest.operators.iter().find(|operator| operator.id == id);
    let operator = operator.ok_or_else(|| Fault::fatal(spelling::unknown("operator", id, ids)))?;
    let (names, shards) = (operator.meaning.key.values().next().zip(operator.meaning.shards))
        .ok_or_else(|| Fault::fatal(format_args!("`{id}` has no `key`, and so no state by key")))?;
    if names.len() != fields.len() {
        return Err(Fault::fatal(format_args!("the key of `{id}` is [{}]: give one value for each", names.join(", "))));
    }
    let mut identity = Vec::new();
    let len = key::write(&mut identity, fields.iter().map(|field| field.map_or(Cell::NULL, Cell::text)));
    identity.truncate(len);

    let mut entries = Entries::new();
    for link in operator.shards.get(&shard_of(&identity, shards).to_string()).iter().flat_map(|chain| &chain.links) {
        for &chunk in &link.chunks {
            let chunk = host.wait(store.chunk(link.checkpoint, chunk))?;
            let foreign =
                || Fault::fatal(format_args!("the state of `{id}` is in its plugin's own format, not the SDK's"));
            apply(&chunk, &identity, link.state_version, &mut entries).ok_or_else(foreign)?;
            if entries.len() > MOST_ENTRIES {
                return Err(Fault::fatal(format_args!(
                    "this key has over {MOST_ENTRIES} entries, which is too many to show"
                )));
            }
        }
    }
    Ok(entries.into_values().filter(|entry| entry.expires.is_none_or(|expiry| expiry > manifest.watermark)).collect())
}

/// None unless the chunk is the SDK's.
fn apply(mut chunk: &[u8], identity: &[u8], state_version: u32, entries: &mut Entries) -> Option<()> {
    chunk = chunk.strip_prefix(&[CHUNK_FORMAT])?;
    let state = String::from_utf8_lossy(key::read_varint(&mut chunk).and_then(|len| chunk.split_off(..len))?);
    // That of the whole shard.
    if chunk.first() == Some(&0) && !identity.is_empty() {
        return Some(());
    }
    let mut of_map = Vec::new();
    key::write_varint(&mut of_map, identity.len());
    of_map.extend_from_slice(identity);
    while !chunk.is_empty() {
        let header = key::read_varint(&mut chunk)?;
        let stored_key = chunk.split_off(..header / 2)?;
        let stored = match header % 2 {
            0 => Some((Millis::from_le_bytes(chunk.split_off(..8)?.try_into().ok()?), read(&mut chunk)?)),
            _ => None,
        };
        let item = match stored_key.strip_prefix(&*of_map) {
            _ if stored_key == identity => None,
            Some(rest) if let Some(item) = read_whole(rest) => Some(item),
            _ => continue,
        };
        let place = (state.to_string(), stored_key.to_vec());
        match stored {
            Some((expiry, value)) => {
                let (value, expires) = (to_json(&value), Some(expiry).filter(|&expiry| expiry != END_OF_TIME));
                entries.insert(place, Entry { state: state.to_string(), item, value, expires, state_version })
            }
            None => entries.remove(&place),
        };
    }
    Some(())
}

fn read<'a>(bytes: &mut &'a [u8]) -> Option<rmpv::ValueRef<'a>> {
    rmpv::decode::read_value_ref_with_max_depth(bytes, DEEPEST).ok()
}

fn read_whole(mut bytes: &[u8]) -> Option<Value> {
    read(&mut bytes).filter(|_| bytes.is_empty()).as_ref().map(to_json)
}

/// Bytes become text, and so does any key of a map.
fn to_json(value: &rmpv::ValueRef) -> Value {
    use rmpv::ValueRef::*;
    match value {
        Nil => Value::Null,
        Boolean(flag) => json!(flag),
        Integer(number) => number.as_i64().map_or(json!(number.as_u64()), Value::from),
        F32(number) => json!(number),
        F64(number) => json!(number),
        String(text) => json!(std::string::String::from_utf8_lossy(text.as_bytes())),
        Binary(bytes) | Ext(_, bytes) => json!(bytes.escape_ascii().to_string()),
        Array(items) => items.iter().map(to_json).collect(),
        Map(members) => {
            let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            members.iter().map(|(key, value)| (name(to_json(key)), to_json(value))).collect()
        }
    }
}
