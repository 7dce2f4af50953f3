//! The WIT exports behind [`export!`](crate::export).

use std::{any::Any, cell::RefCell, marker::PhantomData};

use bindings::{
    exports::weir::plugin::operator::{
        ConfigError, Description, Guest, Lookup, Needs, Piece, Scope, Settings, Summary,
    },
    weir::plugin::host::{Level, log},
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
        std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
        let runtime = Runtime::<P::Operator>::open(&settings.config, settings.key, settings.seed)
            .map_err(|error| ConfigError { path: error.path, message: error.message })?;
        let setup = &runtime.setup;
        let needs = Needs {
            key: setup.keyed,
            fields: setup.fields.clone(),
            lookups: setup.lookups.iter().cloned().map(|(table, by)| Lookup { table, by }).collect(),
            time: setup.timed,
            state_settings: (!setup.states.is_empty()).then(|| setup.state_settings.clone()),
        };
        RUNTIME.set(Some(Box::new(runtime)));
        Ok(needs)
    }

    fn restore(chunk: Vec<u8>, state_version: u32, watermark: i64) -> Result<(), String> {
        Self::with(|runtime| runtime.restore(&chunk, state_version, watermark))
    }

    fn process(batch: Vec<u8>) -> Result<Vec<u8>, String> {
        Self::with(|runtime| Ok(runtime.process(&batch)))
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
