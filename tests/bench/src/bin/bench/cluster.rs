//! What more tasks cost, and how long a task stands still when it moves to another host.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use weir_rig::{
    kafka::Record,
    orders::PARTITIONS,
    proxy::{Verdict, kafka_header},
    weir::{Weir, signal},
};

use crate::{
    Bench,
    live::{Live, new_key},
    usage::{cpu_seconds, folder_mib, memory_mib},
    watching::create,
};

const RATE: u64 = 20_000;
const WARM_UP: Duration = Duration::from_secs(5);
const WATCHED: Duration = Duration::from_secs(10);
/// Kafka's numbers for them.
const PRODUCE: i16 = 0;
const FETCH: i16 = 1;

impl Bench {
    /// The same load each time, on a dedup whose every record crosses to the task of its key. The source has a partition
    /// for each task, so each sends to all. Requests are counted by a proxy.
    pub fn task_growth(&self) -> Result<()> {
        let counts = Arc::<[AtomicU64; 3]>::default();
        let own = counts.clone();
        let _rule = self.kafka.proxy.rule(move |request| {
            let kind = [PRODUCE, FETCH].iter().position(|&kind| kind == kafka_header(request).0);
            own[kind.unwrap_or(2)].fetch_add(1, Relaxed);
            Verdict::Pass
        });
        println!("tasks  produce/s  fetch/s  other/s  host % of a core  broker %  host MiB");
        for tasks in [1, 2, 4, 8, 16, 32] {
            let source = format!("tasks-{tasks}");
            self.kafka.create_topic(&source, 32, &[])?;
            let mut live = Live::new(self, &source)?;
            (live.pipeline["tasks"], live.kafka) = (tasks.into(), &self.kafka.proxy.address);
            let mut weir = live.start()?;
            weir.until_logged("is running")?;
            let processes = [weir.id(), self.kafka.server.id()?];
            let read = || {
                let cpu = processes.map(|process| cpu_seconds(process).map(|seconds| seconds * 100.0));
                counts.iter().map(|count| Ok(count.load(Relaxed) as f64)).chain(cpu).collect::<Result<Vec<_>>>()
            };
            let (before, after) = live.under_load(RATE, "read_committed", |_| {
                thread::sleep(WARM_UP);
                let before = read()?;
                thread::sleep(WATCHED);
                Ok((before, read()?))
            })?;
            let [produce, fetch, other, host, broker] =
                std::array::from_fn(|index| (after[index] - before[index]) / WATCHED.as_secs_f64());
            let memory = memory_mib(weir.id(), "Pss");
            println!("{tasks:>5}{produce:>11.0}{fetch:>9.0}{other:>9.0}{host:>18.0}{broker:>10.0}{memory:>10}");
            live.catch_up(&mut weir)?;
            weir.stop()?;
        }
        Ok(())
    }

    /// One task has all the state. Its pause is the longest gap in its output.
    pub fn hand_over(&self, keys: u64) -> Result<()> {
        self.kafka.create_topic("hand-over", PARTITIONS, &[])?;
        let mut live = Live::new(self, "hand-over")?;
        live.pipeline["operators"][0]["config"]["ttl"] = "forever".into();
        let join = || {
            let mut host = Weir::start(live.command().args(["serve", "--cluster=bench", "--listen=127.0.0.1:0"]))?;
            anyhow::Ok((host.url()?, host))
        };
        let (url, mut host) = join()?;
        create(&url, &live.pipeline)?;
        self.kafka.write("hand-over", (0..keys).map(|index| Record::new(index as i32 % PARTITIONS, new_key())))?;
        live.catch_up(&mut host)?;
        for (how, name) in [("a planned stop", "TERM"), ("SIGKILL", "KILL")] {
            let (url, mut next) = join()?;
            host.until_logged(&url)?;
            let megabytes = (folder_mib(live.folder.path()) << 20) / 1_000_000;
            let gap = live.under_load(RATE, "read_uncommitted", |seen| {
                thread::sleep(WARM_UP);
                seen();
                signal(host.id(), name)?;
                next.until_logged("is running")?;
                thread::sleep(WARM_UP);
                Ok(seen().longest_gap)
            })?;
            println!("hand-over: with {megabytes} MB stored, the output stands still for {gap:.1?} after {how}");
            live.catch_up(&mut next)?;
            host = next;
        }
        Ok(())
    }
}
