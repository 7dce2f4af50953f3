//! The ways in which a case is run, all of which must agree.

use anyhow::{Context, Result, ensure};
use tracing::level_filters::LevelFilter;
use weir_core::batch::Batch;
use weir_engine::offline::{Offline, Version};

use super::{Case, Tester, outcome::Outcome};
use crate::log;

/// How many places an upgrade is tried at, in a case that does not say where.
const UPGRADE_PLACES: usize = 20;

const UNSTEADY: &str = "two runs of the same input differ. The output must not depend on random numbers, or on the \
    order of a `HashMap`";
const FORGETFUL: &str = "the output changes when the plugin is restored from its snapshots after every record. Keep all \
    that it remembers in state from `Setup`, and not in its own fields";
const HASTY: &str = "the output changes when the records come in one batch, so that timers fire only after them. A record \
    can come before a timer that is due: compare its `cx.time()` with the timer's";

/// One way to run a case.
#[derive(Clone, Copy)]
struct Way<'a> {
    case: &'a Case,
    version: &'a Version,
    /// The version that takes the first steps, and how many.
    before: Option<(&'a Version, usize)>,
    is_one_by_one: bool,
    restores: bool,
}

impl Tester {
    /// Gives a word for a case that passes. With `upgrades_anywhere`, an upgrade must not change its output.
    pub(super) fn check(&self, case: &Case, update: bool, upgrades_anywhere: bool) -> Result<&'static str> {
        let version = &case.with_tables(case.file.plan_with(|reference| self.find(reference, None))?)?;
        let is_upgraded = self.old.is_some() && (case.marks_upgrade() || upgrades_anywhere);
        let old = is_upgraded.then(|| self.old_version(case, version)).transpose()?;
        let plain =
            Way { case, version, before: old.as_ref().zip(case.upgrade_at), is_one_by_one: true, restores: false };
        let (outcome, _) = self.play(plain)?;

        // The plugin's log is shown once.
        let (level, _) = log::level();
        log::set_level(LevelFilter::OFF);
        let agreed = self.check_other_ways(plain, &outcome, old.as_ref().filter(|_| !case.marks_upgrade()));
        log::set_level(level);
        agreed?;
        Ok(if outcome.check_files(&case.folder, update)? { "updated" } else { "ok" })
    }

    fn check_other_ways(&self, plain: Way, outcome: &Outcome, old: Option<&Version>) -> Result<()> {
        let (again, _) = self.play(plain)?;
        outcome.must_equal(&again, ["first", "second"], UNSTEADY)?;
        let (restored, _) = self.play(Way { restores: true, ..plain }).context("with a restore after every record")?;
        outcome.must_equal(&restored, ["straight", "restored"], FORGETFUL)?;
        let (batched, _) = self.play(Way { is_one_by_one: false, ..plain }).context("with the records in one batch")?;
        outcome.clone().sorted().must_equal(&batched.sorted(), ["one by one", "in a batch"], HASTY)?;

        let (Some(old), steps) = (old, plain.case.steps.len()) else { return Ok(()) };
        for at in (1..=steps).step_by(steps.div_ceil(UPGRADE_PLACES).max(1)) {
            let after = |first| anyhow::Ok(self.play(Way { before: Some((first, at)), ..plain })?.1);
            let upgraded = after(old).with_context(|| format!("with an upgrade after {at} of {steps} lines"))?;
            let finding = format!(
                "an upgrade after {at} of {steps} lines changes the output that follows. If that is meant, write a case \
                 with the line {{\"$upgrade\": true}}"
            );
            after(plain.version)?.must_equal(&upgraded, ["new all along", "upgraded"], &finding)?;
        }
        Ok(())
    }

    /// The case's pipeline with the earlier plugin, if a host would let the present one take over from it.
    fn old_version(&self, case: &Case, new: &Version) -> Result<Version> {
        let own = case.old_file()?;
        let plan = own.as_ref().unwrap_or(&case.file).plan_with(|reference| self.find(reference, self.old.as_ref()));
        let plan =
            plan.context("the earlier plugin does not fit. If it needs another pipeline, add old-pipeline.yaml")?;
        let topics = |plan: &weir_engine::Plan| plan.pipeline.source.to_string();
        ensure!(topics(&plan) == topics(&new.plan), "old-pipeline.yaml must have the same source topics");
        new.plan
            .succeed(&plan, &[])
            .map_err(|mistake| case.file.explain(mistake.into()))
            .context("a host would refuse the upgrade")?;
        case.with_tables(plan)
    }

    /// Gives all the output, and the part of it that follows the upgrade.
    fn play(&self, Way { case, version, before, is_one_by_one, restores }: Way) -> Result<(Outcome, Outcome)> {
        let (mut offline, mut input) = (Offline::new(&self.workers, case.partitions()), case.steps.iter());
        offline.is_one_by_one = is_one_by_one;
        let (mut all, mut after, mut before) = (Outcome::default(), Outcome::default(), before);
        loop {
            let (own, steps) = before.unwrap_or((version, usize::MAX));
            let stretch = if restores { steps.min(1) } else { steps };
            let write = |batch: &Batch| {
                all.add(&own.plan, batch);
                if before.is_none() {
                    after.add(&own.plan, batch);
                }
                Ok(())
            };
            if offline.run(own, &mut input, stretch, write).map_err(|fault| case.file.explain(fault.into()))? {
                return Ok((all, after));
            }
            before = before.map(|(old, steps)| (old, steps - stretch)).filter(|&(_, steps)| steps > 0);
        }
    }
}
