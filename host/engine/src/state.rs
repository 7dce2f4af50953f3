//! Reads one key's state out of a checkpoint, with no plugin and in little memory. `sdk/src/state/mod.rs` has the layout
//! of a chunk.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use weir_core::{END_OF_TIME, Millis, checkpoint::Manifest, spelling};
use weir_io::{Fault, Result, kafka::partition_of, store::StateStore};
use weir_wit::{Cell, key};

use crate::{Host, flow::shard_of};

const CHUNK_FORMAT: u8 = 1;
const DEEPEST: usize = 256;
const MOST_ENTRIES: usize = 100_000;
/// Of one key's entries as they are stored. A byte there can take a hundred as JSON.
const MOST_BYTES: usize = 4 << 20;

pub struct Entry {
    /// What the plugin calls this state.
    pub state: String,
    /// The key in a map, or the number in a list.
    pub item: Option<Value>,
    pub value: Value,
    pub expires: Option<Millis>,
    pub state_version: u32,
}

/// One key's entries, still encoded.
#[derive(Default)]
struct Entries {
    /// By state and by the bytes of the item, which are none for a plain value.
    all: BTreeMap<(String, Vec<u8>), Encoded>,
    bytes: usize,
}

struct Encoded {
    value: Vec<u8>,
    expiry: Millis,
    state_version: u32,
}

impl Entries {
    fn set(&mut self, place: (String, Vec<u8>), entry: Option<Encoded>) {
        let size = |entry: &Encoded| place.0.len() + place.1.len() + entry.value.len();
        self.bytes -= self.all.remove(&place).as_ref().map_or(0, size);
        self.bytes += entry.as_ref().map_or(0, size);
        self.all.extend(entry.map(|entry| (place, entry)));
    }

    fn is_too_much(&self) -> bool {
        self.all.len() > MOST_ENTRIES || self.bytes > MOST_BYTES
    }
}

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
    let (topic, names) = (operator.meaning.key.first_key_value())
        .ok_or_else(|| Fault::fatal(format_args!("`{id}` has no `key`, and so no state by key")))?;
    if names.len() != fields.len() {
        return Err(Fault::fatal(format_args!("the key of `{id}` is [{}]: give one value for each", names.join(", "))));
    }
    let mut identity = Vec::new();
    let len = key::write(&mut identity, fields.iter().map(|field| field.map_or(Cell::NULL, Cell::text)));
    identity.truncate(len);

    let mut entries = Entries::default();
    let foreign = || Fault::fatal(format_args!("the state of `{id}` is in its plugin's own format, not the SDK's"));
    let shard = match operator.meaning.partitioning {
        Some(partitioning) => {
            format!("{topic}:{}", partition_of(fields[0].unwrap_or_default().as_bytes(), partitioning))
        }
        None => shard_of(&identity, operator.meaning.shards.unwrap_or(1)).to_string(),
    };
    for link in operator.shards.get(&shard).iter().flat_map(|chain| &chain.links) {
        for &chunk in &link.chunks {
            let chunk = host.wait(store.chunk(link.checkpoint, chunk))?;
            apply(&chunk, &identity, link.state_version, &mut entries).ok_or_else(foreign)?;
            if entries.is_too_much() {
                return Err(Fault::fatal(format_args!(
                    "this key has over {MOST_ENTRIES} entries or 4 MiB of state, which is too much to show"
                )));
            }
        }
    }
    let decode = |((state, item), Encoded { value, expiry, state_version }): ((String, Vec<u8>), Encoded)| {
        let (item, expires) = (decode(&item), Some(expiry).filter(|&expiry| expiry != END_OF_TIME));
        Ok(Entry { state, item, value: decode(&value).ok_or_else(foreign)?, expires, state_version })
    };
    let is_alive = |entry: &Encoded| entry.expiry == END_OF_TIME || entry.expiry > manifest.watermark;
    entries.all.into_iter().filter(|(_, entry)| is_alive(entry)).map(decode).collect()
}

/// None unless the chunk is the SDK's. It stops once there is too much.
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
    while !chunk.is_empty() && !entries.is_too_much() {
        let header = key::read_varint(&mut chunk)?;
        let stored_key = chunk.split_off(..header / 2)?;
        let stored = match header % 2 {
            0 => Some((Millis::from_le_bytes(chunk.split_off(..8)?.try_into().ok()?), split_value(&mut chunk)?)),
            _ => None,
        };
        let item = match stored_key.strip_prefix(&*of_map) {
            _ if stored_key == identity => &[],
            Some(rest) if split_value(&mut &*rest) == Some(rest) => rest,
            _ => continue,
        };
        let entry = stored.map(|(expiry, value)| Encoded { value: value.to_vec(), expiry, state_version });
        entries.set((state.to_string(), item.to_vec()), entry);
    }
    Some(())
}

/// Takes the first value's bytes, without decoding it.
fn split_value<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let whole = *bytes;
    let mut reader = rmp_serde::Deserializer::new(&mut *bytes);
    reader.set_max_depth(DEEPEST);
    IgnoredAny::deserialize(&mut reader).ok()?;
    Some(&whole[..whole.len() - bytes.len()])
}

fn decode(mut bytes: &[u8]) -> Option<Value> {
    rmpv::decode::read_value_ref_with_max_depth(&mut bytes, DEEPEST).ok().as_ref().map(to_json)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(entries: &[(&[u8], &[u8])]) -> Vec<u8> {
        let mut chunk = vec![CHUNK_FORMAT, 1, b's'];
        for (key, value) in entries {
            key::write_varint(&mut chunk, key.len() * 2);
            chunk.extend([key, &END_OF_TIME.to_le_bytes()[..], value].concat());
        }
        chunk
    }

    #[test]
    fn a_huge_value_is_passed_over_for_another_key_and_is_too_much_for_its_own() {
        let count = MOST_BYTES as u32;
        let nils = [&[0xdd][..], &count.to_be_bytes(), &vec![0xc0; MOST_BYTES]].concat();
        let chunk = chunk(&[(b"\x02a", &nils), (b"\x02b", &[7])]);
        let [huge, small] = [b"\x02a", b"\x02b"].map(|key| {
            let mut entries = Entries::default();
            apply(&chunk, key, 1, &mut entries).map(|()| entries).unwrap()
        });
        assert!(huge.is_too_much());
        assert_eq!(Vec::from_iter(small.all.values().map(|entry| decode(&entry.value))), [Some(json!(7))]);
    }
}
