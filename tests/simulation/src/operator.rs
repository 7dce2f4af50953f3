//! One seed's story: a storm of faults and commands, and then a calm in which the pipeline must finish by itself.

use std::{collections::BTreeMap, sync::Arc, sync::Mutex, time::Duration};

use tokio::{
    runtime,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use weir_core::{checkpoint::sha256, pipeline::Pipeline};
use weir_engine::{
    Error, Host, Scheduler, Stored, Workers, lock,
    offsets::Change,
    run::{self, Duty, Event, Handle, Options, Phase, Until, Upgrade, Upgraded},
};
use weir_io::{Fault, kafka::Settings, redis::Redis};

use crate::{
    Report,
    executor::{self, Process},
    job::{self, Plugins, Shape, Version},
    network::{Link, Weather},
    world::{Shared, World},
};

const TICK: Duration = Duration::from_millis(250);
const STORM: Duration = Duration::from_secs(30);
/// After the storm, all that it held up must arrive, and the pipeline finish, within this.
const CALM: Duration = Duration::from_secs(120);
/// For the threads of a host that was told to stop.
const WINDING_DOWN: Duration = Duration::from_secs(60);

struct Operator {
    link: Link,
    plugins: Plugins,
    shape: Shape,
    /// What a host is started with.
    version: Version,
    /// Those that have not ended.
    hosts: Arc<Mutex<BTreeMap<Process, Arc<Handle>>>>,
    started: u32,
    /// Each that a host was given.
    editions: Arc<Mutex<Vec<Pipeline>>>,
    /// In a cluster, by task: the process that it is assigned to. Otherwise the pipeline's host runs its tasks.
    assigned: Option<Arc<Mutex<BTreeMap<u32, Process>>>>,
    /// Stops each process that was given a task.
    runners: BTreeMap<Process, CancellationToken>,
}

pub async fn run(seed: u64, plugins: Plugins) -> Result<Report, String> {
    let mut world = World::new(seed);
    let shards = if world.kafka.input.is_large { 1 } else { world.random.u32(1..=3) };
    let tasks = world.random.bool().then(|| world.random.u32(2..=shards.max(2)));
    let shape = Shape { shards, has_table: world.random.bool(), interval: Duration::from_secs(1), tasks };
    let assigned = world.random.bool().then(Arc::default);
    // As with the network, each seed has its own mix.
    let rates = COMMANDS.map(|_| world.random.choice([0.0, 0.01, 0.04]).expect("there are some"));
    let link = Link { process: Process::default(), world: Shared::new(world.into()) };
    let (hosts, editions, runners) = Default::default();
    let mut operator =
        Operator { link, plugins, shape, version: Version::Cents, hosts, started: 0, editions, assigned, runners };

    let storm = Instant::now();
    while storm.elapsed() < STORM {
        operator.tick().await?;
        operator.produce();
        for (command, rate) in COMMANDS.into_iter().zip(rates) {
            if operator.world().chance(rate) {
                command(&mut operator);
            }
        }
    }
    operator.calm().await?;
    operator.finish().await
}

const COMMANDS: [fn(&mut Operator); 11] = [
    Operator::move_task,
    Operator::start_rival,
    Operator::stop,
    Operator::upgrade,
    Operator::upgrade,
    Operator::restart_upgraded,
    Operator::rewind,
    Operator::change_offsets,
    Operator::pause,
    Operator::roll_redis_back,
    Operator::outage,
];

impl Operator {
    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        lock(&self.link.world)
    }

    fn count(&self, kind: &'static str) {
        self.world().count(Process::default(), kind);
    }

    fn produce(&self) {
        let World { kafka, random, .. } = &mut *self.world();
        kafka.produce(|| random.usize(..3));
    }

    fn living(&self) -> Vec<(Process, Arc<Handle>)> {
        let mut hosts = lock(&self.hosts).clone();
        hosts.retain(|process, _| !self.world().killed.contains(process));
        hosts.into_iter().collect()
    }

    fn any_host(&self) -> Option<Arc<Handle>> {
        let living = self.living();
        self.world().random.choice(living).map(|(_, handle)| handle)
    }

    /// Lets time pass. As a service manager would, it starts a host if there is none.
    async fn tick(&mut self) -> Result<(), String> {
        for (_, handle) in lock(&self.hosts).iter().filter(|(process, _)| self.world().killed.contains(process)) {
            handle.stop.cancel();
            handle.give_up.cancel();
        }
        if self.living().is_empty() {
            self.start(Options::default());
        }
        let killed = self.world().killed.clone();
        self.runners.extract_if(.., |process, _| killed.contains(process)).for_each(|(_, stop)| stop.cancel());
        for task in 0..self.most_tasks() {
            let runner = self.assigned.as_ref().map(|assigned| lock(assigned).get(&task).copied());
            if runner.is_some_and(|runner| runner.is_none_or(|runner| !self.runners.contains_key(&runner))) {
                self.assign(task);
            }
        }
        sleep(TICK).await;
        self.world().violation.take().map_or(Ok(()), Err)
    }

    fn host(&mut self) -> (Link, Host) {
        self.started += 1;
        let link = Link { process: Process(self.started), ..self.link.clone() };
        let properties = [("transaction.timeout.ms".into(), "10000".into())].into();
        let host = Host {
            kafka: Settings::new("model", properties).expect("librdkafka has that property"),
            redis: Arc::new(Redis::new("redis://model", Default::default()).expect("it is a URL")),
            registry: None,
            lake: Arc::new(link.clone()),
            state: "the model".into(),
            servers: Arc::new(link.clone()),
            library: self.plugins.library.clone(),
            workers: Workers::under(Arc::new(link.process), 2, runtime::Handle::current()),
            member: self.assigned.as_ref().map(|_| format!("host {}", self.started)),
        };
        (link, host)
    }

    fn pipeline(&self, version: Version) -> Pipeline {
        let pipeline = job::pipeline(version, self.shape);
        lock(&self.editions).push(pipeline.clone());
        pipeline
    }

    fn most_tasks(&self) -> u32 {
        self.shape.tasks.map_or(0, |_| self.shape.shards.max(2))
    }

    /// Gives a task to a new process. One that has it runs on until that asks for it.
    fn assign(&mut self, index: u32) {
        let Some(assigned) = self.assigned.clone() else { return };
        let ((Link { process, world }, host), known, stop) =
            (self.host(), self.editions.clone(), CancellationToken::new());
        lock(&assigned).insert(index, process);
        self.runners.insert(process, stop.clone());
        let main = move || {
            let editions = |hash: &str| {
                Ok(lock(&known).iter().find(|own| sha256(&own.text) == hash).expect("it was given").clone())
            };
            let is_assigned = || lock(&assigned)[&index] == process;
            let duty = Duty {
                name: job::NAME,
                index,
                until: Until::Stopped,
                editions: &editions,
                is_assigned: &is_assigned,
                stop: &stop,
            };
            while !stop.is_cancelled() && is_assigned() {
                _ = run::task(&host, &duty);
                process.park(TICK);
            }
            lock(&world).killed.insert(process);
        };
        process.start_thread(("task", Box::new(main)));
    }

    fn move_task(&mut self) {
        let task = self.world().random.choice(0..self.most_tasks());
        if let Some(task) = task.filter(|_| self.assigned.is_some()) {
            self.count("a task moves to another host");
            self.assign(task);
        }
    }

    fn start(&mut self, options: Options) -> Process {
        let ((link, host), hosts) = (self.host(), self.hosts.clone());
        let (pipeline, Link { process, world }) = (self.pipeline(self.version), link.clone());
        let handle = Arc::new(Handle::with_listener(move |event| {
            if let Event::FellBack { .. } = event {
                lock(&world).count(process, "an upgrade fails its trial and falls back");
            }
        }));
        self.world().count(process, "a host starts");
        lock(&hosts).insert(process, handle.clone());
        let main = move || {
            let outcome = run::run(&host, &pipeline, &options, &handle);
            if link.check_alive().is_ok() {
                judge_exit(&mut lock(&link.world), process, &handle, outcome.map(drop));
            }
            handle.enter(Phase::Ended);
            lock(&link.world).killed.insert(process);
            lock(&hosts).remove(&process);
        };
        process.start_thread(("main", Box::new(main)));
        process
    }

    fn start_rival(&mut self) {
        self.count("a second host starts beside the first");
        self.start(Options::default());
    }

    fn stop(&mut self) {
        self.any_host().inspect(|handle| handle.stop.cancel());
    }

    fn pause(&mut self) {
        self.any_host().inspect(|handle| handle.set_paused(!handle.is_paused()));
    }

    fn next_version(&mut self) -> Version {
        self.version = if self.version == Version::Cents { Version::Decimals } else { Version::Cents };
        self.version
    }

    /// A hot swap, which may be to a broken version; or a change that takes a restart.
    fn upgrade(&mut self) {
        let (Some(handle), world) = (self.any_host(), self.link.world.clone()) else { return };
        let kind = self.world().random.u8(..8);
        if kind == 0 {
            self.shape.interval = Duration::from_millis(lock(&world).random.u64(500..2000));
        }
        if kind == 1 && self.shape.tasks.is_some() {
            self.count("the number of tasks is chosen anew");
            self.shape.tasks = Some(lock(&world).random.u32(1..=self.most_tasks()));
        }
        let version = if kind > 5 { Version::Broken } else { self.next_version() };
        let pipeline = self.pipeline(version);
        Process::default().start(async move {
            let kind =
                match handle.upgrade(Upgrade { pipeline, pins: Default::default(), drop_state: Vec::new() }).await {
                    Ok(Upgraded::Swapped { .. }) if handle.status().tasks.is_some_and(|all| all.len() > 1) => {
                        "tasks swap a plugin"
                    }
                    Ok(Upgraded::Swapped { .. }) => "a plugin is swapped",
                    Ok(Upgraded::Restarting) => "an upgrade restarts the pipeline",
                    Ok(Upgraded::Unchanged) | Err(_) => "an upgrade is not made",
                };
            lock(&world).count(Process::default(), kind);
        });
    }

    fn restart_upgraded(&mut self) {
        self.next_version();
        self.start(Options { upgrade: Some(Default::default()), ..Options::default() });
    }

    fn rewind(&mut self) {
        let points = self.world().objects.restore_points().unwrap_or_default();
        let Some(point) = self.world().random.choice(points) else { return };
        self.count("a host starts from a restore point");
        let process =
            self.start(Options { from_savepoint: Some(point.id.to_string()), repeat_rows: true, ..Options::default() });
        self.world().checker.rewinds.insert(process, point);
    }

    /// A change that moves nothing, so that the results stay the same. It commits like any other.
    fn change_offsets(&mut self) {
        self.stop();
        let (link, host) = self.host();
        let change = move || {
            if Stored::of(&host, job::NAME).and_then(|stored| stored.change_offsets(&Change::Set(Vec::new()))).is_ok() {
                lock(&link.world).count(link.process, "a change of offsets commits");
            }
        };
        Process(self.started).start_thread(("offsets", Box::new(change)));
    }

    fn roll_redis_back(&mut self) {
        let lost = self.world().random.choice([0, 2, 10, usize::MAX]).expect("there are some");
        self.count(if lost == usize::MAX { "Redis is flushed" } else { "Redis loses its last writes" });
        self.world().redis.lose_writes(lost);
    }

    fn outage(&mut self) {
        self.count("a server is away");
        let world = &mut *self.world();
        let (server, time) = (world.random.usize(..4), world.time_up_to(20_000));
        world.weather.away_until[server] = Some(Instant::now() + time);
    }

    /// Waits until one host is left, all input has had its effect, and Redis has the last checkpoint.
    async fn calm(&mut self) -> Result<(), String> {
        self.world().weather = Weather::default();
        self.world().kafka.produce(|| usize::MAX);
        let calm = Instant::now();
        loop {
            self.tick().await?;
            let living = self.living();
            living.iter().filter(|(_, handle)| handle.is_paused()).for_each(|(_, handle)| handle.set_paused(false));
            let world = self.world();
            let recorded = world.redis.keys.offsets.values().flat_map(|offset| offset.parse::<usize>());
            let lacking = [
                (world.checker.is_done(), "the pipeline has not finished"),
                (matches!(&living[..], [(_, only)] if only.status().phase == Phase::Running), "no host runs alone"),
                (recorded.eq(world.checker.ends()), "Redis is behind"),
            ];
            match lacking.into_iter().find(|(holds, _)| !holds) {
                None => return Ok(()),
                Some((_, what)) if calm.elapsed() > CALM => return Err(format!("long after the last fault, {what}")),
                Some(_) => {}
            }
        }
    }

    async fn finish(self) -> Result<Report, String> {
        lock(&self.hosts).values().for_each(|handle| handle.stop.cancel());
        let stopped = Instant::now();
        while executor::threads() > 0 {
            if lock(&self.hosts).is_empty() {
                self.runners.values().for_each(CancellationToken::cancel);
            }
            if stopped.elapsed() > WINDING_DOWN {
                return Err(format!("{} threads have outlived their hosts", executor::threads()));
            }
            sleep(TICK).await;
        }
        executor::drop_tasks();
        let mut world = self.world();
        world.objects.restore_points()?.iter().try_for_each(|point| world.objects.check_whole(point))?;
        world.violation.take().map_or(Ok(std::mem::take(&mut world.report)), Err)
    }
}

/// No fault here is one that a pipeline may stop for.
fn judge_exit(world: &mut World, process: Process, handle: &Handle, outcome: Result<(), Error>) {
    let has_run = handle.status().checkpoint.is_some();
    let kind = match outcome {
        Ok(()) if handle.stop.is_cancelled() => "a host stops as asked",
        Err(error) if error.is_takeover() && world.objects.newest_claim.1 != process => "a replaced host stops",
        Err(Error::Fault(Fault::Passing(_))) if !has_run => "a start finds a server away",
        Err(Error::Fault(Fault::Passing(_))) if handle.stop.is_cancelled() => "a host stops without a last checkpoint",
        // It has passed its trial on dead letters alone, or the host has never run the version before it.
        Err(error) if error.to_string().contains("poisoned") => "a broken plugin stops its host",
        outcome => return world.judge(Err(format!("host {} ended with {outcome:?}", process.0))),
    };
    world.count(process, kind);
}
