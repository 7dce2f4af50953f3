//! Reads table rows from Redis, whatever type holds them.

use redis::{Client, Cmd, RedisResult, Value};
use weir_formats::json;
use weir_wit::{Cell, Kind};

use super::{
    OWN_PREFIX,
    connection::{self, Connection},
};

const MAX_ROW_BYTES: usize = 1 << 20;

/// A row, or what its key holds instead of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row<B = Vec<u8>> {
    Missing,
    Found(Kind, B),
    Unusable(Unusable),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("neither a hash nor a string")]
    WrongType,
    #[error("not UTF-8 text")]
    NotText,
    #[error("larger than 1 MiB")]
    TooLarge,
}

impl<B> Row<B> {
    #[inline]
    pub fn map<'a, T>(&'a self, convert: impl FnOnce(&'a B) -> T) -> Row<T> {
        match self {
            Self::Missing => Row::Missing,
            Self::Found(kind, bytes) => Row::Found(*kind, convert(bytes)),
            Self::Unusable(what) => Row::Unusable(*what),
        }
    }
}

impl Row {
    /// A JSON object, array or quoted string, or else plain text. Digits stay text, as they do in a hash.
    pub(super) fn from_string(bytes: Vec<u8>) -> Self {
        let Ok(text) = str::from_utf8(&bytes) else { return Self::Unusable(Unusable::NotText) };
        let json = text.trim_start_matches('\u{feff}').trim_start();
        if json.starts_with(['{', '[']) && json::validate(json.as_bytes()).is_ok() {
            return Self::found(Kind::Json, json::minify(json.as_bytes()));
        }
        Self::found(Kind::Text, serde_json::from_str::<String>(json).map_or(bytes, String::into_bytes))
    }

    fn from_hash(fields: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        let mut object = Vec::new();
        for (name, value) in &fields {
            for (before, text) in [(if object.is_empty() { b'{' } else { b',' }, name), (b':', value)] {
                object.push(before);
                if json::write(Cell::new(Kind::Text, text), &mut object).is_err() {
                    return Self::Unusable(Unusable::NotText);
                }
            }
        }
        object.push(b'}');
        if fields.is_empty() { Self::Missing } else { Self::found(Kind::Json, object) }
    }

    fn found(kind: Kind, bytes: Vec<u8>) -> Self {
        if bytes.len() > MAX_ROW_BYTES { Self::Unusable(Unusable::TooLarge) } else { Self::Found(kind, bytes) }
    }
}

/// One round trip, and a second for keys of the other type. Gives the rows, whether most were strings, and
/// the replies to the checks, which run after all are read.
pub async fn read_rows(
    mut connection: Connection,
    keys: &[Vec<u8>],
    strings: bool,
    checks: &[Cmd],
) -> RedisResult<(Vec<Row>, bool, Vec<Value>)> {
    let mut rows: Vec<Row> = keys.iter().map(|_| Row::Unusable(Unusable::WrongType)).collect();
    let (mut unread, mut switch, mut checked): (Vec<usize>, _, _) = ((0..keys.len()).collect(), false, Vec::new());
    for as_strings in [strings, !strings] {
        let mut pipe = redis::pipe();
        unread.iter().for_each(|&index| _ = pipe.cmd(if as_strings { "GET" } else { "HGETALL" }).arg(&keys[index]));
        let replies;
        (replies, checked) = connection.checked(pipe, checks).await?;
        let mut found = 0;
        for (index, reply) in std::mem::take(&mut unread).into_iter().zip(replies) {
            rows[index] = match reply {
                Value::ServerError(error) if error.code() == "WRONGTYPE" => {
                    unread.push(index);
                    continue;
                }
                Value::ServerError(error) => return Err(error.into()),
                Value::BulkString(bytes) => Row::from_string(bytes),
                hash => Row::from_hash(redis::from_redis_value(hash)?),
            };
            found += usize::from(rows[index] != Row::Missing);
        }
        switch |= as_strings == strings && unread.len() > found;
        if unread.is_empty() {
            break;
        }
    }
    Ok((rows, strings != switch, checked))
}

/// Any key that fits the pattern and is not Weir's own.
pub async fn any_key(servers: Vec<Client>, key_parts: &[String]) -> RedisResult<Option<Vec<u8>>> {
    let escape = |part: &String| part.chars().flat_map(|character| ['\\', character]).collect::<String>();
    let pattern = key_parts.iter().map(escape).collect::<Vec<_>>().join("*");
    for server in servers {
        let (mut connection, mut cursor) = (connection::connect(&server).await?, Some(0));
        while let Some(from) = cursor {
            let scan = redis::cmd("SCAN").arg(from).arg("MATCH").arg(&pattern).arg("COUNT").arg(5000).take();
            let (next, keys): (u64, Vec<Vec<u8>>) = scan.query_async(&mut connection).await?;
            if let Some(found) = keys.into_iter().find(|key| !key.starts_with(OWN_PREFIX.as_bytes())) {
                return Ok(Some(found));
            }
            cursor = Some(next).filter(|&next| next != 0);
        }
    }
    Ok(None)
}
