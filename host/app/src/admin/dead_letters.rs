use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{checkpoint::Offset, replay::Outcome, spelling, time};
use weir_engine::{
    Stored,
    dead_letters::{Letter, Letters},
};

/// Of one listing, and of one replay, which is one transaction.
const MOST_LETTERS: usize = 100_000;
const MOST_BYTES: usize = 256 << 20;
/// How many a listing has, unless told otherwise.
const SHOWN: usize = 20;
/// Plugins choose reasons, so only this many are counted apart.
const MOST_REASONS: usize = 100;

/// Some dead letters.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Only those with this reason
    #[arg(long)]
    pub reason: Option<String>,
    /// Only this one, as PARTITION@OFFSET in the dead-letter topic; repeatable
    #[arg(long = "id", value_name = "ID")]
    pub ids: Vec<String>,
    /// All of them
    #[arg(long, conflicts_with_all = ["reason", "ids"])]
    pub all: bool,
    /// At most this many, the oldest first
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub topic: String,
    pub reasons: BTreeMap<String, Count>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub waiting: u64,
    pub replayed: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// `PARTITION@OFFSET` in the dead-letter topic.
    pub id: String,
    pub written: String,
    /// `TOPIC:PARTITION@OFFSET`. Null for a result that a timer made.
    pub source: Option<String>,
    pub operator: Option<String>,
    pub reason: String,
    pub message: String,
    /// As text, with U+FFFD for bytes that are not UTF-8.
    pub key: Option<String>,
    pub value: Option<String>,
    pub replayed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    pub letters: Vec<Replayed>,
    /// How many more were chosen than one replay takes.
    pub remaining: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    pub id: String,
    pub source: Option<String>,
    /// `written`, `removed`, `withheld`, `dead-letter` or `refused`.
    pub outcome: String,
    /// The operator that removed it, or why it is a dead letter again or was refused.
    pub detail: Option<String>,
}

fn id(letter: &Letter) -> String {
    format!("{}@{}", letter.partition, letter.offset)
}

fn source(letter: &Letter) -> Option<String> {
    letter.origin().map(|(topic, partition, offset)| format!("{topic}:{partition}@{offset}"))
}

impl Selection {
    /// Those that are neither named nor waiting are left out.
    fn visit(&self, letters: &Letters, mut visit: impl FnMut(Letter) -> bool) -> Result<()> {
        let place = |id: &String| {
            let parsed = id
                .trim()
                .split_once('@')
                .and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok().map(Offset)));
            parsed.with_context(|| format!("`{id}` is no dead letter's id: expected PARTITION@OFFSET"))
        };
        let places = self.ids.iter().map(place).collect::<Result<Vec<_>>>()?;
        let mut missing: std::collections::BTreeSet<_> = places.iter().collect();
        letters.visit(Some(&*places).filter(|places| !places.is_empty()), |letter| {
            missing.remove(&(letter.partition, letter.offset));
            let has_reason = self.reason.as_ref().is_none_or(|reason| spelling::same_word(reason, letter.reason()));
            !has_reason || letter.is_replayed && places.is_empty() || visit(letter) || !missing.is_empty()
        })?;
        match missing.first() {
            Some((partition, offset)) => {
                bail!("{} has no dead letter of this pipeline at {partition}@{offset}", letters.topic)
            }
            None => Ok(()),
        }
    }

    /// Whether there is room for one more after these, whose size is in `bytes`.
    fn has_room(&self, taken: usize, bytes: usize) -> bool {
        taken < self.limit.unwrap_or(usize::MAX).min(MOST_LETTERS) && bytes < MOST_BYTES
    }
}

pub fn count(stored: &Stored) -> Result<Counts> {
    let (letters, mut reasons) = (Letters::open(stored)?, BTreeMap::<String, Count>::new());
    letters.visit(None, |letter| {
        let has_room = reasons.len() < MOST_REASONS || reasons.contains_key(letter.reason());
        let count = reasons.entry(if has_room { letter.reason() } else { "other" }.to_owned()).or_default();
        *if letter.is_replayed { &mut count.replayed } else { &mut count.waiting } += 1;
        true
    })?;
    Ok(Counts { topic: letters.topic, reasons })
}

pub fn show(stored: &Stored, selection: &Selection) -> Result<Vec<DeadLetter>> {
    let text = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let selection = Selection { limit: selection.limit.or(Some(SHOWN.max(selection.ids.len()))), ..selection.clone() };
    let (mut shown, mut bytes) = (Vec::new(), 0);
    selection.visit(&Letters::open(stored)?, |letter| {
        if selection.has_room(shown.len(), bytes) {
            bytes += letter.bytes();
            shown.push(DeadLetter {
                id: id(&letter),
                written: time::display(letter.written),
                source: source(&letter),
                operator: letter.operator().map(str::to_owned),
                reason: letter.reason().to_owned(),
                message: letter.message().to_owned(),
                key: text(&letter.key),
                value: text(&letter.value),
                replayed: letter.is_replayed,
            });
        }
        selection.has_room(shown.len(), bytes)
    })?;
    Ok(shown)
}

/// `send` takes the chosen letters through the running pipeline.
pub fn replay(
    stored: &Stored,
    selection: &Selection,
    send: impl FnOnce(Vec<Letter>) -> Result<Vec<Outcome>>,
) -> Result<Replay> {
    ensure!(
        selection.all || selection.reason.is_some() || !selection.ids.is_empty(),
        "choose what to replay: by --reason or --id, or --all"
    );
    let (mut chosen, mut bytes, mut remaining) = (Vec::new(), 0, 0);
    selection.visit(&Letters::open(stored)?, |letter| {
        if selection.has_room(chosen.len(), bytes) {
            bytes += letter.bytes();
            chosen.push(letter);
        } else {
            remaining += 1;
        }
        true
    })?;
    let names: Vec<_> = chosen.iter().map(|letter| (id(letter), source(letter))).collect();
    let outcomes = if chosen.is_empty() { Vec::new() } else { send(chosen)? };
    let report = |((id, source), outcome)| {
        let (outcome, detail) = match outcome {
            Outcome::Written => ("written", None),
            Outcome::Removed(operator) => ("removed", Some(operator)),
            Outcome::Withheld => ("withheld", None),
            Outcome::Dead(why) => ("dead-letter", Some(why)),
            Outcome::Refused(why) => ("refused", Some(why)),
        };
        Replayed { id, source, outcome: outcome.to_owned(), detail }
    };
    Ok(Replay { letters: names.into_iter().zip(outcomes).map(report).collect(), remaining })
}
