//! What Weir is like besides its rate: starting, answering quickly, idling, and holding much state for long.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use rdkafka::consumer::Consumer;
use weir_rig::{
    kafka::Record,
    orders::{Orders, PARTITIONS},
};

use crate::{
    Bench,
    live::{Live, millis, new_key, quantile},
    usage::{self, cpu_seconds, folder_mib, memory_mib},
};

const WARM_UP: Duration = Duration::from_secs(5);
const WATCHED: Duration = Duration::from_secs(20);

impl Bench {
    /// A new pipeline each time, so that it also creates its topics.
    pub fn start(&self, source: &Orders) -> Result<()> {
        let once = |_| {
            let (live, consumer) = (Live::new(self, &source.topic)?, self.kafka.consumer("start", "read_uncommitted")?);
            let has_output =
                |partition| consumer.fetch_watermarks(&live.sink, partition, WATCHED).is_ok_and(|(_, end)| end > 0);
            let started = Instant::now();
            live.start()?
                .until("a first record", || Ok((0..PARTITIONS).any(has_output).then(|| millis(started.elapsed()))))
        };
        let mut times = (0..7).map(once).collect::<Result<Vec<_>>>()?;
        println!("start: {:.0} ms to the first record written, the median of 7", quantile(&mut times, 0.5));
        Ok(())
    }

    pub fn latency(&self) -> Result<()> {
        self.kafka.create_topic("latency", PARTITIONS, &[])?;
        let mut live = Live::new(self, "latency")?;
        live.pipeline["checkpoint"]["interval"] = "100ms".into();
        let mut weir = live.start()?;
        weir.until_logged("is running")?;
        let after = |time, seen: &dyn Fn() -> _| (thread::sleep(time), seen()).1;
        let mut seen =
            live.under_load(50_000, "read_committed", |seen| Ok((after(WARM_UP, seen), after(WATCHED, seen)).1))?;
        let [median, p99, longest] = [0.5, 0.99, 1.0].map(|share| quantile(&mut seen.delays, share));
        println!(
            "latency: median {median:.0} ms, p99 {p99:.0} ms, longest {longest:.0} ms, at 50,000 records/s and `interval: 100ms`"
        );
        Ok(())
    }

    pub fn idle(&self) -> Result<()> {
        let (host, all) = self.crowded_host("idle", 100)?;
        // Until their partitions count as idle, which is a last change.
        thread::sleep(Duration::from_secs(70));
        let (since, before) = (SystemTime::now(), cpu_seconds(host.id())?);
        thread::sleep(WATCHED);
        let share = (cpu_seconds(host.id())? - before) / WATCHED.as_secs_f64() * 100.0;
        let written = usage::files(all[0].folder.path())
            .iter()
            .filter(|file| file.modified().is_ok_and(|time| time > since))
            .count();
        println!(
            "idle: 100 pipelines take {share:.1}% of a core and {} MiB, and wrote {written} files",
            memory_mib(host.id(), "Pss")
        );
        Ok(())
    }

    /// The records are bare keys, which leaves the state a larger share of the work than orders do.
    pub fn large_state(&self, keys: u64) -> Result<()> {
        const SAMPLE: u64 = 12_000_000;
        self.kafka.create_topic("keys", PARTITIONS, &[])?;
        let mut live = Live::new(self, "keys")?;
        live.pipeline["operators"][0]["config"]["ttl"] = "forever".into();
        let mut weir = live.start()?;
        // Each stretch is loaded with the job frozen, and timed until its output is complete.
        let mut rates = Vec::new();
        for before in (0..keys).step_by(SAMPLE as usize) {
            let count = SAMPLE.min(keys - before);
            weir.until_logged("is running")?;
            weir_rig::weir::signal(weir.id(), "STOP")?;
            self.kafka.write("keys", (0..count).map(|index| Record::new(index as i32 % PARTITIONS, new_key())))?;
            weir_rig::weir::signal(weir.id(), "CONT")?;
            let (started, written) =
                (Instant::now(), || anyhow::Ok(self.kafka.ends(&live.sink)?.iter().sum::<i64>() as u64));
            weir.until("the output", || Ok((written()? >= before + count).then_some(())))?;
            rates.push(count as f64 / started.elapsed().as_secs_f64());
            live.catch_up(&mut weir)?;
        }
        let (keys, memory, stored) =
            (live.committed()?, memory_mib(weir.id(), "VmHWM"), folder_mib(live.folder.path()));
        let [first, last] = [rates[0], rates[rates.len() - 1]];
        println!(
            "large state: {keys} keys take {memory} MiB, and {stored} MiB stored; {first:.0} records/s at first, {last:.0} at last"
        );

        let gap = live.under_load(50_000, "read_uncommitted", |seen| {
            thread::sleep(WARM_UP);
            seen();
            thread::sleep(WATCHED);
            Ok(millis(seen().longest_gap))
        })?;
        live.catch_up(&mut weir)?;
        let (added, grown) = (live.committed()? - keys, folder_mib(live.folder.path()) - stored);
        println!(
            "  {added} more keys at 50,000 a second add {grown} MiB; the longest gap in the output is {gap:.0} ms"
        );
        ensure!(!weir.log().contains("going back"), "{}", weir.log());
        drop(weir);
        let started = Instant::now();
        live.start()?.until_logged("is running")?;
        let seconds = started.elapsed().as_secs_f64();
        let megabytes = ((stored + grown) << 20) as f64 / 1e6;
        println!(
            "  after SIGKILL, {seconds:.1} s from the start to the first commit, with {megabytes:.0} MB stored: {:.0} MB/s",
            megabytes / seconds
        );
        Ok(())
    }

    /// Keys expire as fast as they come.
    pub fn churn(&self, minutes: u64) -> Result<()> {
        self.kafka.create_topic("churn", PARTITIONS, &[])?;
        let mut live = Live::new(self, "churn")?;
        live.pipeline["operators"][0]["config"]["ttl"] = "1m".into();
        let mut weir = live.start()?;
        weir.until_logged("is running")?;
        live.under_load(20_000, "read_committed", |seen| {
            for minute in 1..=minutes {
                thread::sleep(Duration::from_secs(60));
                let (memory, stored) = (memory_mib(weir.id(), "Pss"), folder_mib(live.folder.path()));
                println!("churn: minute {minute}, {} records, {memory} MiB, {stored} MiB stored", seen().delays.len());
            }
            Ok(())
        })
    }
}
