use proptest::{prelude::*, test_runner::RngSeed};
use weir_wit::{
    Cell, Kind,
    answer::{Answer, AnswerWriter, Change},
    batch::{Batch, BatchWriter, Times},
    duration, key, path, short,
};

fn cells() -> impl Strategy<Value = Vec<(Kind, Vec<u8>)>> {
    let kind = (2u32..7).prop_map(Kind::from_bits);
    let cell = prop_oneof![Just((Kind::Null, vec![])), (kind, prop::collection::vec(any::<u8>(), 0..200))];
    prop::collection::vec(cell, 1..12)
}

fn borrowed(cells: &[(Kind, Vec<u8>)]) -> Vec<Cell<'_>> {
    cells.iter().map(|(kind, bytes)| Cell::new(*kind, bytes)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_batch_reads_back_as_written(cells in cells(), event: i64) {
        let (cells, mut buffer) = (borrowed(&cells), Vec::new());
        let times = |row| Times { event, stream: row as i64, watermark: -1 };
        let mut writer = BatchWriter::new(&mut buffer, cells.len(), 2, true);
        for (row, &cell) in cells.iter().enumerate() {
            writer.set_times(row, times(row));
            writer.set(1, row, cell);
        }
        let batch = Batch::new(&buffer);
        for (row, &cell) in cells.iter().enumerate() {
            prop_assert_eq!((batch.times(row), batch.cell(0, row), batch.cell(1, row)), (times(row), Cell::MISSING, cell));
        }
    }

    #[test]
    fn an_answer_reads_back_and_any_damage_is_survived(cells in cells(), at: prop::sample::Index, byte: u8) {
        let cells = borrowed(&cells);
        let changes: Vec<_> = cells.iter().enumerate().map(|(row, &cell)| (row, match row % 6 {
            0 => Change::Set { path: b"a.b", value: cell },
            1 => Change::Copy { path: cell.bytes, column: 7 },
            2 => Change::Reject { reason: b"late", message: cell.bytes },
            3 => Change::Divert { output: 2 },
            4 => Change::Count { name: cell.bytes, amount: u64::MAX },
            _ => Change::Emit { time: -5, key: Cell::NULL, value: cell },
        })).collect();
        let mut writer = AnswerWriter::new(cells.len());
        changes.iter().for_each(|&(row, change)| writer.push(row, change));
        let mut bytes = writer.finish(9);
        prop_assert_eq!(Answer::new(&bytes, cells.len())?.collect::<Result<Vec<_>, _>>()?, changes);

        *at.get_mut(&mut bytes) = byte;
        for (row, _) in Answer::new(&bytes, cells.len()).into_iter().flatten().flatten() {
            prop_assert!(row < cells.len());
        }
    }

    #[test]
    fn a_key_reads_back_as_written(cells in cells()) {
        let (cells, mut bytes) = (borrowed(&cells), Vec::new());
        let identity = key::write(&mut bytes, cells.iter().copied());
        prop_assert_eq!(key::fields(&bytes[..identity], &bytes[identity..]).collect::<Vec<_>>(), cells);
    }

    #[test]
    fn a_displayed_duration_parses_to_itself(millis in 0i64..3_000_000_000_000) {
        prop_assert_eq!(duration::parse(&duration::display(millis)), Ok(millis));
    }
}

#[test]
fn keys_are_equal_by_text_and_null_is_no_text() {
    let identity = |cells: &[Cell]| {
        let mut bytes = Vec::new();
        let len = key::write(&mut bytes, cells.iter().copied());
        bytes[..len].to_vec()
    };
    assert_eq!(identity(&[Cell::new(Kind::Number, b"1")]), identity(&[Cell::text("1")]));
    assert_eq!(identity(&[Cell::NULL]), identity(&[Cell::MISSING]));
    assert_ne!(identity(&[Cell::NULL]), identity(&[Cell::text("")]));
    assert_ne!(identity(&[Cell::text("ab"), Cell::text("c")]), identity(&[Cell::text("a"), Cell::text("bc")]));
}

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, millis) in [("250ms", 250), ("1.5h", 5_400_000), ("1h 30m", 5_400_000), (" 2 Days", 172_800_000)] {
        assert_eq!(duration::parse(text), Ok(millis));
    }
    for text in ["", "10", "m", "-1s", "10M", "1 month", "0.1ms", "9999w", "1h,"] {
        assert!(duration::parse(text).is_err(), "{text}");
    }
}

#[test]
fn short_strings_are_copied_and_compared_at_every_length() {
    for len in 0..40 {
        let (bytes, mut appended): (Vec<u8>, _) = ((1..=len).collect(), vec![9]);
        short::append(&mut appended, &bytes);
        assert!(appended[1..] == bytes && short::equal(&appended[1..], &bytes) && !short::equal(&appended, &bytes));
        for at in 0..bytes.len() {
            let mut other = bytes.clone();
            other[at] = 0;
            assert!(!short::equal(&other, &bytes));
        }
    }
}

#[test]
fn a_backslash_puts_a_dot_in_a_name() {
    assert_eq!(path::split(r"a.b\.c").unwrap(), ["a", "b.c"]);
    assert!(["", "a..b", "a.", "a\\"].iter().all(|path| path::split(path).is_err()));
}
