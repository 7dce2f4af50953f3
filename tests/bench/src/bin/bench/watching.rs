//! How quickly a crowded host answers those who watch it, and what that costs.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_rig::{
    http,
    kafka::Record,
    orders::{Orders, PARTITIONS, Workload},
    weir::Weir,
};

use crate::{
    Bench,
    live::{Live, millis, new_key, quantile},
    usage::cpu_seconds,
};

const SCRAPES: u32 = 500;

impl Bench {
    /// A host with so many pipelines, each of which has read the same few keys of a new topic.
    pub fn crowded_host<'a>(&'a self, topic: &'a str, pipelines: usize) -> Result<(Weir, Vec<Live<'a>>)> {
        self.kafka.create_topic(topic, PARTITIONS, &[])?;
        self.kafka.write(topic, (0..1000).map(|index| Record::new(index % PARTITIONS, new_key())))?;
        let all = (0..pipelines).map(|_| Live::new(self, topic)).collect::<Result<Vec<_>>>()?;
        let mut host = Weir::start(all[0].command().args(["serve", "--listen=127.0.0.1:0"]))?;
        let url = host.url()?;
        all.iter().try_for_each(|live| create(&url, &live.pipeline))?;
        all.iter().try_for_each(|live| live.catch_up(&mut host).map(drop))?;
        Ok((host, all))
    }

    pub fn watching(&self, source: &Orders) -> Result<()> {
        let (mut host, _quiet) = self.crowded_host("watching", 99)?;
        let (url, (sink, _folder)) = (host.url()?, self.new_sink(Workload::Chain)?);
        create(&url, &Workload::Chain.pipeline(&source.topic, &sink))?;
        let get = |path: &str| {
            let (started, reply) = (Instant::now(), http::call(&url, &format!("GET {path}"), &Value::Null)?);
            ensure!(reply.status == 200, "{path}: {reply:?}");
            Ok((millis(started.elapsed()), reply.body))
        };
        let own = |part: &str| format!("/pipelines/{sink}{part}");
        let mut paths = ["/pipelines".into(), "/metrics".into(), own(""), own("/history"), own("/sample")]
            .map(|path| (path, Vec::new()));
        let started = Instant::now();
        while get(&own(""))?.1["lag"] != 0 {
            for (path, times) in &mut paths {
                times.push(get(path)?.0);
                thread::sleep(Duration::from_millis(20));
            }
        }
        let rate = source.count as f64 / started.elapsed().as_secs_f64();
        println!("watching: 100 pipelines, of which one reads {rate:.0} records/s");
        for (path, mut times) in paths {
            let [median, p99, longest] = [0.5, 0.99, 1.0].map(|share| quantile(&mut times, share));
            let (path, calls) = (path.replace(&sink, "NAME"), times.len());
            println!("  {path:26} median {median:.1} ms, p99 {p99:.1} ms, longest {longest:.1} ms, of {calls} calls");
        }

        let operator = Workload::Chain.pipeline("", "")["operators"][0]["id"].as_str().unwrap_or_default().to_owned();
        let (took, _) = get(&own(&format!("/state/{operator}?key=none")))?;
        println!("  one key's state among {} bytes: {took:.0} ms", get(&own(""))?.1["operators"][0]["state_bytes"]);
        let before = cpu_seconds(host.id())?;
        (0..SCRAPES).try_for_each(|_| get("/metrics").map(drop))?;
        println!("  a scrape takes {:.1} ms of CPU", (cpu_seconds(host.id())? - before) * 1000.0 / f64::from(SCRAPES));
        Ok(())
    }
}

pub fn create(url: &str, pipeline: &Value) -> Result<()> {
    let reply = http::call(url, "POST /pipelines", &json!({"file": pipeline.to_string()}))?;
    ensure!(reply.status == 200, "{reply:?}");
    Ok(())
}
