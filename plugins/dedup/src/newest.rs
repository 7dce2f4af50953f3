//! Reads what orders a record, and asks its key's history about it.

use jiff::{civil, fmt::temporal::Pieces};
use smallvec::SmallVec;
use weir_sdk::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    history::{Change, History, Rank},
    position::Source,
};

pub struct Newest {
    /// Positions order the changes of one topic only, so by position a key has a history for each topic's hash.
    histories: KeyedState<SmallVec<(u64, History), 1>>,
    by: Option<(Field, String)>,
    /// Of a change stream, with `$topic` and `$value`.
    source: Option<(Source, Field, Field)>,
}

impl Newest {
    pub fn open(by: Option<String>, ttl: Ttl, setup: &mut Setup) -> Self {
        setup.state_depends_on(format!("the newest by {}", by.as_deref().unwrap_or("position")));
        Self {
            histories: setup.keyed("histories", ttl),
            by: by.map(|name| (setup.field(&name), name)),
            source: setup.takes_changes().then(|| (Source::open(setup), setup.field("$topic"), setup.field("$value"))),
        }
    }

    /// Whether to keep the record.
    pub fn judge(&mut self, cx: &Context) -> Result<bool> {
        let (op, mut topic) = (cx.op(), 0);
        let rank = match &self.by {
            Some((field, name)) if !matches!(op, Some(Op::Delete | Op::Truncate)) => {
                Some(rank(cx.get(*field)).ok_or_else(|| anyhow!("`{name}` is null or missing"))?)
            }
            _ => None,
        };
        let mut change = Change { op, rank, position: None, digest: 0 };
        if let (Some((source, topic_name, value)), Some(op)) = (&self.source, op) {
            topic = if self.by.is_none() { xxh3_64(cx.get(*topic_name).bytes()) } else { 0 };
            change.position = source.read(cx);
            change.digest = xxh3_64_with_seed(cx.get(*value).bytes(), op as u64);
        }
        let mut histories = self.histories.get_or_default(cx);
        let place = histories.iter().position(|(own, _)| *own == topic).unwrap_or_else(|| {
            histories.push((topic, History::default()));
            histories.len() - 1
        });
        histories[place].1.judge(change, self.by.is_some()).map_err(|why| {
            weir_sdk::stop(format_args!(
                "{why}, so it is not known whether it is new. If all that follows is, give this operator another id, and \
                 drop the old one's state with --drop-state. To order by a column instead, set `newest`"
            ))
        })
    }
}

/// Numbers and times compare by their value, and any other text by its bytes.
fn rank(value: Value) -> Option<Rank> {
    let time = || {
        let pieces = Pieces::parse(value.bytes()).ok()?;
        let local = pieces
            .date()
            .to_datetime(pieces.time().unwrap_or_default())
            .duration_since(civil::datetime(1970, 1, 1, 0, 0, 0, 0));
        let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
        (local.as_nanos() - i128::from(offset) * 1_000_000_000).to_string().parse().ok()
    };
    let ranked = || value.decimal().ok().map(Rank::Number).or_else(|| time().map(Rank::Time));
    (!value.is_null())
        .then(|| ranked().unwrap_or_else(|| Rank::Text(String::from_utf8_lossy(value.bytes()).into_owned())))
}
