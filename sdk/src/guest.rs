//! The WIT exports behind [`export!`](crate::export).

use std::{any::Any, cell::RefCell, marker::PhantomData};

use bindings::{
    exports::weir::plugin::operator::{
        ConfigError, Description, Guest, Lookup, Needs, Piece, Scope, Settings, Summary,
    },
    weir::plugin::host::{self, Level},
};
pub use weir_wit::guest as bindings;

use crate::{Operator, config, runtime::Runtime, state};

pub trait Package {
    type Operator: Operator;
    const NAME: &str;
    const VERSION: &str;
}

pub struct Exported<P>(PhantomData<P>);

thread_local! {
    static RUNTIME: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

impl<P: Package> Exported<P> {
    fn with<T>(call: impl FnOnce(&mut Runtime<P::Operator>) -> crate::Result<T>) -> Result<T, String> {
        RUNTIME.with_borrow_mut(|runtime| {
            let runtime = runtime.as_mut().and_then(|runtime| runtime.downcast_mut()).ok_or("it is not open")?;
            call(runtime).map_err(|error| format!("{error:#}"))
        })
    }
}

impl<P: Package> Guest for Exported<P> {
    fn describe() -> Description {
        Description {
            name: P::NAME.into(),
            version: P::VERSION.into(),
            state_version: P::Operator::STATE_VERSION,
            migrates_from: P::Operator::MIGRATES_FROM.to_vec(),
            config_schema: config::schema::<<P::Operator as Operator>::Config>(),
        }
    }

    fn open(settings: Settings) -> Result<Needs, ConfigError> {
        std::panic::set_hook(Box::new(|panic| host::log(Level::Error, &panic.to_string())));
        _ = log::set_logger(&HostLog);
        log::set_max_level(log::LevelFilter::Debug);
        let runtime =
            Runtime::<P::Operator>::open(&settings.config, settings.key, settings.seed, host::takes_changes())
                .map_err(|error| ConfigError { path: error.path, message: error.message })?;
        let setup = &runtime.setup;
        setup.side_outputs.iter().for_each(|name| host::declare_output(name));
        host::declare_changes(setup.changes.1);
        if setup.allows_no_key {
            host::allow_no_key();
        }
        let needs = Needs {
            key: setup.keyed,
            fields: setup.fields.clone(),
            lookups: setup.lookups.iter().cloned().map(|(table, by)| Lookup { table, by }).collect(),
            time: setup.timed,
            state_settings: (!setup.states.is_empty()).then(|| setup.state_settings().to_owned()),
        };
        RUNTIME.set(Some(Box::new(runtime)));
        Ok(needs)
    }

    fn restore(chunk: Vec<u8>, state_version: u32, watermark: i64) -> Result<(), String> {
        Self::with(|runtime| runtime.restore(&chunk, state_version, watermark))
    }

    fn process(batch: Vec<u8>) -> Result<Vec<u8>, String> {
        Self::with(|runtime| runtime.process(&batch))
    }

    fn advance(watermark: i64) -> Result<Vec<u8>, String> {
        Self::with(|runtime| runtime.advance(watermark))
    }

    fn snapshot(scope: Scope) -> Result<Piece, String> {
        let (full, scope) = match scope {
            Scope::Full => (true, state::Scope::FULL),
            Scope::Delta(slices) => (false, state::Scope { first: slices.first, end: slices.end, of: slices.of }),
        };
        Self::with(|runtime| {
            Ok(runtime.snapshot(scope)?.map(Piece::Chunk).unwrap_or_else(|| {
                let size = runtime.setup.states.iter().map(|(_, state)| state.borrow().size()).sum();
                Piece::Done(Summary { full, size })
            }))
        })
    }
}

struct HostLog;

impl log::Log for HostLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let level = match record.level() {
            log::Level::Error => Level::Error,
            log::Level::Warn => Level::Warn,
            log::Level::Info => Level::Info,
            log::Level::Debug | log::Level::Trace => Level::Debug,
        };
        host::log(level, &record.args().to_string());
    }

    fn flush(&self) {}
}

/// The source of randomness that the `getrandom` crate looks for by this name.
///
/// # Safety
/// `start` points to `len` writable bytes.
#[cfg(getrandom_backend = "custom")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(start: *mut u8, len: usize) -> Result<(), getrandom::Error> {
    for (at, byte) in (0..len).zip(std::iter::repeat_with(host::random).flat_map(u64::to_le_bytes)) {
        // SAFETY: `at` is below `len`.
        unsafe { start.add(at).write(byte) };
    }
    Ok(())
}
