use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use weir_core::batch::MAX_RECORD_BYTES;
use weir_formats::json::without_bom;

/// The lines of a file that are not blank, without their endings.
pub struct Lines {
    name: String,
    reader: BufReader<Box<dyn Read>>,
    /// Of the last line given.
    pub number: i64,
}

impl Lines {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file: Box<dyn Read> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).context(name.clone())?) };
        let mut reader = BufReader::with_capacity(1 << 18, file);
        let start = reader.fill_buf().context(name.clone())?;
        ensure!(!matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "{name} is UTF-16: save it as UTF-8");
        let bom = start.len() - without_bom(start).len();
        reader.consume(bom);
        Ok(Self { name, reader, number: 0 })
    }

    /// Puts the next in `line`. False at the end.
    pub fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        loop {
            line.clear();
            self.number += 1;
            // One byte past the limit, after the ending, is enough for the line to be refused.
            let mut reader = (&mut self.reader).take(MAX_RECORD_BYTES as u64 + 3);
            if reader.read_until(b'\n', line).with_context(|| self.name.clone())? == 0 {
                return Ok(false);
            }
            line.pop_if(|last| *last == b'\n');
            line.pop_if(|last| *last == b'\r');
            ensure!(
                line.len() <= MAX_RECORD_BYTES,
                "{}: line {} is longer than the limit of 64 MiB",
                self.name,
                self.number
            );
            if !line.trim_ascii_start().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Such as `input.jsonl:3`, for the last line given.
    pub fn place(&self) -> String {
        format!("{}:{}", self.name, self.number)
    }
}
