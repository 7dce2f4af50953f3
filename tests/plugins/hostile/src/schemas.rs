//! Config schemas.

use crate::{MIB, stray};

pub fn make(deed: &str) -> String {
    match deed {
        // SAFETY: None. Only the host is to look at it.
        "stray" => unsafe { String::from_utf8_unchecked(stray()) },
        "schema" => " ".repeat(10 * MIB) + "{}",
        "maze" => maze(60),
        _ => "{}".into(),
    }
}

/// Each definition refers to the next one twice, and the last refuses any config.
fn maze(count: usize) -> String {
    let reference = |number| format!(r##"{{"$ref":"#/$defs/{number}"}}"##);
    let all: String =
        (0..count).map(|number| format!(r#""{number}":{{"allOf":[{0},{0}]}},"#, reference(number + 1))).collect();
    format!(r#"{{"allOf":[{}],"$defs":{{{all}"{count}":false}}}}"#, reference(0))
}
