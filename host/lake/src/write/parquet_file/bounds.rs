//! The least and the greatest of a chunk's values.

use parquet::{
    basic::Type as Physical,
    data_type::{ByteArray, FixedLenByteArray},
    file::statistics::{Statistics, ValueStatistics},
    schema::types::ColumnDescriptor,
};

#[derive(Default)]
pub struct Bounds {
    integers: Option<(i64, i64)>,
    texts: Option<(Vec<u8>, Vec<u8>)>,
}

impl Bounds {
    pub fn add_integers(&mut self, numbers: &[i64]) {
        let widen = |(low, high): (i64, i64), &number: &i64| (low.min(number), high.max(number));
        let (low, high) = numbers.iter().fold(self.integers.unwrap_or((i64::MAX, i64::MIN)), widen);
        self.integers = (low <= high).then_some((low, high));
    }

    #[inline]
    pub fn add_text(&mut self, text: &[u8]) {
        let (low, high) = self.texts.get_or_insert_with(|| (text.into(), text.into()));
        // Their first bytes settle most, with no call.
        if text.first() <= low.first() && text < &low[..] {
            text.clone_into(low);
        } else if text.first() >= high.first() && text > &high[..] {
            text.clone_into(high);
        }
    }

    /// A text's bounds are cut to about `longest` bytes, and are still bounds.
    pub fn into_statistics(self, column: &ColumnDescriptor, nulls: u64, longest: Option<usize>) -> Statistics {
        fn of<T>(bounds: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
            let (low, high) = bounds.unzip();
            ValueStatistics::new(low, high, None, Some(nulls), false)
        }
        let narrow = self.integers.map(|(low, high)| (low as i32, high as i32));
        match (column.physical_type(), self.texts) {
            (Physical::INT32, _) => of(narrow, nulls).with_backwards_compatible_min_max(true).into(),
            (Physical::INT64, _) => of(self.integers, nulls).with_backwards_compatible_min_max(true).into(),
            (Physical::FIXED_LEN_BYTE_ARRAY, _) => {
                let fixed = |number: i64| {
                    FixedLenByteArray::from(number.to_be_bytes()[8 - column.type_length() as usize..].to_vec())
                };
                of(self.integers.map(|(low, high)| (fixed(low), fixed(high))), nulls)
                    .with_backwards_compatible_min_max(true)
                    .into()
            }
            (_, None) => of::<ByteArray>(None, nulls).into(),
            (_, Some((low, high))) => {
                let [low, high] = [low, high].map(|bytes| String::from_utf8(bytes).expect("Arrow has checked it"));
                let start = |text: &str| text[..text.floor_char_boundary(longest.unwrap_or(usize::MAX))].to_owned();
                let (lower, higher) = (start(&low), Some(start(&high)).filter(|start| *start != high).and_then(above));
                let bounds = (ByteArray::from(&*lower), ByteArray::from(higher.as_deref().unwrap_or(&high)));
                of(Some(bounds), nulls).with_min_is_exact(lower == low).with_max_is_exact(higher.is_none()).into()
            }
        }
    }
}

/// A text that is greater than all that start with this one.
fn above(mut start: String) -> Option<String> {
    loop {
        if let Some(next) = (start.pop()?..=char::MAX).nth(1) {
            start.push(next);
            return Some(start);
        }
    }
}
