use weir_wit::{Cell, Kind, key};

use crate::Value;

/// The values of an operator's `key` fields. Keys compare by their text, so `1` and `"1"` are one key.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub(crate) identity: &'a [u8],
    pub(crate) form: &'a [u8],
}

impl<'a> Key<'a> {
    /// The value of each key field. A missing one is null.
    pub fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        key::fields(self.identity, self.form).map(Value)
    }

    /// The position of the first key field that is null or missing.
    #[inline]
    pub fn first_null(&self) -> Option<usize> {
        self.form.iter().position(|&kind| Kind::from_bits(kind.into()).is_null())
    }

    /// As a Kafka key: the text of a single field, or else a JSON array of the fields' texts.
    pub(crate) fn for_kafka<'s>(&self, scratch: &'s mut Vec<u8>) -> Cell<'s>
    where
        'a: 's,
    {
        match self.form.len() {
            0 => Cell::NULL,
            1 => self.values().next().map_or(Cell::NULL, |value| value.0),
            _ => {
                let text = |value: Value<'a>| (!value.is_null()).then(|| String::from_utf8_lossy(value.bytes()));
                *scratch = serde_json::to_vec(&self.values().map(text).collect::<Vec<_>>()).expect("texts are JSON");
                Cell::new(Kind::Json, scratch)
            }
        }
    }
}
