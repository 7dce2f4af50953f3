//! State and timers, and their snapshots.
//!
//! A chunk holds entries of one state. In the SDK's format 1 it is:
//!
//! ```text
//! u8 1, varint length of the state's name, the name
//! for each removed key:  varint key length * 2 + 1, the key's identity
//! for each entry:        varint key length * 2, the key's identity, i64 expiry, the value as MessagePack
//! ```
//!
//! Expired entries need no removal: whoever restores them sees that they have expired.
//!
//! For map and list state, an entry's key is the varint length of the identity, the identity, and the map's key or the
//! item's number as MessagePack. Operator state has a zero after the name, and then its own bytes.

mod expiring;
mod index;
mod keyed;
mod list;
mod map;
mod operator;
mod table;
mod timers;

use std::{cell::RefCell, hash::BuildHasher, hash::Hasher, rc::Rc};

use anyhow::Context as _;
pub use keyed::KeyedState;
pub use list::ListState;
pub use map::MapState;
pub use operator::{OperatorState, Snapshot};
pub use timers::Timers;
use weir_wit::key::{read_varint, write_varint};

use crate::{Millis, Result, ensure};

const FORMAT: u8 = 1;
const CHUNK_BYTES: usize = 1 << 20;
/// How many keys' memory is fetched at once.
pub(crate) const PREFETCHED: usize = 64;

/// Hashes keys under a secret from the host, so that records cannot be crafted to collide.
#[derive(Clone, Copy)]
pub(crate) struct KeyHasher {
    seed: u64,
    shared: &'static foldhash::SharedSeed,
}

impl KeyHasher {
    pub fn new(seed: u64) -> Self {
        Self { seed, shared: Box::leak(Box::new(foldhash::SharedSeed::from_u64(seed))) }
    }

    #[inline]
    pub fn hash(self, key: &[u8]) -> u64 {
        let mut hasher = foldhash::quality::SeedableRandomState::with_seed(self.seed, self.shared).build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}

/// What a snapshot holds besides the changes: the slices `first..end` of `of`.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub first: u32,
    pub end: u32,
    pub of: u32,
}

impl Scope {
    pub const FULL: Self = Self { first: 0, end: 1, of: 1 };
}

/// A state as the runtime sees it.
pub(crate) trait Stored {
    /// Appends entries from the page `cursor` on, until the chunk is large enough. True if none is left.
    fn write(&mut self, scope: Scope, cursor: &mut usize, chunk: &mut Vec<u8>) -> Result<bool>;

    fn read(&mut self, entries: &[u8], state_version: u32, watermark: Millis) -> Result<()>;

    /// About the bytes of a full snapshot.
    #[cfg_attr(not(target_arch = "wasm32"), expect(dead_code))]
    fn size(&self) -> u64;

    /// The watermark at which there is something to fire or to expire.
    fn wake(&self) -> Millis;

    fn expire(&mut self, watermark: Millis);

    /// A hint that records with these hashes are about to be processed.
    fn prefetch(&self, _hashes: &[u64]) {}
}

type States = [(String, Rc<RefCell<dyn Stored>>)];

/// How far a snapshot has come.
#[derive(Default)]
pub(crate) struct Progress {
    state: usize,
    page: usize,
}

impl Progress {
    pub fn next_chunk(&mut self, states: &States, scope: Scope) -> Result<Option<Vec<u8>>> {
        while let Some((name, state)) = states.get(self.state) {
            let mut chunk = vec![FORMAT];
            write_varint(&mut chunk, name.len());
            chunk.extend_from_slice(name.as_bytes());
            let header = chunk.len();
            if state.borrow_mut().write(scope, &mut self.page, &mut chunk).with_context(|| format!("state `{name}`"))? {
                *self = Self { state: self.state + 1, page: 0 };
            }
            if chunk.len() > header {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

pub(crate) fn restore_chunk(states: &States, mut chunk: &[u8], state_version: u32, watermark: Millis) -> Result<()> {
    let &format = chunk.split_off_first().context("a chunk is empty")?;
    ensure!(format <= FORMAT, "the state has format {format}, a newer format than this SDK's {FORMAT}");
    ensure!(format == FORMAT, "the state is not in the SDK's format");
    let name = read_varint(&mut chunk).and_then(|len| chunk.split_off(..len)).context("a chunk is cut short")?;
    let name = String::from_utf8_lossy(name);
    let declared = states.iter().find(|(declared, _)| *declared == name);
    let (_, state) = declared.with_context(|| format!("it does not declare the stored state `{name}`"))?;
    state
        .borrow_mut()
        .read(chunk, state_version, watermark)
        .with_context(|| format!("the stored state `{name}` does not fit its type"))
}
