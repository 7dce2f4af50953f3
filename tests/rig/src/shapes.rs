//! Ways in which a topic of orders can differ from the usual one.

use std::time::Duration;

use crate::encoded::Encoding;

/// What `window` and `chain` add up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Of five minutes.
    Tumbling,
    /// Of an hour, every minute.
    Hopping,
    /// With a gap of a minute and a millisecond. Times are even, since peers differ on a record just one gap later.
    Session,
}

/// Of a topic of orders.
#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    pub partitions: i32,
    pub codec: &'static str,
    pub customers: u32,
    pub products: u32,
    /// Added to each trip to Redis.
    pub redis_delay: Duration,
    pub windows: Windows,
    pub encoding: Encoding,
    /// Members that nothing reads, each with its comma, from random bits.
    pub padding: fn(&mut fastrand::Rng) -> String,
    /// Only the customer, the amount and the time, so it suits only `filter` and `window`.
    pub is_bare: bool,
    /// Times are RFC 3339, not numbers.
    pub has_text_times: bool,
    /// A Kafka key and two headers.
    pub has_envelope: bool,
    /// A topic has this many times fewer records, to keep its bytes in bounds.
    pub fewer: u64,
}

impl Shape {
    pub const USUAL: Self = Self {
        name: "usual",
        partitions: 4,
        codec: "lz4",
        customers: 100_000,
        products: 10_000,
        redis_delay: Duration::ZERO,
        windows: Windows::Tumbling,
        encoding: Encoding::Json,
        padding: |_| String::new(),
        is_bare: false,
        has_text_times: false,
        has_envelope: false,
        fewer: 1,
    };

    pub const ALL: [Self; 20] = [
        Self::USUAL,
        Self { name: "50-bytes", is_bare: true, ..Self::USUAL },
        Self { name: "2-kb", padding: |random| note(random, 1800), fewer: 5, ..Self::USUAL },
        Self { name: "500-kb", padding: |random| note(random, 500_000), fewer: 1000, ..Self::USUAL },
        Self { name: "200-fields", padding: many_fields, fewer: 10, ..Self::USUAL },
        Self { name: "nested", padding: nested, fewer: 2, ..Self::USUAL },
        Self { name: "escapes", padding: escapes, fewer: 2, ..Self::USUAL },
        Self { name: "rfc-3339", has_text_times: true, ..Self::USUAL },
        Self { name: "headers", has_envelope: true, ..Self::USUAL },
        Self { name: "1-partition", partitions: 1, ..Self::USUAL },
        Self { name: "200-partitions", partitions: 200, ..Self::USUAL },
        Self { name: "hot-key", customers: 1, ..Self::USUAL },
        Self { name: "million-windows", customers: 4_000_000, ..Self::USUAL },
        Self { name: "hopping", windows: Windows::Hopping, customers: 1000, fewer: 4, ..Self::USUAL },
        Self { name: "sessions", windows: Windows::Session, ..Self::USUAL },
        Self { name: "far-table", products: 5_000_000, redis_delay: Duration::from_millis(2), ..Self::USUAL },
        Self { name: "zstd", codec: "zstd", ..Self::USUAL },
        Self { name: "snappy", codec: "snappy", ..Self::USUAL },
        Self { name: "gzip", codec: "gzip", ..Self::USUAL },
        Self { name: "uncompressed", codec: "none", ..Self::USUAL },
    ];
}

fn note(random: &mut fastrand::Rng, bytes: usize) -> String {
    const WORDS: [&str; 8] =
        ["leave at ", "the door ", "gift box ", "fragile, ", "call me, ", "no rush. ", "floor 3, ", "thanks!! "];
    format!(r#""note":"{}","#, (0..bytes / 9).map(|_| WORDS[random.usize(..8)]).collect::<String>())
}

fn many_fields(random: &mut fastrand::Rng) -> String {
    (0..191).map(|field| format!(r#""field_{field}":{},"#, random.u16(..1000))).collect()
}

fn nested(random: &mut fastrand::Rng) -> String {
    format!(r#""tree":{}{}{},"#, r#"{"a":["#.repeat(25), random.u16(..), "]}".repeat(25))
}

fn escapes(random: &mut fastrand::Rng) -> String {
    const PIECES: [&str; 6] = [r#"\"ja\" "#, r"C:\\tmp\n", r"caf\u00e9 ", "größe ", "東京都 ", r"\ud83d\ude00"];
    format!(r#""note":"{}","#, (0..20).map(|_| PIECES[random.usize(..6)]).collect::<String>())
}
