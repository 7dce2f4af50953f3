//! A shard's stored state: a chain of snapshots, each applied on top of those before.
//!
//! The chain is kept short without ever writing a large shard at once. In a round, each snapshot also
//! rewrites some slices of the state; when all have been rewritten, the links before the round are dropped.

use serde::{Deserialize, Serialize};

use crate::checkpoint::CheckpointId;

const SLICES: u32 = 1024;
/// In a round, a checkpoint rewrites twice what changed, and at least this.
const LEAST_REWRITE: u64 = 256 << 10;
/// A round starts at this many links, or when the chain is twice the size of the state.
const MOST_LINKS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// About the bytes of a full snapshot, by the plugin's word.
    pub size: u64,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The checkpoint whose state files hold the chunks.
    pub checkpoint: CheckpointId,
    pub state_version: u32,
    pub chunks: Vec<ChunkRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkRef {
    pub file: u32,
    pub offset: u64,
    pub len: u32,
    pub crc32: u32,
}

impl Link {
    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| u64::from(chunk.len)).sum()
    }
}

/// What to ask a plugin for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Full,
    Delta { first: u32, end: u32, of: u32 },
}

/// What a plugin says of the snapshot that it gave.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub full: bool,
    pub size: u64,
}

/// The chain of one plugin instance. Slices are the instance's own, so a round cannot outlive it.
#[derive(Default)]
pub struct LiveChain {
    chain: Chain,
    round: Option<Round>,
    /// The bytes of the last snapshot's changes.
    changed: u64,
}

#[derive(Clone, Copy)]
struct Round {
    first_link: usize,
    next_slice: u32,
}

impl LiveChain {
    pub fn new(chain: Chain) -> Self {
        Self { chain, round: None, changed: 0 }
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// Whether some of it is in another state version than the plugin's, and so is to be rewritten.
    pub fn is_migrating(&self, state_version: u32) -> bool {
        self.chain.links.iter().any(|link| link.state_version != state_version)
    }

    /// The least that brings the chain up to date.
    pub fn smallest_scope(&self) -> Scope {
        let next = self.round.map_or(0, |round| round.next_slice);
        if self.chain.links.is_empty() { Scope::Full } else { Scope::Delta { first: next, end: next, of: SLICES } }
    }

    pub fn next_scope(&self, state_version: u32) -> Scope {
        let Chain { size, links } = &self.chain;
        if links.is_empty() || *size <= LEAST_REWRITE {
            return Scope::Full;
        }
        let stored: u64 = links.iter().map(Link::bytes).sum();
        if self.round.is_none() && links.len() < MOST_LINKS && stored / 2 < *size && !self.is_migrating(state_version) {
            return self.smallest_scope();
        }
        let slices = (u64::from(SLICES) * LEAST_REWRITE.max(2 * self.changed)).div_ceil(*size).min(SLICES.into());
        let first = self.round.map_or(0, |round| round.next_slice);
        Scope::Delta { first, end: SLICES.min(first + slices as u32), of: SLICES }
    }

    /// Adds the snapshot that was taken for a scope which this chain has just given.
    pub fn append(&mut self, scope: Scope, link: Link, summary: Summary) {
        let (first, end) = match scope {
            Scope::Delta { first, end, .. } if !summary.full => (first, end),
            _ => {
                self.round = None;
                (0, SLICES)
            }
        };
        self.changed = link.bytes().saturating_sub(summary.size / u64::from(SLICES) * u64::from(end - first));
        self.chain.size = summary.size;
        let links = &mut self.chain.links;
        let first_link = self.round.map_or(links.len(), |round| round.first_link);
        links.extend((!link.chunks.is_empty()).then_some(link));
        self.round = (0 < end && end < SLICES).then_some(Round { first_link, next_slice: end });
        if end == SLICES {
            links.drain(..first_link);
        }
    }
}
