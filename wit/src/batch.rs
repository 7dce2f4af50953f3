//! The argument of `process`: rows as packed columns. `docs/contract.md` has the layout.

use crate::{Cell, Kind, Millis, short};

const HEADER: usize = 16;
const TIMES: usize = 24;
const CELL: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// The time that the record states.
    pub event: Millis,
    /// The clock that state expires by: the higher of the capped event time and `watermark`.
    pub stream: Millis,
    /// The watermark that the record carries. A window that ends at or before it is closed to this record.
    pub watermark: Millis,
}

/// Where the parts of a batch start.
#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    cells: usize,
}

impl Shape {
    fn new(rows: usize, timed: bool) -> Self {
        Self { rows, cells: HEADER + if timed { rows * TIMES } else { 0 } }
    }

    #[inline]
    fn cell(self, column: usize, row: usize) -> usize {
        self.cells + (column * self.rows + row) * CELL
    }
}

pub struct BatchWriter<'a> {
    buffer: &'a mut Vec<u8>,
    shape: Shape,
}

impl<'a> BatchWriter<'a> {
    /// Replaces the buffer's contents with a batch whose cells are all missing.
    pub fn new(buffer: &'a mut Vec<u8>, rows: usize, columns: usize, timed: bool) -> Self {
        let shape = Shape::new(rows, timed);
        buffer.clear();
        buffer.reserve(shape.cell(columns, 0) * 3);
        buffer.extend([rows as u32, columns as u32, timed.into(), 0].into_iter().flat_map(u32::to_le_bytes));
        buffer.resize(shape.cell(columns, 0), 0);
        Self { buffer, shape }
    }

    #[inline]
    pub fn set_times(&mut self, row: usize, times: Times) {
        let words = [times.event, times.stream, times.watermark].map(i64::to_le_bytes);
        self.buffer[HEADER + row * TIMES..][..TIMES].copy_from_slice(words.as_flattened());
    }

    #[inline(always)]
    pub fn set(&mut self, column: usize, row: usize, cell: Cell) {
        let words = [self.buffer.len() as u32, cell.kind.tag(cell.bytes.len())].map(u32::to_le_bytes);
        self.buffer[self.shape.cell(column, row)..][..CELL].copy_from_slice(words.as_flattened());
        short::append(self.buffer, cell.bytes);
    }
}

/// Reads a batch. Only the host makes them, so a malformed one is a panic.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    buffer: &'a [u8],
    shape: Shape,
}

impl<'a> Batch<'a> {
    pub fn new(buffer: &'a [u8]) -> Self {
        let word = |at| u32::from_le_bytes(read(buffer, at));
        Self { buffer, shape: Shape::new(word(0) as usize, word(8) != 0) }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// For timed batches only.
    #[inline]
    pub fn times(&self, row: usize) -> Times {
        let times: [u8; TIMES] = read(self.buffer, HEADER + row * TIMES);
        let word = |at| i64::from_le_bytes(read(&times, at));
        Times { event: word(0), stream: word(8), watermark: word(16) }
    }

    #[inline]
    pub fn cell(&self, column: usize, row: usize) -> Cell<'a> {
        let words = u64::from_le_bytes(read(self.buffer, self.shape.cell(column, row)));
        let (start, tag) = (words as u32, (words >> 32) as u32);
        Cell::new(Kind::from_bits(tag), &self.buffer[start as usize..][..(tag >> 4) as usize])
    }
}

#[inline]
fn read<const N: usize>(buffer: &[u8], at: usize) -> [u8; N] {
    *buffer[at..].first_chunk().expect("the batch is cut short")
}
