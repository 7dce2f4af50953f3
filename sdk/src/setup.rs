use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    KeyedState, ListState, MapState, OperatorState, Snapshot, Timers, Ttl,
    state::{KeyHasher, Stored},
};

/// A column of the operator's input, to read with [`Context::get`](crate::Context::get).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) is_lookup: bool,
    pub(crate) index: usize,
}

/// Where [`Kept::to`](crate::Kept::to) can send a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SideOutput(pub(crate) u32);

/// A number that the host shows with the operator's own counts. It is not state: it starts at zero with each run.
#[derive(Clone, Default)]
pub struct Counter(pub(crate) Rc<Cell<u64>>);

impl Counter {
    /// Adds to it.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.set(self.0.get().saturating_add(amount));
    }
}

/// Where an operator declares what it needs from the host.
pub struct Setup {
    /// As JSON. Only windows and the component's exports read it.
    #[cfg_attr(not(any(target_arch = "wasm32", feature = "windows")), allow(dead_code))]
    pub(crate) config: String,
    pub(crate) hasher: KeyHasher,
    pub(crate) key_fields: Vec<String>,
    pub(crate) keyed: bool,
    pub(crate) allows_no_key: bool,
    pub(crate) timed: bool,
    /// Whether its input is a change stream, and whether its results are.
    pub(crate) changes: (bool, bool),
    /// `$op`, once it has been asked for.
    pub(crate) op: Option<Field>,
    pub(crate) fields: Vec<String>,
    pub(crate) lookups: Vec<(String, Vec<String>)>,
    pub(crate) states: Vec<(String, Rc<RefCell<dyn Stored>>)>,
    pub(crate) timers: Option<Timers>,
    pub(crate) state_settings: Option<String>,
    pub(crate) side_outputs: Vec<String>,
    pub(crate) counters: Vec<(String, Counter)>,
}

impl Setup {
    pub(crate) fn new(config: &str, key_fields: Vec<String>, seed: u64, takes_changes: bool) -> Self {
        Self {
            config: config.to_owned(),
            hasher: KeyHasher::new(seed),
            key_fields,
            keyed: false,
            allows_no_key: false,
            timed: false,
            changes: (takes_changes, takes_changes),
            op: None,
            fields: Vec::new(),
            lookups: Vec::new(),
            states: Vec::new(),
            timers: None,
            state_settings: None,
            side_outputs: Vec::new(),
            counters: Vec::new(),
        }
    }

    /// Declares state with one value for each key. The name identifies it in snapshots.
    ///
    /// # Panics
    /// If the name is taken.
    pub fn keyed<T: Serialize + DeserializeOwned + 'static>(&mut self, name: &str, ttl: Ttl) -> KeyedState<T> {
        let state = KeyedState::new(ttl, self.hasher);
        self.register_keyed(name, ttl, state.stored());
        state
    }

    /// The same, with a list for each key.
    pub fn list<T: Serialize + DeserializeOwned + 'static>(&mut self, name: &str, ttl: Ttl) -> ListState<T> {
        ListState(self.map(name, ttl))
    }

    /// The same, with a map for each key.
    pub fn map<K, V>(&mut self, name: &str, ttl: Ttl) -> MapState<K, V>
    where
        K: Ord + Clone + Serialize + DeserializeOwned + 'static,
        V: Serialize + DeserializeOwned + 'static,
    {
        let state = MapState::new(ttl, self.hasher);
        self.register_keyed(name, ttl, state.stored());
        state
    }

    /// Declares state with one value for each shard, which starts as `initial` and writes its own snapshots.
    ///
    /// # Panics
    /// If the name is taken.
    pub fn operator_state<T: Snapshot + 'static>(&mut self, name: &str, initial: T) -> OperatorState<T> {
        let state = OperatorState::new(initial);
        self.register(name, state.stored());
        state
    }

    /// Declares a side output. A sink takes it with `from: ID.NAME`, where `ID` is the operator's.
    ///
    /// # Panics
    /// Unless the name is up to 32 letters, digits, `-` and `_`.
    pub fn side_output(&mut self, name: &str) -> SideOutput {
        assert!(weir_wit::is_word(name), "a side output's name is {}, not `{name}`", weir_wit::WORD);
        SideOutput(place_of(&mut self.side_outputs, name) as u32)
    }

    /// Declares a counter.
    ///
    /// # Panics
    /// Unless the name is up to 32 letters, digits, `-` and `_`.
    pub fn counter(&mut self, name: &str) -> Counter {
        assert!(weir_wit::is_word(name), "a counter's name is {}, not `{name}`", weir_wit::WORD);
        let counter = Counter::default();
        self.counters.push((name.to_owned(), counter.clone()));
        counter
    }

    /// Declares that the operator sets timers.
    pub fn timers(&mut self) -> Timers {
        self.timed = true;
        if self.timers.is_none() {
            let timers = Timers::new(self.hasher);
            self.register_keyed("$timers", Ttl::Forever, timers.stored());
            self.timers = Some(timers);
        }
        self.timers.as_ref().expect("just set").share()
    }

    /// Asks for a field that the config names, or that [`Operator::Input`](crate::Operator::Input) cannot.
    pub fn field(&mut self, path: &str) -> Field {
        Field { is_lookup: false, index: place_of(&mut self.fields, path) }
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

    /// Lets the operator have no `key` in the pipeline file. All records then have one key, and go to one shard.
    pub fn allow_no_key(&mut self) {
        self.allows_no_key = true;
    }

    /// Whether the records are changes to rows, as Debezium's are. It also asks for [`Context::op`](crate::Context::op).
    pub fn takes_changes(&mut self) -> bool {
        self.op = self.changes.0.then(|| self.field("$op"));
        self.changes.0
    }

    /// Says whether the operator's results are changes, each with an [`Op`](crate::Op). By default they are as its input.
    pub fn declare_changes(&mut self, changes: bool) {
        self.changes.1 = changes;
    }

    /// Whether the operator's results are changes, by what has been declared so far.
    pub fn gives_changes(&self) -> bool {
        self.changes.1
    }

    /// Asks for [`Context::time`](crate::Context::time) and the watermark, as a TTL and timers do.
    pub fn use_time(&mut self) {
        self.timed = true;
    }

    /// Names the settings that give the state its meaning. A pipeline whose other settings change keeps its
    /// state; a change in these is refused. By default any change to the config is refused.
    pub fn state_depends_on(&mut self, settings: impl Into<String>) {
        self.state_settings = Some(settings.into());
    }

    #[cfg(any(target_arch = "wasm32", feature = "windows"))]
    pub(crate) fn state_settings(&self) -> &str {
        self.state_settings.as_ref().unwrap_or(&self.config)
    }

    fn register_keyed(&mut self, name: &str, ttl: Ttl, state: Rc<RefCell<dyn Stored>>) {
        self.keyed = true;
        self.timed |= ttl != Ttl::Forever;
        self.register(name, state);
    }

    fn register(&mut self, name: &str, state: Rc<RefCell<dyn Stored>>) {
        assert!(self.states.iter().all(|(taken, _)| taken != name), "two states are named `{name}`");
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

/// Adds the name if it is new.
fn place_of(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.to_owned());
        names.len() - 1
    })
}
