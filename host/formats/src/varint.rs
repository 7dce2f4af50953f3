//! The integers of Avro and Protobuf: seven bits to a byte, lowest first, and zigzag for a sign.

pub type Result<T> = std::result::Result<T, &'static str>;

pub const CUT_SHORT: &str = "it is cut short";

#[inline(always)]
pub fn read(bytes: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(number);
        }
    }
    Err(if bytes.len() < 10 { CUT_SHORT } else { "an integer is too long" })
}

#[inline(always)]
pub fn read_signed(bytes: &mut &[u8]) -> Result<i64> {
    read(bytes).map(unzigzag)
}

#[inline(always)]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[inline(always)]
pub fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    bytes.split_off(..count as usize).ok_or(CUT_SHORT)
}

#[inline(always)]
pub fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    Ok(take(bytes, N as u64)?.try_into().expect("N bytes were taken"))
}

#[inline]
pub fn write(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn write_signed(number: i64, out: &mut Vec<u8>) {
    write((number << 1 ^ number >> 63) as u64, out);
}
