//! Named values in a compacted topic, which every host follows and any can compare and set.
//!
//! A record's key is `NAME/REVISION/NONCE`. Of those with one name and revision the first in the log counts, so the log's
//! order settles a race. No two writes share a key, or compaction would keep the loser: a winner deletes the earlier ones.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, MutexGuard, Weak},
    thread,
    time::Duration,
};

use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::runtime::Handle;
use weir_core::checkpoint::Offset;

use super::{Acl, Cluster, Event, Kafka, Operation, OrKafkaFault, Place, REQUEST_TIMEOUT, settings::LoggedIn, topics};
use crate::{Fault, Result};

const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Register {
    /// 0 if it has never been set.
    pub revision: u64,
    /// Empty if it has been cleared.
    pub value: Arc<[u8]>,
    /// Of its record, which orders it among the others.
    pub offset: Offset,
    key: String,
    /// The keys of its earlier records, and of those that lost.
    stale: Vec<String>,
}

#[derive(Default)]
struct Known {
    all: BTreeMap<String, Register>,
    /// The next to read.
    offset: Offset,
}

pub struct Registers {
    cluster: Arc<Cluster>,
    topic: String,
    producer: LoggedIn<FutureProducer>,
    known: Mutex<Known>,
    changed: Condvar,
}

impl Known {
    fn apply(&mut self, key: &str, value: Option<&[u8]>, offset: Offset) -> Option<()> {
        let mut parts = key.rsplitn(3, '/').skip(1);
        let (revision, name) = (parts.next()?.parse().ok()?, parts.next()?);
        let register = self.all.entry(name.to_owned()).or_default();
        match value {
            None => register.stale.retain(|own| own != key),
            Some(value) if revision > register.revision => {
                let earlier = std::mem::replace(&mut register.key, key.to_owned());
                register.stale.extend(Some(earlier).filter(|earlier| !earlier.is_empty()));
                (register.revision, register.value, register.offset) = (revision, value.into(), offset);
            }
            Some(_) => register.stale.extend((key != register.key).then(|| key.to_owned())),
        }
        Some(())
    }
}

impl Registers {
    /// Creates the topic if it has to, and returns once it has been read.
    pub fn open(cluster: Arc<Cluster>, io: &Handle, topic: String) -> Result<Arc<Self>> {
        topics::prepare_registers(&cluster, io, &topic)?;
        cluster.require(&[Acl::topic(Operation::Read, &topic)])?;
        let config = cluster.settings.config([
            ("enable.idempotence", "true"),
            ("linger.ms", "0"),
            ("compression.type", "lz4"),
            ("message.max.bytes", "67108864"),
            ("message.timeout.ms", &REQUEST_TIMEOUT.as_millis().to_string()),
        ]);
        let producer = cluster.settings.create(&config, |own: &FutureProducer| own.client().native_ptr())?;
        let registers = Arc::new(Self { cluster, topic, producer, known: Mutex::default(), changed: Condvar::new() });
        let own = Arc::downgrade(&registers);
        let follow = move || {
            while let Err(fault) = Self::follow(&own) {
                tracing::warn!("reading the cluster's topic: {fault}");
                thread::sleep(REQUEST_TIMEOUT / 5);
            }
        };
        thread::Builder::new().name("registers".into()).spawn(follow).map_err(Fault::fatal)?;
        registers.catch_up().map(|()| registers)
    }

    /// Until they are dropped.
    fn follow(registers: &Weak<Self>) -> Result<()> {
        let Some(own) = registers.upgrade() else { return Ok(()) };
        let partition = [(&*own.topic, 0)];
        let (first, mut reader) =
            (own.cluster.offsets(&partition, Place::First)?, own.cluster.reader(&partition, PATIENCE, 1)?);
        reader.resume(&[(0, first[0].max(own.known().offset))])?;
        drop(own);
        while let Some(own) = registers.upgrade() {
            reader.poll(usize::MAX, PATIENCE, &mut |_, event| {
                let mut known = own.known();
                known.offset = match event {
                    Event::Record(record) => {
                        let key = String::from_utf8_lossy(record.key().unwrap_or_default());
                        known.apply(&key, record.value(), record.offset());
                        Offset(record.offset().0 + 1)
                    }
                    Event::End(offset) => offset,
                    Event::OutOfRange => return Err(Fault::passing("it was cut, or deleted and created again")),
                };
                Ok(())
            })?;
            own.changed.notify_all();
        }
        Ok(())
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("no holder panics")
    }

    /// Returns when all that any host had set before the call is known here.
    pub fn catch_up(&self) -> Result<()> {
        self.wait_for(self.cluster.offsets(&[(&self.topic, 0)], Place::End)?[0])
    }

    fn wait_for(&self, offset: Offset) -> Result<()> {
        let waited = self.changed.wait_timeout_while(self.known(), REQUEST_TIMEOUT, |known| known.offset < offset);
        let is_late = waited.expect("no holder panics").1.timed_out();
        if is_late { Err(Fault::passing(format_args!("{} cannot be read to its end", self.topic))) } else { Ok(()) }
    }

    /// It grows with every change.
    pub fn position(&self) -> Offset {
        self.known().offset
    }

    pub fn get(&self, name: &str) -> Register {
        self.known().all.get(name).cloned().unwrap_or_default()
    }

    /// Those that have a value and whose names start so, by the rest of their names.
    pub fn below(&self, prefix: &str) -> BTreeMap<String, Register> {
        let known = self.known();
        let set = known.all.iter().filter(|(_, register)| !register.value.is_empty());
        set.filter_map(|(name, register)| Some((name.strip_prefix(prefix)?.to_owned(), register.clone()))).collect()
    }

    /// False if the register is no longer at that revision. After an error it may yet be set.
    pub fn set(&self, io: &Handle, name: &str, revision: u64, value: &[u8]) -> Result<bool> {
        let key = format!("{name}/{}/{:016x}", revision + 1, fastrand::u64(..));
        let sent =
            self.producer.send(FutureRecord::to(&self.topic).partition(0).key(&key).payload(value), Duration::ZERO);
        let (doing, acls) = (format!("writing to {}", self.topic), [Acl::topic(Operation::Write, &self.topic)]);
        let delivered = io.block_on(sent).map_err(|(error, _)| error).or_fault_needing(doing, &acls)?;
        self.wait_for(Offset(delivered.offset + 1))?;
        let Register { key: winner, stale, .. } = self.get(name);
        // The next winner deletes any that this one cannot.
        for stale in stale.iter().filter(|_| winner == key) {
            _ = self.producer.send_result(FutureRecord::<_, ()>::to(&self.topic).partition(0).key(stale));
        }
        Ok(winner == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_write_of_a_revision_counts_whatever_compaction_has_removed() {
        let log = [("a/1/x", "one"), ("a/2/y", "two"), ("a/2/z", "lost"), ("a/1/late", "stale"), ("a/2/y", "two")];
        for removed in [&[][..], &["a/1/x"], &["a/1/x", "a/2/z", "a/1/late"]] {
            let mut known = Known::default();
            for (key, value) in log.into_iter().filter(|(key, _)| !removed.contains(key)) {
                known.apply(key, Some(value.as_bytes()), Offset(0));
            }
            let register = &known.all["a"];
            assert_eq!((register.revision, &*register.value), (2, &b"two"[..]));
            assert_eq!(register.stale.len() + removed.len(), 3);
        }
    }
}
