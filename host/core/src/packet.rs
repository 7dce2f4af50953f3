//! What one task sends another at a cut: a batch's records for it, and a [`Notice`] that follows them.
//!
//! A record goes as it was read, since it may yet be a dead letter, with what operators have changed in it. Its columns
//! stay behind, so a packet does not depend on which fields a version reads. `docs/storage.md` has the layout.
//!
//! Workers compress and expand packets. Kafka's own compression would take the one thread that sends, and the broker's CPU too.

use std::{ops::Range, sync::Arc};

use lz4_flex::block;
use weir_wit::{
    Kind,
    batch::Times,
    change::Op,
    key::{read_varint, write_varint},
};

use crate::{
    batch::{Batch, Edit, MAX_RECORD_BYTES, Origin, Partition, Span},
    checkpoint::{Newer, Offset, check_format},
    time::Notice,
};

pub const PACKET_FORMAT: u32 = 2;
const HEADER_BYTES: usize = 33;
/// A packet is closed at this size.
const FULL_BYTES: usize = 1 << 20;

const HAS_ORIGIN: u8 = 1;
const IS_MADE: u8 = 2;
const CARRIES_STATE: u8 = 4;
const HAS_TIMES: u8 = 8;
const NEW_VALUE: u8 = 16;
const NEW_ENVELOPE: u8 = 32;
const NEW_OP: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub cut: u8,
    pub from: u16,
    /// How many that task has sent this one before.
    pub sequence: u64,
    pub records: u32,
    pub notice: Notice,
}

impl Header {
    /// None if it is too short.
    pub fn read(mut bytes: &[u8]) -> Option<Result<Self, Newer>> {
        let bytes = &mut bytes;
        if let Err(newer) = check_format(take::<1>(bytes)?[0].into(), PACKET_FORMAT) {
            return Some(Err(newer));
        }
        let (cut, from) = (take::<1>(bytes)?[0], u16::from_le_bytes(take(bytes)?));
        let (sequence, records) = (u64::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?));
        let notice = Notice { watermark: number(bytes)?, pace: number(bytes)?, is_idle: take::<1>(bytes)?[0] != 0 };
        Some(Ok(Self { cut, from, sequence, records, notice }))
    }

    fn bytes(self) -> Vec<u8> {
        let Self { cut, from, sequence, records, notice: Notice { watermark, pace, is_idle } } = self;
        let numbers = [&from.to_le_bytes()[..], &sequence.to_le_bytes(), &records.to_le_bytes()].concat();
        [&[PACKET_FORMAT as u8, cut][..], &numbers, &watermark.to_le_bytes(), &pace.to_le_bytes(), &[is_idle.into()]]
            .concat()
    }
}

/// How many bytes a packet's records take, and any LZ4 block that has them. Format 1 has them as they are.
fn body(packet: &[u8]) -> Option<(usize, Option<&[u8]>)> {
    let rest = &mut packet.get(HEADER_BYTES..)?;
    if packet[0] == 1 || rest.is_empty() {
        return Some((rest.len(), None));
    }
    let len = u32::from_le_bytes(take(rest)?) as usize;
    // LZ4 expands by no more than this.
    (len <= MAX_RECORD_BYTES.min(rest.len() * 255)).then_some((len, Some(rest)))
}

/// What its records will take in a batch.
pub fn expanded_size(packet: &[u8]) -> usize {
    body(packet).map_or(0, |(len, _)| len)
}

/// One that has no sequence number yet.
pub struct Packet {
    pub to: u32,
    pub cut: u8,
    pub notice: Notice,
    records: u32,
    bytes: Vec<u8>,
}

impl Packet {
    pub fn new(to: u32, cut: u8, notice: Notice) -> Self {
        Self { to, cut, notice, records: 0, bytes: vec![0; HEADER_BYTES] }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// From the records as they were written, after the header.
    fn compressed(self) -> Self {
        let records = &self.bytes[HEADER_BYTES..];
        let mut bytes = vec![0; HEADER_BYTES + 4 + block::get_maximum_output_size(records.len())];
        bytes[HEADER_BYTES..][..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
        let len = block::compress_into(records, &mut bytes[HEADER_BYTES + 4..]).expect("it has room for any");
        bytes.truncate(HEADER_BYTES + 4 + len);
        bytes.shrink_to_fit();
        Self { bytes, ..self }
    }

    pub fn seal(&mut self, from: u32, sequence: u64) -> &[u8] {
        let header = Header { cut: self.cut, from: from as u16, sequence, records: self.records, notice: self.notice };
        self.bytes[..HEADER_BYTES].copy_from_slice(&header.bytes());
        &self.bytes
    }
}

/// Things that a packet spells out at their first use, and then names by their number among those of their kind.
#[derive(Default)]
struct Names {
    /// By their index in the batch.
    numbers: Vec<Option<u32>>,
    count: u32,
}

impl Names {
    #[inline]
    fn write(&mut self, index: usize, out: &mut Vec<u8>, spell: impl FnOnce(&mut Vec<u8>)) {
        if let Some(&Some(number)) = self.numbers.get(index) {
            return write_varint(out, number as usize);
        }
        self.numbers.resize(self.numbers.len().max(index + 1), None);
        self.numbers[index] = Some(self.count);
        write_varint(out, self.count as usize);
        self.count += 1;
        spell(out);
    }
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    write_varint(out, text.len());
    out.extend_from_slice(text.as_bytes());
}

/// Makes the packets of one batch for one task.
pub struct Packer {
    open: Packet,
    /// Of partitions, makers and paths.
    names: [Names; 3],
    edits: Vec<Edit>,
}

impl Packer {
    /// `notice` must hold before the batch's first record. `room` is about how many bytes will come.
    pub fn new(to: u32, cut: u8, notice: Notice, room: usize) -> Self {
        let mut open = Packet::new(to, cut, notice);
        open.bytes.reserve(room.min(FULL_BYTES * 2));
        Self { open, names: Default::default(), edits: Vec::new() }
    }

    /// False if the record is too large. `ids` are the operators'. Packets that are full go to `done`.
    #[inline]
    pub fn add(&mut self, batch: &Batch, record: u32, ids: &[&str], done: &mut Vec<Packet>) -> bool {
        if self.open.size() >= FULL_BYTES {
            self.close(done);
        }
        let start = self.open.size();
        if self.write(batch, record, ids) {
            self.open.records += 1;
            return true;
        }
        // Names that it spelled out go with it, so no later record can be in this packet.
        self.open.bytes.truncate(start);
        self.close(done);
        start > HEADER_BYTES && self.add(batch, record, ids, done)
    }

    /// `notice` holds after the batch's last record.
    pub fn finish(mut self, notice: Notice, done: &mut Vec<Packet>) {
        self.open.notice = notice;
        self.close(done);
    }

    fn close(&mut self, done: &mut Vec<Packet>) {
        let next = Packet::new(self.open.to, self.open.cut, self.open.notice);
        done.extend(
            Some(std::mem::replace(&mut self.open, next)).filter(|full| full.records > 0).map(Packet::compressed),
        );
        self.names = Default::default();
    }

    #[inline]
    fn write(&mut self, batch: &Batch, index: u32, ids: &[&str]) -> bool {
        let (record, form, times) =
            (&batch.records[index as usize], batch.form(index), batch.times.get(index as usize));
        let (out, [partitions, makers, paths]) = (&mut self.open.bytes, &mut self.names);
        let cell = |out: &mut Vec<u8>, span: Span| {
            write_varint(out, span.kind().tag(span.size()) as usize);
            out.extend_from_slice(batch.arena.get(span).bytes);
        };
        let as_read = form.map(|form| form.row).filter(|&row| row != Span::MISSING).unwrap_or(record.original);
        let is_same =
            record.value.range() == as_read.range() && record.value.kind().is_null() == as_read.kind().is_null();
        let (earlier, op) =
            (batch.earlier_envelope(index), form.and_then(|form| form.op.filter(|_| form.op != form.read_op)));
        let flags = [
            (record.origin.is_some(), HAS_ORIGIN),
            (record.maker.is_some(), IS_MADE),
            (record.carries_state, CARRIES_STATE),
            (times.is_some(), HAS_TIMES),
            (!is_same, NEW_VALUE),
            (earlier.is_some(), NEW_ENVELOPE),
            (op.is_some(), NEW_OP),
        ];
        out.push(flags.into_iter().map(|(holds, flag)| u8::from(holds) * flag).sum());
        if let Some(Origin { partition, offset }) = record.origin {
            partitions.write(partition as usize, out, |out| {
                let Partition { topic_name, number, .. } = &batch.partitions[partition as usize];
                write_text(out, topic_name);
                write_varint(out, *number as usize);
            });
            out.extend_from_slice(&offset.0.to_le_bytes());
        }
        if let Some(maker) = record.maker.map(usize::from) {
            makers.write(maker, out, |out| write_text(out, ids[maker]));
        }
        out.extend_from_slice(&record.timestamp.to_le_bytes());
        if let Some(times) = times {
            out.extend_from_slice([times.event, times.stream, times.watermark].map(i64::to_le_bytes).as_flattened());
        }
        let (key, headers) = earlier.unwrap_or((record.key, record.headers));
        // The kind of a value that an operator made says whether it is JSON.
        let original = if is_same && record.maker.is_some() { record.value } else { record.original };
        [key, headers, original].into_iter().for_each(|part| cell(out, part));
        if !is_same {
            cell(out, record.value);
        }
        if let Some((key, _)) = earlier {
            cell(out, if record.key == key { Span::MISSING } else { record.key });
            cell(out, record.headers);
        }
        out.extend(op.map(|op| op.letter().as_bytes()[0]));

        let edit = |index: u32| batch.edits[index as usize];
        self.edits.clear();
        self.edits.extend(std::iter::successors(record.last_edit.map(edit), |later| later.previous.map(edit)));
        write_varint(out, self.edits.len());
        for &Edit { path, value, .. } in self.edits.iter().rev() {
            if out.len() > MAX_RECORD_BYTES {
                break;
            }
            paths.write(path as usize, out, |out| {
                write_varint(out, batch.paths[path as usize].len());
                batch.paths[path as usize].iter().for_each(|name| write_text(out, name));
            });
            cell(out, value);
        }
        out.len() <= MAX_RECORD_BYTES
    }
}

/// What operators had done to a record. It is applied once the record has been decoded again.
pub struct Changes {
    pub record: u32,
    pub carries_state: bool,
    pub value: Option<Span>,
    /// The key, and the headers.
    pub envelope: Option<(Span, Span)>,
    pub op: Option<Op>,
    /// Among the batch's.
    pub edits: Range<u32>,
}

/// Reads packets into a batch.
pub struct Unpacker<'a> {
    /// The index in the pipeline's topics of one with this name.
    pub topic_of: &'a (dyn Fn(&str) -> Option<usize> + Sync),
    pub ids: &'a [&'a str],
    pub partitions: Vec<Partition>,
    pub changes: Vec<Changes>,
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[inline]
fn number(bytes: &mut &[u8]) -> Option<i64> {
    take(bytes).map(i64::from_le_bytes)
}

fn read_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(read_varint(bytes).and_then(|len| bytes.split_off(..len))?).ok()
}

/// See [`Names`]. `spell` reads a new one, and gives its index in the batch.
#[inline]
fn read_name(bytes: &mut &[u8], known: &mut Vec<u32>, spell: impl FnOnce(&mut &[u8]) -> Option<usize>) -> Option<u32> {
    let number = read_varint(bytes)?;
    if number == known.len() {
        known.push(spell(bytes)? as u32);
    }
    known.get(number).copied()
}

impl Unpacker<'_> {
    /// Adds a packet's records to the batch, as they were read or made. None if it is damaged.
    pub fn read(&mut self, batch: &mut Batch, packet: &[u8]) -> Option<()> {
        let (mut arena, (len, compressed)) = (std::mem::take(&mut batch.arena), body(packet)?);
        let start = arena.0.len();
        match compressed {
            Some(compressed) => {
                arena.0.resize(start + len, 0);
                block::decompress_into(compressed, &mut arena.0[start..]).ok().filter(|&filled| filled == len)?;
            }
            None => arena.0.extend_from_slice(&packet[HEADER_BYTES..]),
        }
        let (mut bytes, mut names) = (&arena.0[start..], Default::default());
        while !bytes.is_empty() {
            self.read_record(batch, &mut bytes, start + len, &mut names)?;
        }
        batch.arena = arena;
        Some(())
    }

    /// `bytes` end at `end` in the arena.
    #[inline]
    fn read_record(
        &mut self,
        batch: &mut Batch,
        bytes: &mut &[u8],
        end: usize,
        names: &mut [Vec<u32>; 3],
    ) -> Option<()> {
        let ([flags], [partitions, makers, paths]) = (take(bytes)?, names);
        let (has, index) = (|flag: u8| flags & flag != 0, batch.records.len() as u32);
        let cell = |bytes: &mut &[u8]| {
            let (tag, start) = (read_varint(bytes)?, end - bytes.len());
            let len = bytes.split_off(..tag >> 4)?.len();
            Some(match Kind::from_bits(tag as u32) {
                Kind::Missing => Span::MISSING,
                Kind::Null => Span::NULL,
                kind => Span::new(kind, start, len),
            })
        };
        let mut origin = None;
        if has(HAS_ORIGIN) {
            let partition = read_name(bytes, partitions, |bytes| self.read_partition(bytes))?;
            origin = Some(Origin { partition, offset: Offset(number(bytes)?) });
        }
        // An operator that has been removed since is taken for the first.
        let position = |id: &str| self.ids.iter().position(|own| *own == id).unwrap_or(0);
        let maker = match has(IS_MADE) {
            true => Some(read_name(bytes, makers, |bytes| read_text(bytes).map(position))? as u16),
            false => None,
        };
        let timestamp = number(bytes)?;
        batch.times.push(match has(HAS_TIMES) {
            true => Times { event: number(bytes)?, stream: number(bytes)?, watermark: number(bytes)? },
            false => Times { event: timestamp, stream: timestamp, watermark: i64::MIN },
        });
        let (key, headers, original) = (cell(bytes)?, cell(bytes)?, cell(bytes)?);
        batch.push_read(Origin { partition: 0, offset: Offset(0) }, timestamp, key, original, headers);
        let record = &mut batch.records[index as usize];
        (record.origin, record.maker) = (origin, maker);

        let value = if has(NEW_VALUE) { Some(cell(bytes)?) } else { None };
        let envelope = if has(NEW_ENVELOPE) { Some((cell(bytes)?, cell(bytes)?)) } else { None };
        let envelope = envelope.map(|(new, headers)| (if new == Span::MISSING { key } else { new }, headers));
        let op = if has(NEW_OP) { Some(Op::parse(&take::<1>(bytes)?)?) } else { None };
        let first = batch.edits.len() as u32;
        for count in 0..read_varint(bytes)? as u32 {
            let path = read_name(bytes, paths, |bytes| {
                let names = (0..read_varint(bytes)?).map(|_| read_text(bytes).map(str::to_owned));
                batch.paths.push(names.collect::<Option<_>>()?);
                Some(batch.paths.len() - 1)
            })?;
            batch.edits.push(Edit {
                path,
                value: cell(bytes)?,
                previous: count.checked_sub(1).map(|last| first + last),
            });
        }
        let edits = first..batch.edits.len() as u32;
        if has(CARRIES_STATE | NEW_VALUE | NEW_ENVELOPE | NEW_OP) || !edits.is_empty() {
            self.changes.push(Changes { record: index, carries_state: has(CARRIES_STATE), value, envelope, op, edits });
        }
        Some(())
    }

    fn read_partition(&mut self, bytes: &mut &[u8]) -> Option<usize> {
        let (name, number) = (read_text(bytes)?, read_varint(bytes)? as i32);
        let known = self.partitions.iter().position(|own| own.number == number && *own.topic_name == *name);
        if known.is_none() {
            self.partitions.push(Partition { topic: (self.topic_of)(name)?, topic_name: Arc::from(name), number });
        }
        Some(known.unwrap_or(self.partitions.len() - 1))
    }
}
