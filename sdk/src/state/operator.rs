use std::{
    cell::{Ref, RefCell, RefMut},
    rc::Rc,
};

use anyhow::Context as _;

use super::{Scope, Stored};
use crate::{END_OF_TIME, Millis, Result};

/// Starts a chunk's bytes, so that a snapshot of no bytes is still written.
const WHOLE: u8 = 0;

/// A value that turns itself into bytes and back, for [`OperatorState`].
pub trait Snapshot {
    /// All of the value, in at most 128 MiB. An error fails the pipeline.
    fn snapshot(&self) -> Result<Vec<u8>>;

    /// Replaces all of the value. It may be called several times, with ever later snapshots. `state_version` is the
    /// [`STATE_VERSION`](crate::Operator::STATE_VERSION) that wrote the bytes.
    fn restore(&mut self, bytes: &[u8], state_version: u32) -> Result<()>;
}

/// One value for each shard, whatever the key, kept across restarts. A checkpoint writes all of it if it has changed.
///
/// Before the pipeline's first `key` a shard is a source partition. From there on it is a share of the keys.
pub struct OperatorState<T>(Rc<RefCell<Tracked<T>>>);

struct Tracked<T> {
    value: T,
    is_changed: bool,
    /// The bytes last written or read.
    size: u64,
}

impl<T: Snapshot + 'static> OperatorState<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Rc::new(RefCell::new(Tracked { value, is_changed: false, size: 0 })))
    }

    pub(crate) fn stored(&self) -> Rc<RefCell<dyn Stored>> {
        self.0.clone()
    }

    /// The value, to read.
    pub fn get(&self) -> Ref<'_, T> {
        Ref::map(self.0.borrow(), |state| &state.value)
    }

    /// The value, to change.
    pub fn get_mut(&mut self) -> RefMut<'_, T> {
        RefMut::map(self.0.borrow_mut(), |state| {
            state.is_changed = true;
            &mut state.value
        })
    }
}

impl<T: Snapshot> Stored for Tracked<T> {
    fn write(&mut self, scope: Scope, _: &mut usize, chunk: &mut Vec<u8>) -> Result<bool> {
        // It is in the first slice.
        if std::mem::take(&mut self.is_changed) || (scope.first..scope.end).contains(&0) {
            let bytes = self.value.snapshot()?;
            self.size = bytes.len() as u64;
            chunk.push(WHOLE);
            chunk.extend(bytes);
        }
        Ok(true)
    }

    fn read(&mut self, bytes: &[u8], state_version: u32, _: Millis) -> Result<()> {
        self.size = bytes.len() as u64;
        self.value.restore(bytes.strip_prefix(&[WHOLE]).context("it is keyed state")?, state_version)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn wake(&self) -> Millis {
        END_OF_TIME
    }

    fn expire(&mut self, _: Millis) {}
}
