//! Answers to `process` and `advance`.

use std::sync::atomic::Ordering::Relaxed;

use weir_wit::{
    Cell, END_OF_TIME, Kind, Millis,
    answer::{AnswerWriter, Change, LAST_MADE},
};

use crate::{MIB, RECORDS, stray};

/// The offset of the first verdict.
const VERDICTS: usize = 12;

pub fn make(deed: &str, rows: usize) -> Vec<u8> {
    let mut answer = AnswerWriter::new(rows + usize::from(deed == "rows"));
    for row in 0..rows {
        let count = (RECORDS.fetch_add(1, Relaxed) + 1).to_string();
        answer.keep(row);
        if deed.is_empty() {
            answer.push(row, set("$value", Cell::new(Kind::Number, count.as_bytes())));
        }
    }
    add_changes(deed, &mut answer);
    let is_due = deed.starts_with("pending") || rows > 0;
    let mut answer = answer.finish(if is_due { Millis::MIN } else { END_OF_TIME });
    match deed {
        "stray" => return stray(),
        "huge" => return vec![0; 129 * MIB],
        "short" => answer.truncate(5),
        "verdict" => answer[VERDICTS] = 2,
        "type" => answer.extend([77, 0, 0, 0, 0]),
        "cell" => answer.extend([4, 0, 0, 0, 0].iter().chain(&[0; 8]).chain(&[0xff; 4])),
        _ => {}
    }
    answer
}

fn add_changes(deed: &str, answer: &mut AnswerWriter) {
    let emit = Change::Emit { time: 0, key: Cell::NULL, value: Cell::new(Kind::Json, b"{}") };
    let mut repeat = |times, change: Change| (0..times).for_each(|_| answer.push(0, change));
    match deed {
        "column" => repeat(1, Change::Copy { path: b"a", column: u32::MAX }),
        "output" => repeat(1, Change::Divert { output: u32::MAX }),
        "dots" => repeat(1, set(&".".repeat(50 * MIB), Cell::NULL)),
        "pending-output" => repeat(1, emit),
        "emits" => repeat(2 * MIB, emit),
        "copies" => repeat(100_000, Change::Copy { path: b"a", column: 0 }),
        "headers" => repeat(100_000, Change::Copy { path: b"$header.a", column: 0 }),
        "rewrites" => repeat(MIB, set("a", Cell::NULL)),
        "reject" => repeat(1, Change::Reject { reason: b"no", message: &b"sorry".repeat(10 * MIB) }),
        "row" => answer.push(1 << 30, set("a", Cell::NULL)),
        "paths" => (0..60_000).for_each(|n| answer.push(0, set(&format!("{}{n}", "a.".repeat(63)), Cell::NULL))),
        "escapes" => {
            let text = "\u{1}".repeat(MIB);
            for _ in 0..60 {
                answer.push(0, emit);
                answer.push(LAST_MADE, set("a", Cell::text(&text)));
            }
        }
        _ => {}
    }
}

fn set<'a>(path: &'a str, value: Cell<'a>) -> Change<'a> {
    Change::Set { path: path.as_bytes(), value }
}
