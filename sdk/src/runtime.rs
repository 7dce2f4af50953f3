//! Drives an [`Operator`] by the batch contract, for the real host and the test harness alike.

use serde::Deserialize;
use weir_wit::{
    END_OF_TIME,
    answer::Change,
    batch::{Batch, Times},
};

use crate::{
    Context, Key, Millis, Operator, Result, Setup,
    config::{self, ConfigError},
    context::Output,
    state::{PREFETCHED, Progress, Scope, restore_chunk},
    value::InputShape,
};

/// `advance` says "more pending" after this many timers, or an answer of this size.
const TIMERS_AT_ONCE: usize = 4096;
const ANSWER_BYTES: usize = 256 << 10;

pub(crate) struct Runtime<O> {
    operator: O,
    pub setup: Setup,
    input: InputShape,
    snapshot: Option<Progress>,
}

impl<O: Operator> Runtime<O> {
    pub fn open(config: &str, key_fields: Vec<String>, seed: u64, takes_changes: bool) -> Result<Self, ConfigError> {
        let mut setup = Setup::new(config, key_fields, seed, takes_changes);
        let input = InputShape::of::<O::Input<'static>>();
        setup.fields.extend(input.fields().iter().map(|&field| field.to_owned()));
        let operator = O::open(config::read(config)?, &mut setup).map_err(|error| {
            error.downcast().unwrap_or_else(|other| ConfigError { path: Vec::new(), message: format!("{other:#}") })
        })?;
        Ok(Self { operator, setup, input, snapshot: None })
    }

    pub fn process(&mut self, batch: &[u8]) -> Result<Vec<u8>> {
        let (batch, setup) = (Batch::new(batch), &self.setup);
        let mut out = Output::new(batch.rows());
        let key = Key { identity: &[], form: &[] };
        let times = Times::default();
        let mut cx = Context { setup, batch: Some(batch), row: 0, key, hash: 0, times, out: &mut out };
        let key_of = |row| {
            let cell = batch.cell(0, row).bytes;
            cell.split_at(cell.len() - setup.key_fields.len())
        };
        let mut hashes = [0; PREFETCHED];
        for row in 0..batch.rows() {
            if setup.keyed && row % PREFETCHED == 0 {
                let hashes = &mut hashes[..PREFETCHED.min(batch.rows() - row)];
                hashes.iter_mut().zip(row..).for_each(|(hash, row)| *hash = setup.hasher.hash(key_of(row).0));
                setup.prefetch(hashes);
            }
            cx.row = row;
            if setup.timed {
                cx.times = batch.times(row);
            }
            if setup.keyed {
                ((cx.key.identity, cx.key.form), cx.hash) = (key_of(row), hashes[row % PREFETCHED]);
            }
            let before = cx.out.answer.size();
            let input = O::Input::deserialize(self.input.row(&batch, setup.keyed.into(), row));
            if let Err(error) =
                input.map_err(misfit::<O::Input<'static>>).and_then(|input| self.operator.process(input, &mut cx))
            {
                if error.is::<crate::operator::Stop>() {
                    return Err(error);
                }
                cx.out.answer.truncate(before);
                cx.reject("rejected", format_args!("{error:#}"));
            }
        }
        Ok(self.finish(out))
    }

    pub fn advance(&mut self, watermark: Millis) -> Result<Vec<u8>> {
        let (setup, mut out, mut identity) = (&self.setup, Output::new(0), Vec::new());
        if let Some(timers) = &setup.timers {
            let mut fired = 0;
            loop {
                if fired % PREFETCHED == 0 {
                    setup.prefetch(&timers.upcoming(watermark, setup.hasher));
                }
                let Some(timer) = timers.take_due(watermark, &mut identity) else { break };
                let key = Key { identity: &identity, form: &timer.form };
                let times = Times { event: timer.time, stream: timer.time, watermark: timer.time };
                let hash = setup.hasher.hash(&identity);
                let mut cx = Context { setup, batch: None, row: 0, key, hash, times, out: &mut out };
                self.operator.on_timer(timer.time, &mut cx)?;
                fired += 1;
                if fired == TIMERS_AT_ONCE || out.answer.size() >= ANSWER_BYTES {
                    return Ok(self.finish(out));
                }
            }
        }
        // Only now: a timer must still see the entries that expire after its time.
        setup.states.iter().for_each(|(_, state)| state.borrow_mut().expire(watermark));
        Ok(self.finish(out))
    }

    fn finish(&self, Output { mut answer, .. }: Output) -> Vec<u8> {
        for (name, counter) in self.setup.counters.iter().filter(|(_, counter)| counter.0.get() > 0) {
            answer.push(0, Change::Count { name: name.as_bytes(), amount: counter.0.take() });
        }
        answer.finish(self.setup.states.iter().map(|(_, state)| state.borrow().wake()).min().unwrap_or(END_OF_TIME))
    }

    /// The next chunk, or None when the snapshot is complete.
    pub fn snapshot(&mut self, scope: Scope) -> Result<Option<Vec<u8>>> {
        let chunk = self.snapshot.get_or_insert_default().next_chunk(&self.setup.states, scope)?;
        if chunk.is_none() {
            self.snapshot = None;
        }
        Ok(chunk)
    }

    pub fn restore(&mut self, chunk: &[u8], state_version: u32, watermark: Millis) -> Result<()> {
        let current = O::STATE_VERSION;
        crate::ensure!(
            state_version == current || O::MIGRATES_FROM.contains(&state_version),
            "it reads state version {current}, not {state_version}"
        );
        restore_chunk(&self.setup.states, chunk, state_version, watermark)
    }
}

#[cold]
fn misfit<Input>(why: serde::de::value::Error) -> crate::Error {
    let name = std::any::type_name::<Input>().split('<').next().and_then(|path| path.rsplit("::").next());
    crate::anyhow!(
        "{why}. If the record is right, change the type in the plugin's `{}`: an `Option` may be null or missing, and a \
         `Decimal` takes any number",
        name.unwrap_or("Input")
    )
}
