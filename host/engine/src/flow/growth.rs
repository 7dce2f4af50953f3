//! Bounds what plugins make the host hold and do for one batch.
//!
//! A short answer can cost much: an empty record has a row of cells, and a copy names a value of any size. So the cost is
//! added up as it arises, and beyond what usual batches come to it is taken from the plugins' budget of memory.

use bytesize::ByteSize;
use weir_core::batch::{Batch, DeadLetter, MAX_BATCH_BYTES, MAX_RECORD_BYTES, Record, Span};
use weir_wasm::Claim;

use crate::Plan;

/// A batch may grow by this much for nothing, and takes more from the budget in steps of the same.
pub const STEP: usize = 32 << 20;
const MAX_RECORDS: usize = 4 << 20;
/// Each edit of a field writes its whole record anew.
const MAX_REWRITTEN: ByteSize = ByteSize::gib(64);

/// About what the host notes of each, in bytes.
const RECORD: usize = size_of::<Record>() + 128;
const EDIT: usize = 40;
const NAME: usize = 512;
/// JSON spells a control character in six bytes, and a path is kept in several forms.
const BYTE_OF_PATH: usize = 10;

pub struct Growth {
    /// None if the pipeline has no plugin.
    claim: Option<Claim>,
    /// The size of the arena before any operator.
    start: usize,
    /// What the batch takes outside its arena, or will once it is encoded.
    besides: usize,
    /// How far `size` may go before more has to be claimed.
    allowed: usize,
    /// For each record, the bytes of the fields that have been set in it.
    set: Vec<u32>,
    rewritten: u64,
}

impl Growth {
    pub fn new(plan: &Plan, batch: &Batch) -> Self {
        let claim = plan.operators.first().map(|operator| operator.plugin.claim(&plan.pipeline.name));
        let start = batch.arena.0.len();
        Self { claim, start, besides: 0, allowed: start + STEP, set: Vec::new(), rewritten: 0 }
    }

    #[inline]
    pub fn size(&self, batch: &Batch) -> usize {
        batch.arena.0.len() + self.besides
    }

    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.besides += bytes;
    }

    pub fn remove(&mut self, bytes: usize) {
        self.besides -= bytes;
    }

    #[inline]
    pub fn add_record(&mut self, batch: &Batch) {
        self.add(RECORD + batch.width * size_of::<Span>());
    }

    #[inline]
    pub fn add_edit(&mut self) {
        self.add(EDIT);
    }

    pub fn add_path(&mut self, path: &[u8]) {
        let names = path.iter().filter(|&&byte| byte == b'.').count() + 1;
        self.add(names * NAME + path.len() * BYTE_OF_PATH);
    }

    pub fn add_dead_letter(&mut self, message: &str) {
        self.add(size_of::<DeadLetter>() + message.len());
    }

    /// For a field whose path and value have this many bytes.
    #[inline]
    pub fn add_field(&mut self, batch: &Batch, record: u32, bytes: usize) -> Result<(), String> {
        if self.set.len() <= record as usize {
            self.set.resize(batch.records.len(), 0);
        }
        let set = &mut self.set[record as usize];
        *set = (*set as usize + bytes).min(MAX_RECORD_BYTES) as u32;
        self.rewritten += u64::from(*set) + batch.records[record as usize].value.size() as u64;
        self.add(bytes);
        if self.rewritten > MAX_REWRITTEN.0 {
            return Err(format!(
                "it set so many fields in records so large that one batch takes over {MAX_REWRITTEN} of copying"
            ));
        }
        self.check(batch)
    }

    #[inline]
    pub fn check(&mut self, batch: &Batch) -> Result<(), String> {
        if self.size(batch) <= self.allowed { Ok(()) } else { self.claim_more(batch) }
    }

    #[cold]
    fn claim_more(&mut self, batch: &Batch) -> Result<(), String> {
        let grown = self.size(batch) - self.start;
        let Some(claim) = &mut self.claim else { return Ok(()) };
        if batch.arena.0.len() > MAX_BATCH_BYTES || batch.records.len() > MAX_RECORDS {
            return Err(format!("it made one batch grow past 2 GiB or {MAX_RECORDS} records"));
        }
        let claimed = grown / STEP * STEP;
        let explain = |spent| format!("it made one batch grow by {}, and {spent}", ByteSize(grown as u64));
        claim.resize(claimed as u64).map_err(explain)?;
        self.allowed = self.start + claimed + STEP;
        Ok(())
    }
}
