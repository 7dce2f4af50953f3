//! The beginning and the end of a division.

use std::sync::Arc;

use weir_core::{
    checkpoint::{Manifest, OperatorState},
    pipeline::exchange_topic,
    positions::TopicExtent,
    tasks::{Division, Inboxes},
};
use weir_io::{
    Fault,
    kafka::{Kafka, Place, Writer},
};

use super::{
    super::{Ending, Run, followers::Followers, manifest::Standing, tables, takeover::Takeover},
    Leading,
};
use crate::{Error, halt::Halt, tasks::Closed};

/// What a start does with a division that it finds.
pub enum Found {
    /// It goes on, at least until its tasks have settled.
    Kept { is_outdated: bool },
    /// If its tasks had not settled, a savepoint takes the place of `whole`.
    Closed(Box<Closed>),
}

impl Run<'_> {
    /// After the fence, when the last commit has a division.
    pub(in super::super) fn meet_division(
        &self,
        (cluster, writer): (&dyn Kafka, &mut dyn Writer),
        own: &Manifest,
        sources: &[TopicExtent],
    ) -> Result<Found, Error> {
        let (division, claim) = (own.division.as_ref().expect("it is divided"), self.claim.as_ref().expect("claimed"));
        let (whole, is_settled) = self.stored.view(cluster, own.clone())?;
        let is_rewind = self.pending_savepoint(Some(own)).is_some();
        if !is_rewind {
            self.adopt_plugins(&whole, &self.stored.store)?;
        }
        let plan = self.versions().running.plan.clone();
        let has_same_tasks = plan.tasks(self.host, sources)? == division.tasks;
        let is_same = division.edition == Some(plan.edition());
        if is_rewind || is_settled && (whole.finished || !is_same || !has_same_tasks) {
            let closed = self.stored.close(cluster, writer, claim, own, || !self.handle.stop.is_cancelled())?;
            return Ok(Found::Closed(Box::new(closed)));
        }
        // What is between the tasks can go to a new version, if it still goes to the same shards.
        let places: Vec<_> = plan.pipeline.sinks.iter().filter_map(weir_core::sink::Sink::place).collect();
        let keeps_all = plan.inherit(&whole, &[]).is_ok() && whole.places.iter().all(|place| places.contains(place));
        if !is_same && (plan.cut_names() != division.cuts || !keeps_all) {
            return Err(Fault::fatal(
                "the last run ended with records between its tasks, and the file has since changed a key, dropped state or \
                 removed a sink. Run the earlier file and stop it, and then make the change. Or go on from a savepoint",
            )
            .into());
        }
        self.stored.keep_plugins(&plan)?;
        Ok(Found::Kept { is_outdated: !has_same_tasks })
    }

    /// Commits where the pipeline stands, whole, and describes its division.
    pub(in super::super) fn divide(&self, takeover: Takeover, tasks: u32) -> Result<Leading, Error> {
        let Takeover { cluster, mut writer, tables, sources, parent, base, positions, mut snapshot, .. } = takeover;
        let (claim, name) = (self.claim.as_ref().expect("claimed"), &self.pipeline.name);
        let plan = self.versions().running.plan.clone();
        let on_trial = self.versions().on_trial;
        let cuts = plan.cut_names();
        cluster.prepare_tasks(self.host.workers.io(), name, &sources, tasks, !cuts.is_empty())?;
        let inboxes = || {
            let topic = exchange_topic(name);
            let shape =
                cluster.describe(&[&topic])?.remove(&topic).ok_or_else(|| Fault::passing("a new topic has gone"))?;
            let partitions: Vec<_> = (0..tasks as i32).map(|task| (&*topic, task)).collect();
            Ok::<_, Fault>(Inboxes { topic_id: shape.id, starts: cluster.offsets(&partitions, Place::End)? })
        };
        let inboxes = (!cuts.is_empty()).then(inboxes).transpose()?;

        let inherited = std::mem::take(&mut snapshot.operators);
        snapshot.operators.extend(
            plan.operators.iter().map(|own| OperatorState {
                id: own.spec.id.clone(),
                plugin: own.plugin.pin.clone(),
                meaning: own.meaning.clone(),
                shards: inherited
                    .iter()
                    .find(|kept| kept.id == own.spec.id)
                    .map(|kept| kept.shards.clone())
                    .unwrap_or_default(),
            }),
        );
        let inputs = sources.iter().map(|topic| topic.name.clone()).collect();
        let standing = Standing { inputs, positions: &positions, plan: (!on_trial).then_some(&plan), snapshot };
        let mut whole = self.manifest(base.as_deref(), standing);
        tables::note_chains(&tables, &mut whole);
        let (whole, hash) = self.stored.commit(&mut *writer, claim, parent, whole)?;
        self.stored.record(claim, &whole, &hash)?;

        let division = Division {
            from: whole.id,
            first_tasks: Division::first_tasks(tasks, &positions),
            edition: (!on_trial).then(|| plan.edition()),
            is_closing: false,
            tasks,
            cuts,
            inboxes,
        };
        Ok(Leading { cluster, writer, own: Manifest { division: Some(division), ..whole }, is_outdated: false })
    }

    /// Makes the tasks' checkpoints the pipeline's own, and sees that every sink has had all of it.
    pub(super) fn join(
        &mut self,
        Leading { cluster, mut writer, own, .. }: Leading,
        ending: Option<Ending>,
    ) -> Result<(), Error> {
        let (claim, waits) = (self.claim.as_ref().expect("claimed"), || !self.handle.stop.is_cancelled());
        let closed = self.stored.close(&*cluster, &mut *writer, claim, &own, waits)?;
        let Closed { claim, last, mut whole, is_settled } = closed;
        self.claim = Some(claim);
        let claim = self.claim.as_ref().expect("just set");
        if !is_settled {
            return Err(Fault::passing("a task sent more records as the pipeline was being joined").into());
        }
        self.resume_task_chains(&mut whole, false)?;
        let (whole, hash) = self.stored.commit(&mut *writer, claim, Some(last.id), whole)?;
        let (whole, halt) = (Arc::new(whole), Halt::default());
        self.handle.status.send_modify(|status| status.checkpoint = Some((whole.clone(), crate::now())));
        if ending == Some(Ending::Stopped) {
            self.stored.keep_restore_point(claim, "stop", &whole)?;
        }
        let followers = Followers::start(self, claim, cluster, &halt).inspect_err(|_| halt.end())?;
        self.heed_giving_up(&halt);
        followers.follow(whole, hash);
        self.host.wait(followers.finish());
        let outcome = halt.check();
        halt.end();
        Ok(outcome.and_then(|()| self.note_delivery())?)
    }
}
