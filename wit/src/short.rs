//! Copies and comparisons of the short strings that keys and fields are.
//!
//! For a length that is known only at run time the compiler calls `memcpy` or `memcmp`, and in Wasm that leaves the
//! guest. The call costs more than the work. Two overlapping pieces of a fixed size need none.

const LONGEST: usize = 32;

/// As `copy_from_slice`.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[tail..][..N].copy_from_slice(&from[tail..][..N]);
    }
    assert!(to.len() == from.len());
    match from.len() {
        0 => {}
        1 => ends::<1>(to, from),
        2..4 => ends::<2>(to, from),
        4..8 => ends::<4>(to, from),
        8..16 => ends::<8>(to, from),
        16..=LONGEST => ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// As `extend_from_slice`.
#[inline(always)]
pub fn append(to: &mut Vec<u8>, from: &[u8]) {
    if from.len() > LONGEST {
        return to.extend_from_slice(from);
    }
    let start = to.len();
    to.extend_from_slice(&[0; LONGEST]);
    to.truncate(start + from.len());
    copy(&mut to[start..], from);
}

/// As `==`.
#[inline(always)]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    macro_rules! ends {
        ($word:ty) => {{
            let words = |bytes: &[u8]| {
                Some((<$word>::from_ne_bytes(*bytes.first_chunk()?), <$word>::from_ne_bytes(*bytes.last_chunk()?)))
            };
            words(a) == words(b)
        }};
    }
    a.len() == b.len()
        && match a.len() {
            0..2 => ends!(u8),
            2..4 => ends!(u16),
            4..8 => ends!(u32),
            8..16 => ends!(u64),
            16..=LONGEST => ends!(u128),
            _ => a == b,
        }
}
