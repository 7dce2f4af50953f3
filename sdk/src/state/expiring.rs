//! What value, map and list state share: a table whose entries have a TTL, and can be migrated.

use serde::{Serialize, de::DeserializeOwned};
use weir_wit::END_OF_TIME;

use super::{
    KeyHasher,
    table::{Entry, Slot, Table, Unread, decode},
};
use crate::{Millis, Result, Ttl};

/// Memory is freed in this many sweeps for each TTL. Reads never see an expired entry, swept or not.
const SWEEPS_PER_TTL: Millis = 32;

pub(super) struct Expiring<T> {
    pub table: Table<T>,
    ttl: Option<Millis>,
    next_sweep: Millis,
    /// By state version.
    migrations: Vec<(u32, Migration<T>)>,
}

type Migration<T> = Box<dyn Fn(&mut Unread) -> Result<T>>;

impl<T> Expiring<T> {
    pub fn new(ttl: Ttl, hasher: KeyHasher) -> Self {
        let ttl = match ttl {
            Ttl::After(duration) => Some(duration.millis()),
            Ttl::Forever => None,
        };
        Self { table: Table::new(hasher), ttl, next_sweep: Millis::MIN, migrations: Vec::new() }
    }

    pub fn add_migration<Old: DeserializeOwned>(&mut self, version: u32, migrate: impl Fn(Old) -> Result<T> + 'static) {
        self.migrations.push((version, Box::new(move |bytes| migrate(decode(bytes)?))));
    }

    /// The value, unless it has expired by `now`.
    #[inline]
    pub fn live(&self, slot: Slot, now: Millis) -> Option<&T> {
        self.table.get(slot).filter(|entry| entry.expiry > now).map(|entry| &entry.value)
    }

    #[inline]
    pub fn write_to(&mut self, slot: Slot, now: Millis) -> &mut T {
        let expiry = self.ttl.map_or(END_OF_TIME, |ttl| now.saturating_add(ttl));
        &mut self.table.write_to(slot, expiry).value
    }

    /// The key's slot, and whether `value` had to fill it.
    #[inline]
    pub fn find_or_fill(&mut self, hash: u64, key: &[u8], now: Millis, value: impl FnOnce() -> T) -> (Slot, bool) {
        let mut value = Some(value);
        let mut make = || value.take().expect("called once")();
        let (slot, added) = self.table.find_or_add(hash, key, &mut make);
        if added {
            self.write_to(slot, now);
        } else if self.live(slot, now).is_some() {
            return (slot, false);
        } else {
            *self.write_to(slot, now) = make();
        }
        (slot, true)
    }

    /// As [`Table::read`].
    pub fn read(
        &mut self,
        entries: &[u8],
        state_version: u32,
        watermark: Millis,
        observe: impl FnMut(Slot, &Entry<T>, bool) -> Result<()>,
    ) -> Result<()>
    where
        T: Serialize + DeserializeOwned,
    {
        match self.migrations.iter().find(|(from, _)| *from == state_version) {
            Some((_, migration)) => self.table.read(entries, watermark, migration, observe),
            None => self.table.read(entries, watermark, decode, observe),
        }
    }

    pub fn wake(&self) -> Millis {
        self.table.first_expiry().max(self.next_sweep)
    }

    /// As [`Table::expire`], if it is time to.
    pub fn sweep(&mut self, watermark: Millis, forgotten: impl FnMut(Slot, Entry<T>)) {
        if self.wake() <= watermark {
            self.table.expire(watermark, forgotten);
            self.next_sweep = watermark.saturating_add(self.ttl.unwrap_or(0) / SWEEPS_PER_TTL);
        }
    }
}
