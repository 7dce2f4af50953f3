//! Makes native code of a component, outside the host's process.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZero,
    thread,
};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use wasmtime::{Config, Engine, OutOfMemory, component::Component};

use crate::{Chore, cache::Cache};

pub const COMPILE: Chore = Chore {
    name: "compiling it",
    memory: ByteSize::gib(2),
    cpu_seconds: 300,
    output: ByteSize::mib(512),
    work: compile,
};
/// Each takes memory, and what compiles on a small machine must compile on a large one.
const MOST_THREADS: usize = 8;

/// Threads, garbage collection and exceptions are off too, since wasmtime is built without them.
pub fn engine() -> Result<Engine> {
    let mut config = Config::new();
    // A 64-bit memory is copied as it grows, and one instruction could fill it for longer than a call may take.
    config.epoch_interruption(true).wasm_memory64(false).relaxed_simd_deterministic(true);
    Ok(Engine::new(&config)?)
}

/// From the cache, if that has it.
pub fn component(engine: &Engine, cache: Option<&Cache>, binary: &[u8], sha256: &str) -> Result<Component> {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let key = format!("{sha256}-{:016x}", settings.finish());
    let code = match cache.and_then(|cache| cache.get(&key)) {
        Some(code) => code,
        None => COMPILE.run(binary).inspect(|code| cache.into_iter().for_each(|cache| cache.put(&key, code)))?,
    };
    #[allow(unsafe_code)]
    // SAFETY: `compile` made these bytes, in this same program. The cache gives back only what this user put there.
    Ok(unsafe { Component::deserialize(engine, code) }?)
}

fn compile(binary: &[u8]) -> Result<Vec<u8>> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    let (pool, engine) = (rayon::ThreadPoolBuilder::new().num_threads(threads).build()?, engine()?);
    match pool.install(|| engine.precompile_component(binary)) {
        Err(error) if error.is::<OutOfMemory>() => bail!("{} takes over {} of memory", COMPILE.name, COMPILE.memory),
        code => code.map_err(anyhow::Error::from).context("it is not a valid component; the file may be cut short"),
    }
}
