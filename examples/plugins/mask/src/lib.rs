//! Masks personal data: some fields become pseudonyms, and free text loses its e-mail addresses and long numbers.
//!
//! A record that it cannot mask goes to a side output, and not on. That topic, like the dead letters', has personal data.

use std::borrow::Cow;

use regex::Regex;
use serde::Deserialize;
use uuid::Uuid;
use weir_sdk::prelude::*;

/// An e-mail address, or nine digits and more, as in a card or a phone number.
const PERSONAL: &str = r"[\w.+-]+@[\w-]+(\.[\w-]+)+|\+?[0-9]([ -]?[0-9]){8,}";

struct Mask {
    secret: Uuid,
    pseudonyms: Vec<(String, Field)>,
    texts: Vec<(String, Field)>,
    personal: Regex,
    review: SideOutput,
    scrubbed: Counter,
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// Without it, nobody can tell whose pseudonym one is by trying likely values.
    secret: String,
    /// Fields, `$key` or `$header.NAME`, to replace with a UUID that is the same for the same value.
    #[serde(default)]
    pseudonyms: Vec<String>,
    /// Fields of free text.
    #[serde(default)]
    texts: Vec<String>,
}

impl Operator for Mask {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let mut fields =
            |paths: Vec<String>| paths.into_iter().map(|path| (path.clone(), setup.field(&path))).collect();
        Ok(Self {
            secret: Uuid::new_v5(&Uuid::NAMESPACE_OID, config.secret.as_bytes()),
            pseudonyms: fields(config.pseudonyms),
            texts: fields(config.texts),
            personal: Regex::new(PERSONAL)?,
            review: setup.side_output("review"),
            scrubbed: setup.counter("scrubbed"),
        })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        let mut changes = Vec::new();
        for (path, field) in &self.pseudonyms {
            let value = Some(cx.get(*field)).filter(|value| !value.is_null());
            changes.extend(value.map(|value| (path, Uuid::new_v5(&self.secret, value.bytes()).to_string())));
        }
        for (path, field) in &self.texts {
            let Ok(text) = cx.get(*field).parse::<Option<&str>>() else {
                log::warn!("`{path}` is not text");
                cx.keep().set("$header.unmasked", path)?.to(self.review);
                return Ok(());
            };
            if let Cow::Owned(masked) = self.personal.replace_all(text.unwrap_or_default(), "***") {
                self.scrubbed.add(1);
                changes.push((path, masked));
            }
        }
        changes.into_iter().try_fold(cx.keep(), |record, (path, text)| record.set(path, text)).map(drop)
    }
}

weir_sdk::export!(Mask);
