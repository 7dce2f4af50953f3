//! Checks an operator's config against its plugin's JSON Schema.

use bytesize::ByteSize;
use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};
use serde_json::Value;
use weir_core::{pipeline::Mistake, spelling};
use weir_wasm::Chore;

/// A schema is a program: its references can make the check take any time, memory and stack.
pub const CHECK_CONFIG: Chore = Chore {
    name: "checking the config against it",
    memory: ByteSize::mib(512),
    cpu_seconds: 5,
    output: ByteSize::mib(16),
    work: |input| {
        let (schema, config): (String, String) = serde_json::from_slice(input)?;
        let verdict: Verdict = judge(&serde_json::from_str(&schema)?, serde_json::from_str(&config)?)?;
        Ok(serde_json::to_vec(&verdict)?)
    },
};

/// The words to respell, by their JSON pointers; or the path and the message of a mistake.
type Verdict = Result<Vec<(String, String)>, (Vec<String>, String)>;

/// The config, with each word from a fixed list in the spelling of that list.
pub fn check(schema: &str, config: &Value) -> Result<Value, Mistake> {
    let ask = || -> anyhow::Result<Verdict> {
        Ok(serde_json::from_slice(&CHECK_CONFIG.run(&serde_json::to_vec(&(schema, config.to_string()))?)?)?)
    };
    let verdict =
        ask().map_err(|why| Mistake::new([""; 0], format!("the plugin's config schema is unusable: {why:#}")))?;
    let mut config = config.clone();
    respell(&mut config, &verdict.map_err(|(path, message)| Mistake { path, message })?);
    Ok(config)
}

fn respell(config: &mut Value, words: &[(String, String)]) {
    for (pointer, word) in words {
        config.pointer_mut(pointer).into_iter().for_each(|value| *value = word.as_str().into());
    }
}

fn judge(schema: &Value, mut config: Value) -> anyhow::Result<Verdict> {
    let options = jsonschema::options().with_pattern_options(jsonschema::PatternOptions::regex());
    let validator = options.build(schema).map_err(|error| anyhow::anyhow!("{error}"))?;
    let right_word = |error: ValidationError| {
        let word = allowed_words(&error)
            .into_iter()
            .find(|word| error.instance().as_str().is_some_and(|given| spelling::same_word(word, given)))?;
        Some((error.instance_path().as_str().to_owned(), word))
    };
    let words: Vec<_> = validator.iter_errors(&config).filter_map(right_word).collect();
    respell(&mut config, &words);

    // A misspelled key is also a missing one, and says more.
    let first =
        validator.iter_errors(&config).min_by_key(|error| !matches!(error.kind(), Kind::AdditionalProperties { .. }));
    Ok(match first.map(|error| explain(&error, schema)) {
        Some(Mistake { path, message }) => Err((path, weir_wasm::printable(&message))),
        None => Ok(words),
    })
}

fn branches<'a>(error: &'a ValidationError) -> &'a [Vec<ValidationError<'static>>] {
    match error.kind() {
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => context,
        _ => &[],
    }
}

fn allowed_words(error: &ValidationError) -> Vec<String> {
    let words = |values: &[Value]| values.iter().flat_map(Value::as_str).map(str::to_owned).collect();
    match error.kind() {
        Kind::Enum { options } => words(options.as_array().map_or(&[], Vec::as_slice)),
        Kind::Constant { expected_value } => words(std::slice::from_ref(expected_value)),
        _ => {
            let here = branches(error).iter().flatten().filter(|inner| inner.instance_path() == error.instance_path());
            here.flat_map(allowed_words).collect()
        }
    }
}

fn explain(error: &ValidationError, schema: &Value) -> Mistake {
    let mut path: Vec<String> = error.instance_path().segments().map(|segment| segment.to_string()).collect();
    let owner = error.schema_path().as_str().rsplit_once('/').and_then(|(owner, _)| schema.pointer(owner));
    let properties = owner.and_then(|owner| owner.get("properties")?.as_object());
    let (words, given) = (allowed_words(error), error.instance());
    let message = match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            path.push(unexpected[0].clone());
            spelling::unknown("key", &unexpected[0], properties.into_iter().flatten().map(|(name, _)| &**name))
        }
        Kind::Required { property } => {
            let name = property.as_str().unwrap_or_default();
            let description = properties.and_then(|properties| properties.get(name)?.get("description")?.as_str());
            format!("the key `{name}` is missing. {}", description.unwrap_or_default()).trim_end().to_owned()
        }
        _ if !words.is_empty() => {
            let given = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
            spelling::unknown("value", &given, words.iter().map(|word| &**word))
        }
        _ if let Some(inner) = branches(error).iter().flatten().next() => return explain(inner, schema),
        _ => error.to_string(),
    };
    Mistake::new(path, message)
}
