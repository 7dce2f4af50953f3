//! Parquet's hybrid of repeated and bit-packed runs.

use weir_wit::key::write_varint;

/// The most packed values whose header is one byte, as Java's writer keeps it.
const RUN: usize = 63 * 8;

/// The bits that values up to this one need.
pub fn width(most: u32) -> u32 {
    most.max(1).ilog2() + 1
}

pub fn encode(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let mut rest = values;
    while let Some(&first) = rest.first() {
        let (repeats, packed) = (rest.iter().take_while(|&&value| value == first).count(), rest.len().min(RUN));
        if repeats >= packed {
            write_varint(out, repeats << 1);
            out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8) as usize]);
        } else {
            pack(&rest[..packed], width, out);
        }
        rest = &rest[repeats.max(packed)..];
    }
}

/// In groups of eight, the last filled up with zeros.
fn pack(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let groups = values.len().div_ceil(8);
    out.push((groups << 1 | 1) as u8);
    let (end, mut word, mut bits) = (out.len() + groups * width as usize, 0_u64, 0);
    for &value in values {
        (word, bits) = (word | u64::from(value) << bits, bits + width);
        if bits >= 32 {
            out.extend_from_slice(&(word as u32).to_le_bytes());
            (word, bits) = (word >> 32, bits - 32);
        }
    }
    out.extend_from_slice(&(word as u32).to_le_bytes());
    out.resize(end, 0);
}
