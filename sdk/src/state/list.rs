use std::cell::Ref;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Context, MapState, Result};

/// A list for each key, kept across restarts. Every method works on the context's key.
///
/// Each item expires one TTL after it was pushed, and a checkpoint writes only those that came or went. For a list that
/// stays small, a `KeyedState<Vec<T>>` is faster.
pub struct ListState<T>(pub(crate) MapState<u64, T>);

impl<T: Serialize + DeserializeOwned + 'static> ListState<T> {
    /// As [`KeyedState::with_migration`](crate::KeyedState::with_migration), for each item.
    #[must_use]
    pub fn with_migration<Old: DeserializeOwned>(
        self,
        from_version: u32,
        migrate: impl Fn(Old) -> Result<T> + 'static,
    ) -> Self {
        Self(self.0.with_migration(from_version, migrate))
    }

    /// Adds an item at the end.
    pub fn push(&mut self, cx: &Context, item: T) {
        self.0.insert(cx, self.0.last_key(cx).map_or(0, |last| last + 1), item);
    }

    /// Removes the first item, and returns it.
    pub fn pop_first(&mut self, cx: &Context) -> Option<T> {
        let first = self.0.iter(cx).next()?.0;
        self.0.remove(cx, &first)
    }

    /// The items, in the order of pushing. The context stays free, to emit with.
    pub fn iter(&self, cx: &Context) -> impl Iterator<Item = Ref<'_, T>> + use<'_, T> {
        self.0.iter(cx).map(|(_, item)| item)
    }

    /// How many items there are. With a TTL, it may have to look at each.
    pub fn len(&self, cx: &Context) -> usize {
        self.0.len(cx)
    }

    /// Whether there are no items.
    pub fn is_empty(&self, cx: &Context) -> bool {
        self.0.is_empty(cx)
    }

    /// Removes all items, and returns them.
    pub fn take(&mut self, cx: &Context) -> Vec<T> {
        self.0.take(cx).into_iter().map(|(_, item)| item).collect()
    }
}
