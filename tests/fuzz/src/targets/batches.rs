//! Cells and times come back from a batch, and fields from a key. Only the host writes these, so the input is their
//! contents.

use weir_wit::{
    Cell, Kind,
    batch::{Batch, BatchWriter, Times},
    key, short,
};

use crate::input::Input;

pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let [rows, columns, timed] = [9, 5, 2].map(|limit| usize::from(input.byte() % limit));
    let mut buffer = bytes.to_vec();
    let mut writer = BatchWriter::new(&mut buffer, rows, columns, timed == 1);
    let times: Vec<Times> = (0..rows * timed).map(|_| times(&mut input)).collect();
    times.iter().enumerate().for_each(|(row, &times)| writer.set_times(row, times));
    // In any order, some twice and some never.
    let mut cells = vec![Cell::MISSING; rows * columns];
    while !input.0.is_empty() && !cells.is_empty() {
        let place = usize::from(input.byte()) % cells.len();
        cells[place] = cell(&mut input);
        writer.set(place / rows, place % rows, cells[place]);
    }

    let batch = Batch::new(&buffer);
    assert_eq!(batch.rows(), rows);
    assert_eq!(Vec::from_iter((0..times.len()).map(|row| batch.times(row))), times);
    assert_eq!(Vec::from_iter((0..cells.len()).map(|place| batch.cell(place / rows, place % rows))), cells);
    cells.chunks(3).for_each(check_key);
    for [a, b] in cells.array_windows() {
        assert_eq!(short::equal(a.bytes, b.bytes), a.bytes == b.bytes);
    }
    // A stored key may be anything.
    assert!(key::fields(bytes, &[4; 3]).map(|field| field.bytes.len()).sum::<usize>() <= bytes.len());
}

fn check_key(fields: &[Cell]) {
    let mut written = Vec::new();
    let identity = key::write(&mut written, fields.iter().copied());
    let expected = fields.iter().map(|&field| if field.kind.is_null() { Cell::NULL } else { field });
    assert!(key::fields(&written[..identity], &written[identity..]).eq(expected));
}

fn times(input: &mut Input) -> Times {
    let [event, stream, watermark] = [(); 3].map(|()| i64::from_le_bytes([(); 8].map(|()| input.byte())));
    Times { event, stream, watermark }
}

fn cell<'a>(input: &mut Input<'a>) -> Cell<'a> {
    let kind = Kind::from_bits(input.byte().into());
    Cell::new(kind, if kind.is_null() { &[] } else { input.bytes(255) })
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![b"\x02\x02\x00\x00\x04\x02ab\x01\x04\x02ab\x02\x01\x03\x03\x011".into(), (1..=255).chain(0..=255).collect()]
}
