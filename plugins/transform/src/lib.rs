//! The everyday changes to a record, as a list of steps that each see the ones before.
//!
//! The steps work on a draft that has only the top-level fields which they name. What they changed there goes back to the
//! host as edits, so the rest of the record is neither parsed nor moved.

mod config;
mod convert;
mod draft;
mod node;
mod steps;

use config::Config;
use draft::{Draft, Reach};
use steps::Step;
use weir_sdk::prelude::*;

struct Transform {
    steps: Vec<Step>,
    reach: Reach,
}

impl Operator for Transform {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let steps = config.steps()?;
        Ok(Self { reach: Reach::of(&steps, setup), steps })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        let mut draft = Draft::read(&self.reach, cx);
        self.steps.iter().try_for_each(|step| step.apply(&mut draft))?;
        draft.write(cx)
    }
}

weir_sdk::export!(Transform);

#[cfg(test)]
mod tests;
