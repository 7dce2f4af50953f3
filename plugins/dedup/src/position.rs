//! A change's place in its database's log, from Debezium's `source`.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_sdk::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

/// Texts are hashed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Position {
    /// What `order` counts within: MySQL's name for its files.
    pub log: u64,
    /// Empty if the change has no place, as in an incremental snapshot.
    pub order: Order,
    /// MySQL's server that wrote it.
    pub server: u64,
    /// The origin of its transaction, and that transaction's number there.
    pub gtid: Option<(u64, u64)>,
    pub time: Option<Millis>,
}

type Order = SmallVec<u64, 3>;
type Stored = (u64, Order, u64, Option<(u64, u64)>, Option<Millis>);

impl From<Stored> for Position {
    fn from((log, order, server, gtid, time): Stored) -> Self {
        Self { log, order, server, gtid, time }
    }
}

impl From<Position> for Stored {
    fn from(Position { log, order, server, gtid, time }: Position) -> Self {
        (log, order, server, gtid, time)
    }
}

const FIELDS: [&str; 12] = [
    "ts_ms",
    "snapshot",
    "lsn",
    "file",
    "pos",
    "row",
    "server_id",
    "gtid",
    "commit_lsn",
    "change_lsn",
    "event_serial_no",
    "scn",
];

pub struct Source([Field; FIELDS.len()]);

impl Source {
    pub fn open(setup: &mut Setup) -> Self {
        Self(FIELDS.map(|name| setup.field(&format!("$source.{name}"))))
    }

    /// None if the record has no `source` at all, as a tombstone.
    pub fn read(&self, cx: &Context) -> Option<Position> {
        let values = self.0.map(|field| cx.get(field));
        let [time, snapshot, lsn, file, pos, row, server, gtid, commit_lsn, change_lsn, serial, scn] =
            values.map(|value| str::from_utf8(value.bytes()).unwrap_or_default());
        let number = |text: &str| text.parse::<u64>().ok();
        let mut position = Position { time: time.parse().ok(), ..Position::default() };
        position.order = match (
            number(lsn).or(number(scn)),
            file.rsplit_once('.').and_then(|(name, index)| Some((name, number(index)?, number(pos)?))),
        ) {
            _ if snapshot.eq_ignore_ascii_case("incremental") => Order::new(),
            // A row is locked from its change to the commit, so its changes are in the log in the order of their commits.
            (Some(place), _) => [place].into(),
            (_, Some((name, index, pos))) => {
                (position.log, position.server, position.gtid) =
                    (xxh3_64(name.as_bytes()), number(server).unwrap_or(0), parse_gtid(gtid));
                [index, pos, number(row).unwrap_or(0)].into()
            }
            // SQL Server's are three numbers in hexadecimal.
            _ => [commit_lsn, change_lsn]
                .iter()
                .flat_map(|lsn| lsn.split(':'))
                .map_while(|part| u64::from_str_radix(part, 16).ok())
                .chain(number(serial))
                .collect(),
        };
        values.iter().any(|value| value.kind() != Kind::Missing).then_some(position)
    }
}

/// MySQL's `UUID:NUMBER` or `UUID:TAG:NUMBER`, or MariaDB's `DOMAIN-SERVER-NUMBER`.
fn parse_gtid(text: &str) -> Option<(u64, u64)> {
    let (origin, number) =
        text.rsplit_once(':').or_else(|| Some((text.split_once('-')?.0, text.rsplit_once('-')?.1)))?;
    Some((xxh3_64(origin.as_bytes()), number.parse().ok()?))
}
