//! The result of `process` and `advance`: a verdict for each row, then the differences. `docs/contract.md` has the
//! layout.

use crate::{Cell, Kind, Millis, short};

/// Ends the message of a rejection whose record has had some effect all the same, and so must not be replayed.
pub const COUNTED_IN_PART: &str = "; it has counted in part";

/// As the row of a `Set` or a `Divert`: the record of the answer's latest `Emit`.
pub const LAST_MADE: usize = u32::MAX as usize;

const HEADER: usize = 12;
const SET: u8 = 1;
const COPY: u8 = 2;
const REJECT: u8 = 3;
const EMIT: u8 = 4;
const DIVERT: u8 = 5;
const COUNT: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Set { path: &'a [u8], value: Cell<'a> },
    Copy { path: &'a [u8], column: u32 },
    Reject { reason: &'a [u8], message: &'a [u8] },
    Emit { time: Millis, key: Cell<'a>, value: Cell<'a> },
    Divert { output: u32 },
    Count { name: &'a [u8], amount: u64 },
}

pub struct AnswerWriter {
    buffer: Vec<u8>,
}

impl AnswerWriter {
    /// An answer that drops every row.
    pub fn new(rows: usize) -> Self {
        // With room for a change to each row, since growing is slow in a guest.
        let mut buffer = Vec::with_capacity(HEADER + rows * 32);
        buffer.resize(HEADER + rows, 0);
        buffer[8..HEADER].copy_from_slice(&(rows as u32).to_le_bytes());
        Self { buffer }
    }

    #[inline]
    pub fn keep(&mut self, row: usize) {
        self.buffer[HEADER + row] = 1;
    }

    #[inline(always)]
    pub fn push(&mut self, row: usize, change: Change) {
        match change {
            Change::Set { path, value } => self.start(SET, row).text(path).cell(value),
            Change::Copy { path, column } => self.start(COPY, row).text(path).word(column.to_le_bytes()),
            Change::Reject { reason, message } => self.start(REJECT, row).text(reason).text(message),
            Change::Emit { time, key, value } => self.start(EMIT, row).word(time.to_le_bytes()).cell(key).cell(value),
            Change::Divert { output } => self.start(DIVERT, row).word(output.to_le_bytes()),
            Change::Count { name, amount } => self.start(COUNT, row).text(name).word(amount.to_le_bytes()),
        };
    }

    /// The bytes so far.
    #[inline]
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Takes back the changes pushed since the answer had this size.
    pub fn truncate(&mut self, size: usize) {
        self.buffer.truncate(size);
    }

    pub fn finish(mut self, wake: Millis) -> Vec<u8> {
        self.buffer[..8].copy_from_slice(&wake.to_le_bytes());
        self.buffer
    }

    #[inline]
    fn start(&mut self, change: u8, row: usize) -> &mut Self {
        self.word([change]).word((row as u32).to_le_bytes())
    }

    #[inline]
    fn word<const N: usize>(&mut self, word: [u8; N]) -> &mut Self {
        self.buffer.extend_from_slice(&word);
        self
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> &mut Self {
        self.cell(Cell::new(Kind::Text, text))
    }

    #[inline(always)]
    fn cell(&mut self, cell: Cell) -> &mut Self {
        short::append(&mut self.word(cell.kind.tag(cell.bytes.len()).to_le_bytes()).buffer, cell.bytes);
        self
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its answer is malformed: {0}")]
pub struct Malformed(pub &'static str);

/// Reads an answer, trusting nothing in it. Iterating gives each change with its row.
pub struct Answer<'a> {
    pub wake: Millis,
    pub verdicts: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Answer<'a> {
    /// Reads the answer to a batch of this many rows.
    pub fn new(buffer: &'a [u8], rows: usize) -> Result<Self, Malformed> {
        let mut answer = Self { wake: 0, verdicts: &[], rest: buffer };
        answer.wake = i64::from_le_bytes(answer.word()?);
        if u32::from_le_bytes(answer.word()?) as usize != rows {
            return Err(Malformed("it has another number of rows than the batch"));
        }
        answer.verdicts = answer.bytes(rows)?;
        if answer.verdicts.iter().fold(0, |bits, verdict| bits | verdict) > 1 {
            return Err(Malformed("a verdict is neither 0 nor 1"));
        }
        Ok(answer)
    }

    #[inline]
    fn change(&mut self) -> Result<(usize, Change<'a>), Malformed> {
        let [change] = self.word()?;
        let row = u32::from_le_bytes(self.word()?) as usize;
        if row >= self.verdicts.len() && !matches!((change, row), (EMIT | COUNT, 0) | (SET | DIVERT, LAST_MADE)) {
            return Err(Malformed("a change names a row that the batch does not have"));
        }
        let change = match change {
            SET => Change::Set { path: self.cell()?.bytes, value: self.cell()? },
            COPY => Change::Copy { path: self.cell()?.bytes, column: u32::from_le_bytes(self.word()?) },
            REJECT => Change::Reject { reason: self.cell()?.bytes, message: self.cell()?.bytes },
            EMIT => Change::Emit { time: i64::from_le_bytes(self.word()?), key: self.cell()?, value: self.cell()? },
            DIVERT => Change::Divert { output: u32::from_le_bytes(self.word()?) },
            COUNT => Change::Count { name: self.cell()?.bytes, amount: u64::from_le_bytes(self.word()?) },
            _ => return Err(Malformed("a change is of an unknown type")),
        };
        Ok((row, change))
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..len).ok_or(Malformed("it is cut short"))
    }

    #[inline]
    fn word<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        Ok(self.bytes(N)?.try_into().expect("N bytes were taken"))
    }

    #[inline]
    fn cell(&mut self) -> Result<Cell<'a>, Malformed> {
        let tag = u32::from_le_bytes(self.word()?);
        Ok(Cell::new(Kind::from_bits(tag), self.bytes((tag >> 4) as usize)?))
    }
}

impl<'a> Iterator for Answer<'a> {
    type Item = Result<(usize, Change<'a>), Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.change().inspect_err(|_| self.rest = &[]))
    }
}
