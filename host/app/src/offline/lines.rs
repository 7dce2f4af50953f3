//! Splits a file into records: its lines, or the values of JSON that is laid out otherwise.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::de::IgnoredAny;
use weir_core::batch::MAX_RECORD_BYTES;
use weir_formats::json::{self, without_bom};

/// How much of a file's start decides its layout.
const START_BYTES: u64 = 64 << 10;

/// The records of a file, each as one line without its ending.
pub struct Lines {
    name: String,
    reader: BufReader<Box<dyn Read>>,
    layout: Layout,
    /// The byte that ends a line.
    ending: u8,
    /// The lines that have ended.
    ended: i64,
    /// Of the last record given: the line where it starts, or its place in the array.
    pub number: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Lines,
    /// Values one after another, of any number of lines.
    Values,
    /// One array, whose opening has been read.
    Items,
}

impl Lines {
    /// `-` is standard input. With `is_json`, it may also be an array of objects, or have objects of several lines.
    pub fn open(path: &Path, is_json: bool) -> Result<Self> {
        let name = path.display().to_string();
        let mut file: Box<dyn Read> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).context(name.clone())?) };
        let mut start = Vec::new();
        file.by_ref().take(START_BYTES).read_to_end(&mut start).context(name.clone())?;
        ensure!(!matches!(start[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "{name} is UTF-16: save it as UTF-8");

        let ending = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
        let text = without_bom(&start);
        let layout = if is_json { Layout::of(text.trim_ascii_start(), ending) } else { Layout::Lines };
        let rest = if layout == Layout::Items { &text.trim_ascii_start()[1..] } else { text }.to_vec();
        let reader = BufReader::with_capacity(1 << 18, Box::new(Cursor::new(rest).chain(file)) as _);
        Ok(Self { name, reader, layout, ending, ended: 0, number: 0 })
    }

    /// Puts the next in `record`. False at the end.
    pub fn read(&mut self, record: &mut Vec<u8>) -> Result<bool> {
        let is_read = if self.layout == Layout::Lines { self.read_line(record) } else { self.read_value(record) };
        ensure!(
            record.len() <= MAX_RECORD_BYTES,
            "{}: line {} is longer than the limit of 64 MiB",
            self.name,
            self.number
        );
        is_read.with_context(|| self.name.clone())
    }

    /// Such as `input.jsonl:3`, for the last record given.
    pub fn place(&self) -> String {
        format!("{}{}{}", self.name, if self.layout == Layout::Items { ", item " } else { ":" }, self.number)
    }

    fn read_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        loop {
            line.clear();
            self.number += 1;
            // One byte past the limit, after the ending, is enough for the line to be refused.
            if (&mut self.reader).take(MAX_RECORD_BYTES as u64 + 3).read_until(self.ending, line)? == 0 {
                return Ok(false);
            }
            line.pop_if(|last| *last == b'\n');
            line.pop_if(|last| *last == b'\r');
            if !line.trim_ascii_start().is_empty() || line.len() > MAX_RECORD_BYTES {
                return Ok(true);
            }
        }
    }

    /// It goes by brackets alone, so that a value which is not JSON is a dead letter and the next is still found.
    fn read_value(&mut self, value: &mut Vec<u8>) -> Result<bool> {
        value.clear();
        let first = self.skip(|byte| byte.is_ascii_whitespace() || byte == b',')?;
        match (first, self.layout) {
            (None, Layout::Items) => bail!("the array is not closed: the file may be cut short"),
            (None, _) => return Ok(false),
            (Some(b']'), Layout::Items) => {
                self.reader.consume(1);
                let is_last = self.skip(|byte| byte.is_ascii_whitespace())?.is_none();
                ensure!(is_last, "more follows the array. If each line is one record, pass --lines");
                self.layout = Layout::Values;
                return Ok(false);
            }
            (_, Layout::Items) => self.number += 1,
            _ => self.number = self.ended + 1,
        }
        let (mut bounds, mut is_complete) = (Bounds::default(), false);
        while !is_complete && value.len() <= MAX_RECORD_BYTES {
            let buffer = self.reader.fill_buf()?;
            let end = buffer.iter().position(|&byte| bounds.is_past(byte, self.ending));
            let taken = end.unwrap_or(buffer.len());
            is_complete = end.is_some() || buffer.is_empty();
            value.extend_from_slice(&buffer[..taken]);
            self.reader.consume(taken);
        }
        self.ended += value.iter().filter(|&&byte| byte == self.ending).count() as i64;
        if value.len() <= MAX_RECORD_BYTES && json::validate(value).is_ok() {
            *value = json::minify(value);
        }
        Ok(true)
    }

    /// Gives the first byte that is not skipped, and leaves it unread.
    fn skip(&mut self, is_skipped: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            match self.reader.fill_buf()?.first().copied() {
                Some(byte) if is_skipped(byte) => self.ended += i64::from(byte == self.ending),
                next => return Ok(next),
            }
            self.reader.consume(1);
        }
    }
}

impl Layout {
    fn of(start: &[u8], ending: u8) -> Self {
        let mut lines = start.split(|&byte| byte == ending).filter(|line| !line.trim_ascii().is_empty());
        let (first, second) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
        let goes_on = serde_json::from_slice::<IgnoredAny>(first).is_err_and(|error| error.is_eof());
        match (start, second) {
            ([b'[', rest @ ..], _)
                if goes_on && !second.is_empty() || matches!(rest.trim_ascii_start(), [b'{', ..] | [b']']) =>
            {
                Self::Items
            }
            // Not a first line that was cut short, and is followed by another record.
            ([b'{', ..], [b' ' | b'\t' | b'"' | b'}' | b',', ..]) if goes_on => Self::Values,
            _ => Self::Lines,
        }
    }
}

/// Finds where a value ends.
#[derive(Default)]
struct Bounds {
    has_begun: bool,
    is_closed: bool,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Bounds {
    /// Takes the next byte, and says whether the value ended before it. No string goes on past a line's end.
    fn is_past(&mut self, byte: u8, ending: u8) -> bool {
        let ends_scalar = self.depth == 0 && !self.in_string && (byte.is_ascii_whitespace() || b",]".contains(&byte));
        if std::mem::replace(&mut self.has_begun, true) && (self.is_closed || ends_scalar) {
            return true;
        }
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'\\' => self.is_escaped = self.in_string,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.in_string = byte != ending,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => (self.depth, self.is_closed) = (self.depth.saturating_sub(1), self.depth <= 1),
            _ => {}
        }
        false
    }
}
