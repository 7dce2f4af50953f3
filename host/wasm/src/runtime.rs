use std::sync::Arc;

use anyhow::{Context, Result, bail};
use wasmtime::{
    Engine,
    component::{HasSelf, Linker},
};
use weir_core::{checkpoint::sha256, pipeline::Limits, plugin::PluginPin};

use crate::{
    Claim, Instance, PluginError,
    bindings::{self, PluginPre},
    budget::{Memory, MemoryBudget},
    cache::Cache,
    clock::Clock,
    compiler, footprint,
    instance::Linked,
};

/// The version of `weir:plugin` that this host implements.
const CONTRACT: &str = "1.1.0";

/// Compiles plugins. All its instances share one budget of memory.
pub struct Runtime {
    engine: Engine,
    clock: Clock,
    cache: Option<Cache>,
    budget: Arc<MemoryBudget>,
}

/// A compiled plugin.
pub struct Plugin {
    pub pin: PluginPin,
    pub binary: Vec<u8>,
    pub migrates_from: Vec<u32>,
    pub config_schema: String,
    linked: Linked,
}

impl Runtime {
    pub fn new(memory: u64) -> Result<Self> {
        let cache =
            Cache::new().inspect_err(|error| tracing::warn!("plugins will be compiled at each start: {error:#}"));
        let engine = compiler::engine()?;
        Ok(Self {
            clock: Clock::start(&engine)?,
            engine,
            cache: cache.ok(),
            budget: Arc::new(MemoryBudget::new(memory)),
        })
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
        let sha256 = sha256(&binary);
        let component = compiler::component(&self.engine, self.cache.as_ref(), &binary, &sha256)?;
        let exports = component.component_type();
        let mut exports = exports.exports(&self.engine);
        let version = exports.find_map(|(export, _)| export.strip_prefix("weir:plugin/operator@").map(str::to_owned));
        let version = version.context("it is not a Weir plugin: it does not export weir:plugin/operator")?;
        let other_contract = || format!("it is for weir:plugin@{version:.40}, and this host has {CONTRACT}");
        // A later 1.x may link, and then answer in a way that this host does not know.
        let numbers = |version: &str| Vec::from_iter(version.split('.').map(|number| number.parse::<u32>().ok()));
        anyhow::ensure!(numbers(&version) <= numbers(CONTRACT), other_contract());

        let mut linker = Linker::new(&self.engine);
        crate::wasi::link(&mut linker, &component)?;
        bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        let linked = linker.instantiate_pre(&component).and_then(PluginPre::new).map_err(anyhow::Error::from);
        let linked = Linked {
            component: linked.with_context(other_contract)?,
            footprint: footprint::of(&binary)?,
            budget: self.budget.clone(),
            clock: self.clock.clone(),
        };

        let mut instance = Instance::new(&linked, "", name, Limits::default()).context("it failed to start")?;
        let described = instance.describe().context("it failed to describe itself")?;
        let (version, state_version) = (described.version, described.state_version);
        Ok(Plugin {
            pin: PluginPin { name: name.to_owned(), version, sha256, state_version },
            binary,
            migrates_from: described.migrates_from,
            config_schema: described.config_schema,
            linked,
        })
    }
}

impl Plugin {
    /// A new instance, not yet open, whose memory is the pipeline's and whose log lines carry `label`.
    pub fn instantiate(&self, pipeline: &str, label: &str, limits: Limits) -> Result<Instance, PluginError> {
        Instance::new(&self.linked, pipeline, label, limits)
    }

    /// An empty one, for memory that the host takes on a plugin's word.
    pub fn claim(&self, pipeline: &str) -> Claim {
        Claim::new(pipeline, self.linked.budget.clone())
    }

    pub fn reads_state_version(&self, version: u32) -> bool {
        version == self.pin.state_version || self.migrates_from.contains(&version)
    }
}
