use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Context, Millis, Result, Setup};

/// A stream operator. The host runs one for each shard, and gives each key's records to one shard.
///
/// Only the state and the timers that [`Setup`] gives survive a restart. Keep nothing else in `self` but settings and
/// caches.
pub trait Operator: Sized + 'static {
    /// The operator's `config` in the pipeline file. An unknown key is an error.
    type Config: DeserializeOwned + JsonSchema;

    /// What [`process`](Self::process) reads of a record.
    ///
    /// For a struct the host decodes only its fields, and `#[serde(rename = "a.b")]` reaches a nested one, or
    /// `$key`, `$header.NAME`, `$topic`, `$partition`, `$offset` or `$timestamp`. `()` reads nothing. Any
    /// other type is read from the whole value, which is slower. A record that does not fit is a dead letter.
    type Input<'a>: Deserialize<'a>;

    /// Raise it when a type in the operator's state changes. The host refuses state of any other version, unless
    /// [`MIGRATES_FROM`](Self::MIGRATES_FROM) lists it.
    const STATE_VERSION: u32 = 1;

    /// The other state versions that the operator reads. Give each state whose type differs in one of them a
    /// [`migration`](crate::KeyedState::with_migration).
    const MIGRATES_FROM: &[u32] = &[];

    /// Checks the config, and declares state, timers, fields and tables.
    fn open(config: Self::Config, setup: &mut Setup) -> Result<Self>;

    /// Handles a record, which is dropped unless you [`keep`](Context::keep) it.
    ///
    /// An error makes it a dead letter and takes back what was emitted for it. Changes to state stay. One from
    /// [`stop`] fails the pipeline instead.
    fn process(&mut self, input: Self::Input<'_>, cx: &mut Context) -> Result<()>;

    /// Handles a timer that the watermark has reached, under the key that set it. An error fails the pipeline.
    fn on_timer(&mut self, _time: Millis, _cx: &mut Context) -> Result<()> {
        Ok(())
    }
}

/// An error for [`Operator::process`] that fails the pipeline, for when going on without the record would be wrong.
pub fn stop(message: impl std::fmt::Display) -> crate::Error {
    crate::Error::new(Stop(message.to_string()))
}

#[derive(Debug)]
pub(crate) struct Stop(String);

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Stop {}
