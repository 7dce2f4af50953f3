//! A plugin's answer is refused, or is written again as the same changes in as many bytes.

use weir_wit::{
    Cell, Kind,
    answer::{Answer, AnswerWriter, Change, LAST_MADE},
};

use crate::input::Input;

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let (rows, bytes) = (input.byte().into(), input.0);
    let Ok(answer) = Answer::new(bytes, rows) else { return };
    let (wake, verdicts, mut writer) = (answer.wake, answer.verdicts, AnswerWriter::new(rows));
    let read: Vec<_> = answer.collect();
    assert!(read.iter().rev().skip(1).all(Result::is_ok), "it went on after an error");

    (0..rows).filter(|&row| verdicts[row] == 1).for_each(|row| writer.keep(row));
    for &(row, change) in read.iter().flatten() {
        assert!(row < rows.max(1) || row == LAST_MADE);
        writer.push(row, change);
    }
    let written = writer.finish(wake);
    assert_eq!(written.len() == bytes.len(), read.iter().all(Result::is_ok));
    let again = Answer::new(&written, rows).unwrap();
    assert_eq!((again.wake, again.verdicts), (wake, verdicts));
    assert!(again.map(Result::unwrap).eq(read.into_iter().flatten()));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut writer = AnswerWriter::new(2);
    writer.keep(1);
    writer.push(0, Change::Reject { reason: b"late", message: b"by a minute" });
    writer.push(1, Change::Set { path: b"a.b", value: Cell::new(Kind::Number, b"1.50") });
    writer.push(1, Change::Copy { path: b"c", column: 2 });
    writer.push(1, Change::Emit { time: 7, key: Cell::NULL, value: Cell::new(Kind::Json, b"{}") });
    writer.push(LAST_MADE, Change::Divert { output: 0 });
    writer.push(0, Change::Count { name: b"seen", amount: 2 });
    vec![[vec![2], writer.finish(9)].concat(), [vec![0], AnswerWriter::new(0).finish(0)].concat()]
}
