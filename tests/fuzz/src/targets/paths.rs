//! A field's name comes back from its text, and a path has all of its characters.

use weir_core::field::Field;
use weir_wit::path;

use crate::input::{self, Input};

pub fn check(input: &[u8]) {
    let text = Input(input).text();
    if let Ok(field) = text.parse::<Field>() {
        assert_eq!(field.to_string().parse(), Ok(field));
    }
    if let Ok(names) = path::split(text) {
        assert!(names.len() <= path::MAX_DEPTH && names.iter().all(|name| !name.is_empty()));
        assert_eq!(names.concat().replace(['.', '\\'], ""), text.replace(['.', '\\'], ""));
        assert!(text.contains('\\') || text.split('.').eq(&names));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(&[&["a.é"], &[r"\$a\.b.c\\"], &["$key.id"], &["$header.a.b"], &["$source.lsn"], &["$timestamp"]])
}
