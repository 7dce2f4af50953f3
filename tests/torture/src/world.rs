//! The hosts, the load and the checker, from their start to the last account.

use std::{
    cell::{Cell, RefCell},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weir_rig::{cluster::REPLICAS, http, hudi::Hudi, kafka::WAIT, lake::S3, plugins, wait_for, weir::Weir};

use crate::{
    Options, Report,
    background::Background,
    checker::{table, topics::Reader},
    host::Host,
    input::{PARTITIONS, Seed},
    load,
    pipelines::{self, INPUT, PLUGIN, TASKS, TOTALS, WINDOWS},
    servers::Servers,
};

/// In the log of a host that has made its first commit.
pub const RUNNING: &str = "is running";
pub const TOTALS_FILE: &str = "totals.yaml";

pub struct World<'a> {
    pub servers: &'a Servers,
    /// A `weir serve`, with its state on S3.
    pub totals: Host<'a>,
    /// A `weir run`, with its state on the small disk.
    pub windows: Host<'a>,
    /// With `--cluster`, the host that shares the tasks of `totals`.
    pub peer: Option<Host<'a>>,
    pub reader: Reader,
    /// Whether the pipeline's previous version has the other plugin.
    pub can_roll_back: Cell<bool>,
    written: Arc<AtomicU64>,
    /// The load, the table's upkeep and the checker.
    threads: RefCell<[Background; 3]>,
    weir: &'a Path,
    folder: PathBuf,
    seed: Seed,
}

impl<'a> World<'a> {
    pub fn start(servers: &'a Servers, weir: &'a Path, folder: &'a Path, options: &Options) -> Result<Self> {
        let is_cluster = options.cluster;
        let text = |pipeline| format!("{:#}", if is_cluster { pipelines::divided(pipeline) } else { pipeline });
        let totals = pipelines::totals(&servers.lake_for_hosts(), &Hudi::on_s3(&servers.s3.proxy.address));
        fs::write(folder.join(TOTALS_FILE), text(totals))?;
        fs::write(folder.join("windows.yaml"), text(pipelines::windows()))?;
        install_plugin(folder, false)?;
        let set_up = move |mut setpriv: Command, state: &str| {
            // No host outlives this process, however that ends.
            setpriv.arg("--pdeathsig=KILL").arg(weir);
            setpriv.env("WEIR_KAFKA", servers.kafka.proxied_address()).envs(servers.redis.variables());
            setpriv.env("WEIR_STATE", state).envs(S3::variables(&servers.s3.proxy.address));
            setpriv.env("WEIR_PLUGINS", folder.join("plugins")).current_dir(folder);
            setpriv
        };
        let on_s3 = move || set_up(Command::new("setpriv"), "s3://lake/state");
        let serve = move || {
            let (mut serve, endpoint) = (on_s3(), format!("--allow-location=http://{}", servers.s3.proxy.address));
            serve.args(["serve", "--listen=127.0.0.1:0", "--allow-location=s3://lake", &endpoint]);
            serve.args(is_cluster.then_some("--cluster=torture"));
            serve
        };
        let (totals, peer) = (Host::new(TOTALS, folder, serve), is_cluster.then(|| Host::new("peer", folder, serve)));
        let windows = Host::new(WINDOWS, folder, move || {
            let mut run = set_up(servers.disk.command("setpriv"), &format!("{}/state", servers.disk_path.display()));
            run.arg("run").arg(folder.join("windows.yaml"));
            run
        });
        [&totals, &windows].iter().try_for_each(|host| host.start())?;
        ask(weir, folder, &totals, &["apply", TOTALS_FILE])?;
        [&totals, &windows].iter().try_for_each(|host| host.with(|own| own.weir.until_logged(RUNNING)))?;
        peer.iter().try_for_each(Host::start)?;
        ensure_replicated(servers)?;
        println!("weir doctor:\n{}", Weir::start(on_s3().args(["doctor", TOTALS_FILE]))?.succeeds()?);

        let seed = Seed { number: options.seed, is_plain: is_cluster };
        let (kafka, written) = (&servers.kafka.client, Arc::<AtomicU64>::default());
        let (reader, reading) = Reader::start(kafka, seed)?;
        let own = reader.clone();
        let loading = load::start(kafka, (seed, options.rate), written.clone(), move || own.checker().reached())?;
        let (threads, folder) = ([loading, servers.start_upkeep(), reading].into(), folder.into());
        Ok(Self {
            servers,
            totals,
            windows,
            peer,
            reader,
            can_roll_back: false.into(),
            written,
            threads,
            weir,
            folder,
            seed,
        })
    }

    pub fn hosts(&self) -> Vec<&Host<'a>> {
        [&self.totals, &self.windows].into_iter().chain(&self.peer).collect()
    }

    /// Whether no task is on its way to another host. A change is refused while one is.
    pub fn are_tasks_in_place(&self) -> Result<bool> {
        let Some(peer) = &self.peer else { return Ok(true) };
        let [url, other] = [&self.totals, peer].map(|host| host.with(|process| process.weir.url()));
        let (url, other) = (url?, other?);
        let get = |path: &str| http::call(&url, &format!("GET {path}"), &Value::Null).map(|reply| reply.body);
        let (assigned, status) = (&get("/cluster")?["tasks"][TOTALS], get(&format!("/pipelines/{TOTALS}"))?);
        let runs = |task: usize| {
            status["tasks"][task]["state"] == "RUNNING" && status["tasks"][task]["host"] == assigned[task]
        };
        Ok((0..TASKS).all(runs) && [&url, &other].iter().all(|&host| (0..TASKS).any(|task| assigned[task] == **host)))
    }

    pub fn records(&self) -> u64 {
        self.written.load(SeqCst) * PARTITIONS as u64
    }

    /// Runs a client of `weir serve`, which must succeed, and gives what it printed.
    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        ask(self.weir, &self.folder, &self.totals, arguments)
    }

    /// Into the hosts' folder, where it waits for an upgrade.
    pub fn install_plugin(&self, is_v2: bool) -> Result<()> {
        install_plugin(&self.folder, is_v2)
    }

    /// Waits for two minutes at most, and no longer than to the first violation.
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_for(what, || {
            self.threads.borrow_mut().iter_mut().try_for_each(Background::ensure_well)?;
            self.hosts().iter().try_for_each(|host| host.ensure_well())?;
            Ok(holds()?.then_some(()))
        })
    }

    /// Waits until records that are not written yet have come out of both pipelines, and gives their offset.
    pub fn await_progress(&self) -> Result<u64> {
        let next = self.written.load(SeqCst);
        self.until("the pipelines to go on", || Ok(self.reader.checker().reached() >= next)).map(|()| next)
    }

    /// Waits until Redis has at least this offset for every partition of the input.
    pub fn await_redis(&self, least: u64) -> Result<()> {
        let is_there = |offsets: Vec<u64>| offsets.len() == PARTITIONS && offsets.iter().all(|&own| own >= least);
        self.until("the offsets in Redis", || Ok(self.servers.redis.offsets(TOTALS).is_ok_and(is_there)))
    }

    /// Lets the pipelines read to the end, and accounts for every record.
    pub fn finish(&self, report: &mut Report) -> Result<()> {
        self.until("a whole cluster", || self.servers.kafka.is_whole())?;
        self.threads.borrow_mut()[..2].iter_mut().try_for_each(Background::stop)?;
        let (kafka, end) = (&self.servers.kafka.client, self.written.load(SeqCst));
        ensure!(kafka.ends(INPUT)? == [end as i64; PARTITIONS], "the input is not what the load wrote");
        report.records = self.records();
        self.await_redis(end)?;
        if self.peer.is_some() {
            self.until("the tasks to be in place", || self.are_tasks_in_place())?;
            self.ask(&["stop", TOTALS])?;
        }
        self.hosts().iter().try_for_each(|host| host.take()?.stop())?;
        let offsets = self.servers.redis.offsets(TOTALS)?;
        ensure!(offsets == [end; PARTITIONS], "VIOLATION: Redis has the offsets {offsets:?}, not {end}");
        self.windows.spawn(&["--drain"])?.exits_with(0)?;

        self.reader.mark_ends(kafka)?;
        self.until("the ends of the topics", || Ok(self.reader.has_read_all()))?;
        let found = self.reader.checker().finish(end)?;
        let (iceberg, hudi) = (self.servers.lake(), Hudi::on_s3(&self.servers.s3.address));
        report.found = Some((found, [table::check(&iceberg, self.seed, end)?, table::check(&hudi, self.seed, end)?]));
        Ok(())
    }
}

fn ask(weir: &Path, folder: &Path, host: &Host, arguments: &[&str]) -> Result<String> {
    let (mut client, url) = (Command::new(weir), host.with(|process| process.weir.url())?);
    let answer = Weir::start(client.current_dir(folder).env("WEIR_URL", url).args(arguments))?.succeeds();
    answer.with_context(|| format!("weir {}", arguments.join(" ")))
}

/// Each version takes over the other's state.
fn install_plugin(folder: &Path, is_v2: bool) -> Result<()> {
    let (version, unfinished) = (if is_v2 { "v2" } else { "two-way" }, folder.join("unfinished.wasm"));
    fs::create_dir_all(folder.join("plugins"))?;
    fs::copy(plugins::for_tests().join(format!("{PLUGIN}-{version}.wasm")), &unfinished)?;
    Ok(fs::rename(unfinished, folder.join(format!("plugins/{PLUGIN}.wasm")))?)
}

/// Weir has created all topics but two.
fn ensure_replicated(servers: &Servers) -> Result<()> {
    let metadata = servers.kafka.client.metadata(WAIT)?;
    for topic in metadata.topics() {
        let is_replicated = topic.partitions().iter().all(|partition| partition.replicas().len() == REPLICAS);
        ensure!(is_replicated, "VIOLATION: {} is not on all {REPLICAS} brokers", topic.name());
    }
    let names = Vec::from_iter(metadata.topics().iter().map(|topic| topic.name()));
    println!("On all {REPLICAS} brokers: {}", names.join(", "));
    Ok(())
}
