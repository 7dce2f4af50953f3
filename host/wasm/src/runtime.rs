use std::{sync::Arc, thread};

use anyhow::{Context, Result, bail};
use wasmtime::{
    Cache, CacheConfig, Config, Engine,
    component::{Component, HasSelf, Linker},
};
use weir_core::{checkpoint::sha256, pipeline::Limits, plugin::PluginPin};

use crate::{
    Instance, PluginError,
    bindings::{self, PluginPre},
    guest::Guest,
    limits::{Memory, MemoryBudget, TICK},
};

/// The version of `weir:plugin` that this host implements.
const CONTRACT: &str = "1.1.0";

/// Compiles plugins. All its instances share one budget of memory.
pub struct Runtime {
    engine: Engine,
    budget: Arc<MemoryBudget>,
}

/// A compiled plugin.
pub struct Plugin {
    pub pin: PluginPin,
    pub binary: Vec<u8>,
    pub migrates_from: Vec<u32>,
    pub config_schema: String,
    pub(crate) linked: PluginPre<Guest>,
    pub(crate) budget: Arc<MemoryBudget>,
}

impl Runtime {
    pub fn new(memory: u64) -> Result<Self> {
        let mut cache = CacheConfig::new();
        // By default a plugin that is often loaded gets compressed again, with a second of CPU at some start.
        cache.with_optimized_compression_usage_counter_threshold(u64::MAX);
        let cache =
            Cache::new(cache).inspect_err(|error| tracing::warn!("plugins will be compiled at each start: {error:#}"));
        let mut config = Config::new();
        config.epoch_interruption(true).cache(cache.ok());

        let engine = Engine::new(&config)?;

        let clock = engine.weak();
        thread::Builder::new().name("plugin-clock".into()).spawn(move || {
            while clock.upgrade().inspect(Engine::increment_epoch).is_some() {
                thread::sleep(TICK);
            }
        })?;
        Ok(Self { engine, budget: Arc::new(MemoryBudget::new(memory)) })
    }

    pub fn memory(&self, pipeline: &str) -> Memory {
        self.budget.of(pipeline)
    }

    /// Compiles a component, or takes it from the cache, and asks it to describe itself.
    pub fn load(&self, name: &str, binary: Vec<u8>) -> Result<Plugin> {
        match binary.get(..8) {
            Some([0, b'a', b's', b'm', _, _, 1, 0]) => {}
            Some([0, b'a', b's', b'm', ..]) => bail!("it is a core Wasm module: wrap it as a component first"),
            _ => bail!("it is not a WebAssembly file"),
        }
        let component =
            compilers()?.install(|| Component::from_binary(&self.engine, &binary)).map_err(anyhow::Error::from);
        let component = component.context("it is not a valid component; the file may be cut short")?;
        let exports = component.component_type();
        let mut exports = exports.exports(&self.engine);
        let version = exports.find_map(|(export, _)| export.strip_prefix("weir:plugin/operator@").map(str::to_owned));
        let version = version.context("it is not a Weir plugin: it does not export weir:plugin/operator")?;
        let other_contract = || format!("it is for weir:plugin@{version}, and this host has {CONTRACT}");
        // A later 1.x may link, and then answer in a way that this host does not know.
        let numbers = |version: &str| Vec::from_iter(version.split('.').map(|number| number.parse::<u32>().ok()));
        anyhow::ensure!(numbers(&version) <= numbers(CONTRACT), other_contract());

        let mut linker = Linker::new(&self.engine);
        crate::wasi::link(&mut linker, &component)?;
        bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        let linked = linker.instantiate_pre(&component).and_then(PluginPre::new).map_err(anyhow::Error::from);
        let linked = linked.with_context(other_contract)?;

        let described = Instance::new(&linked, "", name, Limits::default(), &self.budget)?.describe()?;
        let (version, state_version) = (described.version, described.state_version);
        Ok(Plugin {
            pin: PluginPin { name: name.to_owned(), version, sha256: sha256(&binary), state_version },
            binary,
            migrates_from: described.migrates_from,
            config_schema: described.config_schema,
            linked,
            budget: self.budget.clone(),
        })
    }
}

/// Threads for one component, so that a slow one holds up no other. They give way to running pipelines.
fn compilers() -> Result<rayon::ThreadPool> {
    const NICENESS: i32 = 5;
    // Elsewhere it would be the whole process that gives way.
    let give_way = |_| _ = cfg!(target_os = "linux").then(|| rustix::process::nice(NICENESS));
    Ok(rayon::ThreadPoolBuilder::new().thread_name(|_| "compiler".into()).start_handler(give_way).build()?)
}

impl Plugin {
    /// A new instance, not yet open, whose memory is the pipeline's and whose log lines carry `label`.
    pub fn instantiate(&self, pipeline: &str, label: &str, limits: Limits) -> Result<Instance, PluginError> {
        Instance::new(&self.linked, pipeline, label, limits, &self.budget)
    }

    pub fn reads_state_version(&self, version: u32) -> bool {
        version == self.pin.state_version || self.migrates_from.contains(&version)
    }
}
