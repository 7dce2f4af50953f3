//! The input. A record follows from the seed and its place, so the checker needs no copy of it.

use std::io::Write;

pub const PARTITIONS: usize = 3;
pub const ACCOUNTS: usize = 2000;
/// A record's event time is this plus its offset, in milliseconds. So the state does not depend on the rate.
pub const FIRST_TIME: u64 = 1_700_000_000_000;
/// Of the dedup, in milliseconds and so in offsets.
pub const TTL: u64 = 50_000;
/// How far back a repeated id can be, which for some is past the TTL.
pub const FARTHEST_REPEAT: u64 = 60_000;
/// The size of a window, in the same.
pub const WINDOW: u64 = 250;

/// All that the input follows from.
#[derive(Clone, Copy)]
pub struct Seed {
    pub number: u64,
    /// No id is repeated, and a partition has one account. So it has one key, which keeps its order across tasks.
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NotJson,
    /// It has no id and no amount.
    Incomplete,
}

impl Flaw {
    pub const ALL: [Self; 2] = [Self::NotJson, Self::Incomplete];

    /// Of its dead letter.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotJson => "decode",
            Self::Incomplete => "rejected",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Order {
    pub partition: usize,
    pub offset: u64,
    pub id: u64,
    pub account: usize,
    pub amount: i64,
    pub flaw: Option<Flaw>,
}

impl Order {
    /// One in twenty repeats an id, and one in a thousand has a flaw.
    pub fn at(seed: Seed, partition: usize, offset: u64) -> Self {
        let mut random =
            fastrand::Rng::with_seed(seed.number.rotate_right(16) ^ (offset * PARTITIONS as u64 + partition as u64));
        let back = match random.u8(..40) {
            0 => random.u64(1..100),
            1 => random.u64(1..FARTHEST_REPEAT),
            _ => 0,
        };
        let (account, amount) = (random.usize(..ACCOUNTS), random.i64(1..100));
        let flaw = Flaw::ALL.get(random.usize(..2000)).copied();
        let (back, account) = if seed.is_plain { (0, 0) } else { (back, account) };
        Self { partition, offset, id: offset.saturating_sub(back), account, amount, flaw }
    }

    pub fn write(&self, text: &mut Vec<u8>) {
        let Self { partition, offset, id, account, amount, flaw } = self;
        let time = FIRST_TIME + offset;
        _ = write!(text, r#"{{"p":{partition},"n":{offset},"ts":{time},"account":{account}"#);
        _ = match flaw {
            None => write!(text, r#","amount":{amount},"id":{id}}}"#),
            Some(Flaw::Incomplete) => write!(text, "}}"),
            Some(Flaw::NotJson) => write!(text, r#","id":"#),
        };
    }

    pub fn text(&self) -> String {
        let mut text = Vec::new();
        self.write(&mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}
