//! The host's settings: each is a flag, or else a `WEIR_*` variable, or else a key of the host file.

use std::{collections::BTreeMap, num::NonZero, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use tracing::Level;
use weir_engine::{Host, Library, Workers};
use weir_io::{
    kafka,
    redis::{Redis, Tls},
    registry::Registry,
};

use crate::{
    files::{Document, Setting},
    http::AccessFlags,
    log::Format,
};

const PROPERTY_PREFIX: &str = "WEIR_KAFKA_";
const MAX_THREADS: usize = 1024;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Host settings")]
pub struct HostFlags {
    /// Kafka's bootstrap servers [default: localhost:9092]
    #[arg(long, global = true, env = "WEIR_KAFKA", value_name = "HOST:PORT")]
    kafka: Option<String>,
    /// A librdkafka property, for TLS and SASL; repeatable [env: WEIR_KAFKA_SASL_PASSWORD and so on]
    #[arg(long, short = 'X', global = true, value_name = "NAME=VALUE")]
    kafka_property: Vec<String>,
    /// The Redis for offsets, and for tables that name no other [default: redis://localhost:6379]
    #[arg(long, global = true, env = "WEIR_REDIS", hide_env_values = true, value_name = "URL")]
    redis: Option<String>,
    /// The authorities to trust for rediss://, as PEM [default: the system's]
    #[arg(long, global = true, env = "WEIR_REDIS_CA", value_name = "FILE")]
    redis_ca: Option<PathBuf>,
    /// A certificate to show to Redis, as PEM
    #[arg(long, global = true, env = "WEIR_REDIS_CERT", value_name = "FILE")]
    redis_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, global = true, env = "WEIR_REDIS_KEY", value_name = "FILE")]
    redis_key: Option<PathBuf>,
    /// The schema registry, with any USER:PASSWORD@ in it; or several, with commas
    #[arg(long, global = true, env = "WEIR_SCHEMA_REGISTRY", hide_env_values = true, value_name = "URL")]
    schema_registry: Option<String>,
    /// A bearer token for it
    #[arg(long, global = true, env = "WEIR_SCHEMA_REGISTRY_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    schema_registry_token: Option<String>,
    /// The folder for checkpoints, or a URL such as s3://BUCKET/PATH or hdfs://HOST:PORT/PATH [default: weir-state]
    #[arg(long, global = true, env = "WEIR_STATE", value_name = "FOLDER|URL")]
    state: Option<String>,
    /// The plugin folder. NAME.wasm there wins over the built-in NAME [default: plugins]
    #[arg(long, global = true, env = "WEIR_PLUGINS", value_name = "FOLDER")]
    plugins: Option<PathBuf>,
    /// Threads for decoding and plugins [default: the cores]
    #[arg(long, global = true, env = "WEIR_THREADS", value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// The memory that all plugins together may use [default: two thirds of the machine's or container's]
    #[arg(long, global = true, env = "WEIR_PLUGIN_MEMORY", value_name = "SIZE")]
    plugin_memory: Option<ByteSize>,
    /// error, warn, info or debug [default: info]
    #[arg(long, global = true, env = "WEIR_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<Level>,
    /// How the log is written [default: text]
    #[arg(long, global = true, env = "WEIR_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
    /// A YAML file with any of these settings as keys
    #[arg(long, global = true, env = "WEIR_HOST_FILE", value_name = "FILE")]
    host_file: Option<PathBuf>,
}

/// The settings of `weir serve` alone.
#[derive(clap::Args, Default)]
pub struct ServeFlags {
    /// Where the page and the API listen. Off loopback it takes --users [default: 127.0.0.1:8083]
    #[arg(long, env = "WEIR_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Share the pipelines and their tasks with the other hosts of this name
    #[arg(long, env = "WEIR_CLUSTER", value_name = "NAME")]
    pub cluster: Option<String>,
    /// Where those hosts reach this one [default: the address of --listen]
    #[arg(long, env = "WEIR_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,
    /// Let pipelines use this variable as ${env:NAME}; repeatable
    #[arg(long, env = "WEIR_ALLOW_ENV", value_name = "NAME", value_delimiter = ',')]
    pub allow_env: Vec<String>,
    /// Let pipelines read this file, or those in this folder, as ${file:PATH} or a schema; repeatable
    #[arg(long, env = "WEIR_ALLOW_FILE", value_name = "PATH", value_delimiter = ',')]
    pub allow_file: Vec<String>,
    /// Let tables and savepoints be in this folder or below this URL; repeatable
    #[arg(long, env = "WEIR_ALLOW_LOCATION", value_name = "FOLDER|URL", value_delimiter = ',')]
    pub allow_location: Vec<String>,
    #[command(flatten)]
    pub access: AccessFlags,
}

impl ServeFlags {
    pub fn or(self, file: &Self) -> Self {
        let list = |own: Vec<String>, file: &Vec<String>| if own.is_empty() { file.clone() } else { own };
        Self {
            listen: self.listen.or(file.listen.clone()),
            cluster: self.cluster.or(file.cluster.clone()),
            advertise: self.advertise.or(file.advertise.clone()),
            allow_env: list(self.allow_env, &file.allow_env),
            allow_file: list(self.allow_file, &file.allow_file),
            allow_location: list(self.allow_location, &file.allow_location),
            access: self.access.or(&file.access),
        }
    }
}

pub struct Settings {
    kafka: String,
    kafka_properties: BTreeMap<String, String>,
    redis: String,
    redis_ca: Option<PathBuf>,
    /// With its key.
    redis_cert: Option<(PathBuf, PathBuf)>,
    schema_registry: Option<String>,
    schema_registry_token: Option<String>,
    pub state: String,
    plugins: PathBuf,
    threads: usize,
    plugin_memory: u64,
    pub log_level: Level,
    pub log_format: Format,
    /// Whether a flag, a variable or the host file names the state store.
    pub names_state: bool,
    /// From the host file.
    pub serve: ServeFlags,
}

impl Settings {
    pub fn new(flags: HostFlags) -> Result<Self> {
        let (file, serve, mut kafka_properties) = match &flags.host_file {
            Some(path) => Document::read_private(path)?.parse(read_host_file)?,
            None => Default::default(),
        };
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(PROPERTY_PREFIX)) {
                kafka_properties.insert(name.to_lowercase().replace('_', "."), value.to_string_lossy().into_owned());
            }
        }
        for property in &flags.kafka_property {
            let (name, value) = property.split_once('=').context("--kafka-property takes NAME=VALUE")?;
            kafka_properties.insert(name.to_owned(), value.to_owned());
        }
        let plugins = flags.plugins.or(file.plugins);
        if let Some(folder) = &plugins {
            folder.read_dir().with_context(|| format!("the plugin folder {}", folder.display()))?;
        }
        let threads =
            flags.threads.or(file.threads).or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
        ensure!(threads <= MAX_THREADS, "--threads is at most {MAX_THREADS}");
        let (redis_cert, redis_key) = (flags.redis_cert.or(file.redis_cert), flags.redis_key.or(file.redis_key));
        ensure!(redis_cert.is_some() == redis_key.is_some(), "--redis-cert and --redis-key go together");
        Ok(Self {
            redis_ca: flags.redis_ca.or(file.redis_ca),
            redis_cert: redis_cert.zip(redis_key),
            log_format: flags.log_format.or(file.log_format).unwrap_or_default(),
            names_state: flags.state.is_some() || file.state.is_some(),
            serve,
            kafka: flags.kafka.or(file.kafka).unwrap_or("localhost:9092".into()),
            redis: flags.redis.or(file.redis).unwrap_or("redis://localhost:6379".into()),
            schema_registry: flags.schema_registry.or(file.schema_registry),
            schema_registry_token: flags.schema_registry_token.or(file.schema_registry_token),
            state: flags.state.or(file.state).unwrap_or("weir-state".into()),
            plugins: plugins.unwrap_or("plugins".into()),
            plugin_memory: match flags.plugin_memory.or(file.plugin_memory) {
                Some(size) => size.0,
                None => memory()? / 3 * 2,
            },
            log_level: flags.log_level.or(file.log_level).unwrap_or(Level::INFO),
            kafka_properties,
            threads,
        })
    }

    pub fn library(&self) -> Result<Library> {
        Library::new(self.plugins.clone(), self.plugin_memory)
    }

    /// The workers, and behind them a runtime for I/O that lasts as long as the process.
    pub fn workers(&self) -> Result<Workers> {
        let mut io = tokio::runtime::Builder::new_multi_thread();
        let io = io.worker_threads(self.threads.div_ceil(4)).thread_name("io").enable_all().build()?;
        Ok(Workers::new(self.threads, Box::leak(Box::new(io)).handle().clone())?)
    }

    pub fn kafka(&self) -> Result<kafka::Settings> {
        Ok(kafka::Settings::new(&self.kafka, self.kafka_properties.clone())?)
    }

    pub fn redis(&self) -> Result<Arc<Redis>> {
        let own = self.redis_cert.as_ref().map(|(cert, key)| (&**cert, &**key));
        Ok(Arc::new(Redis::new(&self.redis, Tls::read(self.redis_ca.as_deref(), own)?).context("--redis")?))
    }

    pub fn registry(&self) -> Result<Option<Arc<Registry>>> {
        let registry =
            self.schema_registry.as_ref().map(|urls| Registry::new(urls, self.schema_registry_token.as_deref()));
        Ok(registry.transpose().context("--schema-registry")?.map(Arc::new))
    }

    pub fn host(&self) -> Result<Host> {
        Ok(Host {
            kafka: self.kafka()?,
            redis: self.redis()?,
            registry: self.registry()?,
            lake: Arc::new(weir_lake::Tables(Default::default())),
            state: self.state.clone(),
            servers: Arc::new(weir_engine::RealServers),
            library: Arc::new(self.library()?),
            workers: self.workers()?,
            member: None,
        })
    }
}

fn read_host_file(file: Setting) -> crate::files::Result<(HostFlags, ServeFlags, BTreeMap<String, String>)> {
    let file = file.keys(&[
        "kafka",
        "kafka_properties",
        "redis",
        "redis_ca",
        "redis_cert",
        "redis_key",
        "schema_registry",
        "schema_registry_token",
        "state",
        "plugins",
        "threads",
        "plugin_memory",
        "log_level",
        "log_format",
        "listen",
        "cluster",
        "advertise",
        "allow_env",
        "allow_file",
        "allow_location",
        "users",
        "tls_cert",
        "tls_key",
        "plain_http",
    ])?;
    let properties = file.optional("kafka_properties", |properties| {
        properties.entries()?.map(|(name, value)| Ok((name.to_owned(), value.text()?))).collect()
    })?;
    let path = |key| file.optional(key, |path| path.parse("a file"));
    let list = |key| file.or(key, Vec::new(), |all| all.one_or_more(|one| one.text()));
    let formats = [("text", Format::Text), ("json", Format::Json)];
    let flags = HostFlags {
        redis_ca: path("redis_ca")?,
        redis_cert: path("redis_cert")?,
        redis_key: path("redis_key")?,
        log_format: file.optional("log_format", |format| format.choice("format", &formats))?,
        kafka: file.optional("kafka", |servers| Ok(servers.one_or_more(|server| server.text())?.join(",")))?,
        redis: file.optional("redis", |url| url.text())?,
        schema_registry: file.optional("schema_registry", |urls| Ok(urls.one_or_more(|url| url.text())?.join(",")))?,
        schema_registry_token: file.optional("schema_registry_token", |token| token.text())?,
        state: file.optional("state", |folder| folder.text())?,
        plugins: file.optional("plugins", |folder| folder.parse("a folder"))?,
        threads: file.optional("threads", |count| count.parse("a number above zero"))?,
        plugin_memory: file.optional("plugin_memory", |size| size.size().map(ByteSize))?,
        log_level: file.optional("log_level", |level| level.parse("error, warn, info or debug"))?,
        ..HostFlags::default()
    };
    let serve = ServeFlags {
        listen: file.optional("listen", |address| address.text())?,
        cluster: file.optional("cluster", |name| name.text())?,
        advertise: file.optional("advertise", |url| url.text())?,
        allow_env: list("allow_env")?,
        allow_file: list("allow_file")?,
        allow_location: list("allow_location")?,
        access: AccessFlags {
            users: path("users")?,
            tls_cert: path("tls_cert")?,
            tls_key: path("tls_key")?,
            plain_http: file.or("plain_http", false, |flag| flag.flag())?,
        },
    };
    Ok((flags, serve, properties.unwrap_or_default()))
}

/// The bytes of memory that the machine has, or the container.
fn memory() -> Result<u64> {
    let mut system = sysinfo::System::new().context("the size of the memory is unknown: set --plugin-memory")?;
    system.refresh_memory();
    Ok(system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory))
}
