//! One test's pipeline: its own topics on the shared broker, its own Redis, its own folder.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::PathBuf,
    process::Command,
    sync::LazyLock,
};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
pub use weir_rig::weir::assert_mentions;
use weir_rig::{
    kafka::{Kafka, Record},
    plugins,
    proxy::{Rule, Verdict, kafka_header},
    redis::Redis,
    registry::Registry,
    root,
    secured::Secured,
    tools,
    weir::Weir,
};

pub static SECURED: LazyLock<Secured> = LazyLock::new(|| Secured::new().expect("certificates can be made"));
pub static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::start_with(Some(&SECURED)).expect("Kafka starts"));

/// Kafka's API keys.
pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const OFFSET_COMMIT: i16 = 8;
pub const INIT_PRODUCER_ID: i16 = 22;
pub const END_TXN: i16 = 26;

pub struct Job {
    pub name: String,
    pub input: String,
    pub output: String,
    /// Written out at each start.
    pub pipeline: Value,
    /// More of the environment for `weir`.
    pub variables: Vec<(&'static str, String)>,
    pub redis: Redis,
    pub registry: Registry,
    pub folder: TempDir,
}

impl Job {
    /// A pipeline from a new topic with this many partitions, which checkpoints often.
    pub fn new(partitions: i32, operators: Value) -> Result<Self> {
        let name = format!("job-{:012x}", fastrand::u64(..1 << 48));
        let (input, output) = (format!("{name}.in"), format!("{name}.out"));
        KAFKA.create_topic(&input, partitions, &[])?;
        let pipeline = json!({
            "name": name,
            "source": {"topics": [input]},
            "operators": operators,
            "sinks": [{"kafka": {"topic": output}}],
            "checkpoint": {"interval": "50ms"},
        });
        Ok(Self {
            name,
            input,
            output,
            pipeline,
            variables: Vec::new(),
            redis: Redis::start()?,
            registry: Registry::start()?,
            folder: tempfile::tempdir()?,
        })
    }

    /// `weir`, through the broker's proxy. A later variable or flag can override any setting.
    pub fn weir(&self) -> Command {
        let mut weir = Command::new(env!("CARGO_BIN_EXE_weir"));
        weir.current_dir(&self.folder).env("WEIR_PLUGINS", plugins::for_tests()).env("WEIR_REDIS", self.redis.url());
        weir.env("WEIR_KAFKA", &KAFKA.proxy.address).env("WEIR_KAFKA_CLIENT_ID", &self.name);
        weir.env("WEIR_SCHEMA_REGISTRY", &self.registry.url).envs(self.variables.clone());
        weir
    }

    /// Writes the pipeline file, and gives the `weir run` for it.
    pub fn command(&self, flags: &[&str]) -> Result<Command> {
        fs::write(self.path("pipeline.yaml"), format!("{:#}", self.pipeline))?;
        let mut weir = self.weir();
        weir.args(["run", "pipeline.yaml"]).args(flags);
        Ok(weir)
    }

    pub fn start(&self, flags: &[&str]) -> Result<Weir> {
        Weir::start(&mut self.command(flags)?)
    }

    /// Starts it, and waits for its first commit.
    pub fn running(&self, flags: &[&str]) -> Result<Weir> {
        let mut weir = self.start(flags)?;
        weir.until_logged("is running")?;
        Ok(weir)
    }

    pub fn run_to_end(&self) -> Result<String> {
        self.start(&["--until-end"])?.succeeds()
    }

    /// Runs it, and checks that it refuses with these words. Gives its log.
    #[track_caller]
    pub fn refuses(&self, flags: &[&str], words: &[&str]) -> Result<String> {
        let log = self.start(flags)?.fails()?;
        assert_mentions(&log, words);
        Ok(log)
    }

    /// A rule for this job's Kafka requests, which sees their API key and their bytes.
    pub fn intercept(&self, rule: impl Fn(i16, &[u8]) -> Verdict + Send + Sync + 'static) -> Rule {
        let name = self.name.clone();
        KAFKA.proxy.rule(move |request| match kafka_header(request) {
            (api, client) if client == name.as_bytes() => rule(api, request),
            _ => Verdict::Pass,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A folder of its task in the state store.
    pub fn stored(&self, folder: &str) -> PathBuf {
        self.path("weir-state").join(&self.name).join("task-0").join(folder)
    }

    pub fn redis_key(&self, key: &str) -> String {
        format!("weir:{{{}}}:{key}", self.name)
    }

    pub fn write(&self, partition: i32, values: impl IntoIterator<Item: ToString>) -> Result<()> {
        KAFKA.write(&self.input, values.into_iter().map(|value| Record::new(partition, value)))
    }

    /// Makes it another pipeline on the same servers, with its own name and output.
    pub fn rename(&mut self, suffix: &str) {
        self.name = format!("{}-{suffix}", self.input.trim_end_matches(".in"));
        self.output = format!("{}.out", self.name);
        (self.pipeline["name"], self.pipeline["sinks"]) =
            (json!(self.name), json!([{"kafka": {"topic": self.output}}]));
    }

    /// Runs `tests/rig/confluent/client.py`, and gives its lines.
    pub fn confluent(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let mut python = Command::new(tools::confluent_python()?);
        python.arg("-B").arg(root().join("tests/rig/confluent/client.py")).args([&KAFKA.address, &self.registry.url]);
        let output = python.args(arguments).output()?;
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?)
    }

    /// The committed results, by partition and then in order.
    pub fn results(&self) -> Result<Vec<String>> {
        Ok(KAFKA.read(&self.output)?.iter().map(Record::text).collect())
    }

    pub fn dead_letters(&self) -> Result<Vec<Record>> {
        KAFKA.read(&format!("{}.dlq", self.name))
    }

    /// The reason and the value of each dead letter.
    pub fn reasons(&self) -> Result<Vec<(String, String)>> {
        Ok(self
            .dead_letters()?
            .iter()
            .map(|dead| (dead.header("weir.reason").unwrap_or_default(), dead.text()))
            .collect())
    }

    /// What Redis has, by partition.
    pub fn offsets(&self) -> Result<Vec<i64>> {
        let offsets: BTreeMap<String, i64> = self.redis.query(&["HGETALL", &self.redis_key("offsets")])?;
        Ok((0..).map_while(|partition| offsets.get(&format!("{}:{partition}", self.input)).copied()).collect())
    }

    /// Waits until all the input so far is committed.
    pub fn catch_up(&self, weir: &mut Weir) -> Result<()> {
        let ends = KAFKA.ends(&self.input)?;
        weir.until("all input is committed", || Ok((self.offsets()? == ends).then_some(())))
    }

    pub fn until_results(&self, weir: &mut Weir, count: usize) -> Result<Vec<String>> {
        weir.until(&format!("{count} results"), || Ok(Some(self.results()?).filter(|results| results.len() >= count)))
    }
}

/// A job with two keyed operators, and a model of its output. Any record that is lost, repeated or out of order,
/// and any state that is out of step with the offsets, changes what it writes.
pub struct Ledger {
    pub job: Job,
    random: fastrand::Rng,
    seen: HashSet<(usize, u32)>,
    totals: BTreeMap<(usize, u32), u32>,
    expected: [Vec<String>; 3],
}

impl Ledger {
    pub fn new() -> Result<Self> {
        let operators = json!([
            {"id": "unique", "plugin": "dedup", "key": ["$partition", "id"], "config": {"ttl": "1d"}},
            {"id": "total", "plugin": "running-total", "key": ["$partition", "account"], "config": {"ttl": "forever"}},
        ]);
        let (seen, totals, expected) = Default::default();
        Ok(Self { job: Job::new(3, operators)?, random: fastrand::Rng::with_seed(1), seen, totals, expected })
    }

    /// Writes more input, of which some repeats any earlier part.
    pub fn feed(&mut self, count: usize) -> Result<()> {
        let ids = (self.seen.len() + count) as u32 * 2;
        let records = (0..count).map(|_| {
            let (partition, id, account) = (self.random.usize(..3), self.random.u32(..ids), self.random.u32(..50));
            let fields = format!(r#""id":{id},"account":{account},"amount":1"#);
            if self.seen.insert((partition, id)) {
                let total = self.totals.entry((partition, account)).and_modify(|total| *total += 1).or_insert(1);
                self.expected[partition].push(format!(r#"{{{fields},"running":{{"total":{total}}}}}"#));
            }
            Record::new(partition as i32, format!("{{{fields}}}"))
        });
        KAFKA.write(&self.job.input, records)
    }

    #[track_caller]
    pub fn assert_exactly_once(&self, when: &str) -> Result<()> {
        // Either version of the plugin may have made a result.
        let results: Vec<_> = self.job.results()?.iter().map(|result| result.replace(r#","by":"v2""#, "")).collect();
        let expected = self.expected.concat();
        let differs = results.iter().zip(&expected).find(|(result, expected)| result != expected);
        assert_eq!((results.len(), differs), (expected.len(), None), "{when}");
        self.assert_all_read(when)
    }

    /// Between tasks, an account's records may overtake each other. So each record is there once, and so is each total.
    #[track_caller]
    pub fn assert_exactly_once_by_key(&self, when: &str) -> Result<()> {
        let parts = |results: Vec<(usize, String)>| {
            let mut parts = Vec::new();
            for (partition, result) in results {
                let result: Value = serde_json::from_str(&result).expect("a result is JSON");
                let (account, total) = (&result["account"], result["running"]["total"].as_f64());
                parts.extend([
                    format!("{partition} {account} id {}", result["id"]),
                    format!("{partition} {account} {total:?}"),
                ]);
            }
            parts.sort();
            parts
        };
        let results =
            parts(KAFKA.read(&self.job.output)?.iter().map(|own| (own.partition as usize, own.text())).collect());
        let expected = parts(
            (0..).zip(&self.expected).flat_map(|(at, all)| all.iter().map(move |own| (at, own.clone()))).collect(),
        );
        let differs = results.iter().zip(&expected).find(|(result, expected)| result != expected);
        assert_eq!((results.len(), differs), (expected.len(), None), "{when}");
        self.assert_all_read(when)
    }

    #[track_caller]
    fn assert_all_read(&self, when: &str) -> Result<()> {
        assert_eq!(self.job.offsets()?, KAFKA.ends(&self.job.input)?, "{when}");
        assert_eq!(self.job.reasons()?, [], "{when}");
        Ok(())
    }
}
