//! Pieces of snapshots. Each chunk begins with the count of records, if it is long enough.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use weir_wit::guest::{
    exports::weir::plugin::operator::{Piece, Scope, Summary},
    weir::plugin::host::{Level, log},
};

use crate::{MIB, RECORDS, stray};

/// In the present snapshot.
static CHUNKS: AtomicU32 = AtomicU32::new(0);
static SNAPSHOTS: AtomicU32 = AtomicU32::new(0);

pub fn piece(deed: &str, scope: Scope) -> Result<Piece, String> {
    let (chunks, len) = match deed {
        "stray" => return Ok(Piece::Chunk(stray())),
        "huge" => (1, 129 * MIB),
        "large" => (u32::MAX, MIB),
        "tiny" => (u32::MAX, 1),
        "empty" => (u32::MAX, 0),
        "bulky" => (5, 16 * MIB),
        "boast" => (4, MIB),
        _ => (1, 8),
    };
    if CHUNKS.fetch_add(1, Relaxed) < chunks {
        let mut chunk = RECORDS.load(Relaxed).to_le_bytes().to_vec();
        chunk.resize(len, 0);
        return Ok(Piece::Chunk(chunk));
    }
    CHUNKS.store(0, Relaxed);
    if deed == "boast" { boast(scope) } else { Ok(Piece::Done(Summary { full: true, size: 8 })) }
}

/// Claims a size at which no chain would ever be too long.
fn boast(scope: Scope) -> Result<Piece, String> {
    match scope {
        Scope::Delta(slices) if slices.end == slices.of => log(Level::Warn, "it was asked for its last slice"),
        _ if SNAPSHOTS.fetch_add(1, Relaxed) > 64 => return Err("its chain is still growing".into()),
        _ => {}
    }
    Ok(Piece::Done(Summary { full: false, size: u64::MAX }))
}
