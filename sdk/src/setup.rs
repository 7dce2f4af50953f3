use std::{cell::RefCell, rc::Rc};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    KeyedState, Timers, Ttl,
    state::{KeyHasher, Stored},
};

/// A column of the operator's input, to read with [`Context::get`](crate::Context::get).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) is_lookup: bool,
    pub(crate) index: usize,
}

/// Where an operator declares what it needs from the host.
pub struct Setup {
    pub(crate) hasher: KeyHasher,
    pub(crate) key_fields: Vec<String>,
    pub(crate) keyed: bool,
    pub(crate) timed: bool,
    pub(crate) fields: Vec<String>,
    pub(crate) lookups: Vec<(String, Vec<String>)>,
    pub(crate) states: Vec<(String, Rc<RefCell<dyn Stored>>)>,
    pub(crate) timers: Option<Timers>,
    pub(crate) state_settings: String,
}

impl Setup {
    /// Declares state with one value for each key. The name identifies it in snapshots.
    ///
    /// # Panics
    /// If the name is taken.
    pub fn keyed<T: Serialize + DeserializeOwned + 'static>(&mut self, name: &str, ttl: Ttl) -> KeyedState<T> {
        self.timed |= ttl != Ttl::Forever;
        let state = KeyedState::new(ttl, self.hasher);
        self.register(name, state.stored());
        state
    }

    /// Declares that the operator sets timers.
    pub fn timers(&mut self) -> Timers {
        self.timed = true;
        if self.timers.is_none() {
            let timers = Timers::new(self.hasher);
            self.register("$timers", timers.stored());
            self.timers = Some(timers);
        }
        self.timers.as_ref().expect("just set").share()
    }

    /// Asks for a field that the config names, or that [`Operator::Input`](crate::Operator::Input) cannot.
    pub fn field(&mut self, path: &str) -> Field {
        let index = self.fields.iter().position(|field| field == path).unwrap_or_else(|| {
            self.fields.push(path.to_owned());
            self.fields.len() - 1
        });
        Field { is_lookup: false, index }
    }

    /// Asks for the row of one of the pipeline's `tables` whose key is the record's fields `by`. The host
    /// fetches it before [`process`](crate::Operator::process); it is [missing](crate::Kind::Missing) if there
    /// is no such row.
    pub fn lookup(&mut self, table: &str, by: &[&str]) -> Field {
        self.lookups.push((table.to_owned(), by.iter().map(|&field| field.to_owned()).collect()));
        Field { is_lookup: true, index: self.lookups.len() - 1 }
    }

    /// Asks for [`Context::key`](crate::Context::key), as keyed state and timers do, and gives the last name of
    /// each key field: `category` for `product.category`.
    pub fn key(&mut self) -> Vec<String> {
        self.keyed = true;
        let last_name = |field: &String| weir_wit::path::split(field).ok()?.pop();
        let names = self.key_fields.iter().filter_map(last_name);
        names.map(|name| name.trim_start_matches('$').to_owned()).collect()
    }

    /// Asks for [`Context::time`](crate::Context::time) and the watermark, as a TTL and timers do.
    pub fn use_time(&mut self) {
        self.timed = true;
    }

    /// Names the settings that give the state its meaning. A pipeline whose other settings change keeps its
    /// state; a change in these is refused. By default any change to the config is refused.
    pub fn state_depends_on(&mut self, settings: impl Into<String>) {
        self.state_settings = settings.into();
    }

    fn register(&mut self, name: &str, state: Rc<RefCell<dyn Stored>>) {
        assert!(self.states.iter().all(|(taken, _)| taken != name), "two states are named `{name}`");
        self.keyed = true;
        self.states.push((name.to_owned(), state));
    }

    #[inline]
    pub(crate) fn prefetch(&self, hashes: &[u64]) {
        self.states.iter().for_each(|(_, state)| state.borrow().prefetch(hashes));
    }

    /// The field's column in a batch.
    #[inline]
    pub(crate) fn column(&self, field: Field) -> usize {
        usize::from(self.keyed) + if field.is_lookup { self.fields.len() } else { 0 } + field.index
    }
}
