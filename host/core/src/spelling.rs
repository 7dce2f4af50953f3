//! Help with misspelled names.

/// Whether two names differ only in letter case, or in `-` against `_`.
pub fn same_word(a: &str, b: &str) -> bool {
    fold(a) == fold(b)
}

fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

/// A message such as "unknown key `topcs`; did you mean `topics`? Expected one of: topics, format".
pub fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.into_iter().collect();
    let shown = format!("{name:.100}");
    let closeness = |candidate: &&&str| (strsim::jaro_winkler(&fold(&shown), &fold(candidate)) * 1000.0) as u32;
    match valid.iter().rev().max_by_key(closeness) {
        None => format!("unknown {what} `{shown}`: there are none here"),
        Some(nearest) if closeness(&nearest) >= 700 => {
            format!("unknown {what} `{shown}`; did you mean `{nearest}`? Expected one of: {}", valid.join(", "))
        }
        Some(_) => format!("unknown {what} `{shown}`. Expected one of: {}", valid.join(", ")),
    }
}
