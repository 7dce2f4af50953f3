//! One batch's way through a flow.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use weir_core::{
    END_OF_TIME, Millis,
    batch::{Batch, MAX_BATCH_BYTES, Stage},
    tasks,
    time::{Activity, CutClock, Notice, START_OF_TIME, Watermarks},
};
use weir_io::{Fault, Result};

use super::{
    Culprit, Setting, Suspects,
    answers::Answers,
    crossing::{self, Arrivals},
    exchange::{self, Routes},
    exit::{self, Exit},
    growth::{self, Growth},
    intake, lookups,
    relay::Lease,
    room::Seat,
    schemas,
    shard::Shard,
    sinks, trace,
};
use crate::lock;

/// A ticket's turns. Each is None once passed on, or if never needed.
pub struct Turns<M> {
    pub watermarks: Option<Lease<Watermarks>>,
    /// A task has one for each cut.
    pub clocks: Vec<Option<Lease<CutClock>>>,
    /// By operator, then by shard.
    pub shards: Vec<Vec<Option<Lease<Box<Shard>>>>>,
    pub exit: Option<Lease<Exit<M>>>,
}

pub struct Ticket<M> {
    setting: Arc<Setting>,
    seat: Seat,
    turns: Turns<M>,
    /// The operators' watermark before and after this batch: from the source on, and after each cut between tasks.
    spans: Vec<(Millis, Millis)>,
    /// What the first cut says of the task's partitions after this batch.
    source: Notice,
    /// The cut that a batch from other tasks enters at, and their notices.
    heard: Option<(usize, Vec<(u32, Notice)>)>,
    /// For each shard, the batch that it is given.
    packed: Vec<Vec<u8>>,
    /// Spent in `process`.
    plugin_time: Duration,
}

impl<M: Send + 'static> Ticket<M> {
    pub fn new(setting: Arc<Setting>, seat: Seat, turns: Turns<M>) -> Self {
        let (spans, source) = (vec![(START_OF_TIME, START_OF_TIME); turns.clocks.len() + 1], Notice::at(START_OF_TIME));
        setting.meter.write().batches_in_flight += 1;
        Self { setting, seat, turns, spans, source, heard: None, packed: Vec::new(), plugin_time: Duration::ZERO }
    }

    pub async fn take_in(&mut self, mut arrivals: Arrivals) -> Result<()> {
        let (started, setting) = (Instant::now(), self.setting.clone());
        let plan = &setting.version.plan;
        let index = plan.operators.partition_point(|operator| operator.stage <= arrivals.cut);
        self.heard = Some((arrivals.cut, std::mem::take(&mut arrivals.notices)));
        let batch = crossing::arrive(&setting, index, arrivals).await?;
        setting.meter.write().source_busy += started.elapsed();
        let growth = Growth::new(plan, &batch);
        self.go_on(index, (batch, growth), true).await
    }

    pub async fn run(&mut self, batch: impl FnOnce() -> Batch, activity: Activity, pace: Millis) -> Result<()> {
        let (started, plan, meter) = (Instant::now(), &self.setting.version.plan, &self.setting.meter);
        let mut batch = batch();
        if batch.arena.0.len() > MAX_BATCH_BYTES {
            return Err(Fault::fatal(
                "the records of one Kafka fetch take over 2 GiB; lower the property fetch.max.bytes",
            ));
        }
        intake::prepare(plan, &mut batch);
        intake::set_aside(&self.setting.set_aside, Stage::Source, &mut batch);
        schemas::attach(&self.setting, &mut batch).await?;
        let sample = meter.sampler.before(None, &mut batch);
        intake::decode(plan, !self.setting.outlets.tables.is_empty(), &mut batch);
        sample.into_iter().for_each(|sample| sample.compare(&mut batch));
        meter.write().source_busy += started.elapsed();

        let watermarks = self.turns.watermarks.as_mut().expect("run once").hold().await;
        let before = watermarks.operators;
        if !batch.returns.is_empty() {
            watermarks.stamp_returns(&mut batch);
        } else if plan.timed {
            watermarks.stamp(&mut batch, &plan.pipeline.source.topics, &activity);
            lock(&self.setting.gauges.pace).observe(&batch, &watermarks.partitions);
            meter.write().see_watermarks(watermarks);
            let is_idle = activity.is_idle(batch.partitions.len());
            let pace = if is_idle || activity == Activity::Ended { END_OF_TIME } else { pace };
            self.source = Notice { is_idle, pace, ..self.source };
        }
        self.spans[0] = (before, watermarks.operators);
        self.turns.watermarks.take().expect("run once").pass();
        let growth = Growth::new(plan, &batch);
        self.go_on(0, (batch, growth), true).await
    }

    /// Takes a batch through the operators from `first` on, and out.
    ///
    /// When a watermark closes more than an answer holds, the results go ahead in pieces, so that memory stays
    /// bounded. Only the `last` piece brings the watermark, and ends this ticket's turns.
    fn go_on(
        &mut self,
        first: usize,
        (mut batch, mut growth): (Batch, Growth),
        last: bool,
    ) -> BoxFuture<'_, Result<()>> {
        async move {
            let setting = self.setting.clone();
            let plan = &setting.version.plan;
            // The most that one operator has added to the batch, and its index.
            let mut most_added = (0, first.saturating_sub(1));
            for (index, operator) in plan.operators.iter().enumerate().skip(first) {
                exchange::assign_shards(operator, &mut batch);
                if setting.outlets.has_kafka() {
                    exchange::check_partitions(operator, index, &mut batch)?;
                }
                if let Some(seat) = setting.seat.filter(|_| operator.is_cut) {
                    self.cross(seat, (index, operator.stage - 1), &mut batch, last).await?;
                }
                let mut skipping = intake::take_skipping(&mut batch, index);
                batch.tallies[index].received += batch.live.len() as u64;
                let started = Instant::now();
                lookups::fill(&setting, index, &mut batch, &mut growth, &mut self.seat).await?;
                batch.tallies[index].busy += started.elapsed();
                loop {
                    let before = setting.is_traced.then(|| trace::Before::of(&batch));
                    let sample = setting.meter.sampler.before(Some(&operator.spec.id), &mut batch);
                    let size = growth.size(&batch);
                    let is_pending = self.visit_shards(index, &mut batch, &mut growth, last).await?;
                    most_added = most_added.max((growth.size(&batch) - size, index));
                    sample.into_iter().for_each(|sample| sample.compare(&mut batch));
                    before.into_iter().for_each(|before| before.compare(index, &mut batch));
                    intake::put_back(&mut batch, &mut skipping);
                    if !is_pending {
                        break;
                    }
                    let mut next = Batch::new(batch.partitions.clone());
                    intake::prepare(plan, &mut next);
                    let piece = (std::mem::replace(&mut batch, next), growth);
                    growth = Growth::new(plan, &batch);
                    self.go_on(index + 1, piece, false).await?;
                }
            }
            let started = Instant::now();
            exit::apply_edits(&setting, &mut batch, &mut growth)
                .map_err(|why| plan.operators[most_added.1].failure(", as its edits were written", why))?;
            let drafts = sinks::pack(&setting, &mut batch).await?;
            setting.meter.write().sink_busy += started.elapsed();
            setting.gauges.batch_size.observe(plan, batch.read(), batch.arena.0.len(), self.plugin_time);
            self.turns
                .exit
                .as_mut()
                .expect("the last piece is last")
                .hold()
                .await
                .deliver(&setting, batch, drafts)
                .await?;
            if last {
                self.turns.exit.take().expect("just held").pass();
            }
            Ok(())
        }
        .boxed()
    }

    /// Leaves in the batch what is this task's, and with `last` moves the cut's clock on.
    async fn cross(
        &mut self,
        seat: tasks::Seat,
        (index, cut): (usize, usize),
        batch: &mut Batch,
        last: bool,
    ) -> Result<()> {
        let (before, after) = self.spans[cut];
        // A task has partitions only before the first cut.
        let own = Notice { watermark: after, ..if cut == 0 { self.source } else { Notice::at(after) } };
        let earlier = Notice { watermark: before, is_idle: false, ..own };
        let heard = self.heard.take_if(|(entry, _)| *entry == cut).map(|(_, notices)| notices);
        if heard.is_none() {
            crossing::depart(
                &self.setting.version.plan,
                seat,
                (index, cut),
                batch,
                (earlier, if last { own } else { earlier }),
            );
        }
        crossing::stay(seat, batch)?;
        let clock = self.turns.clocks[cut].as_mut().expect("the last piece is last").hold().await;
        clock.stamp(batch);
        let before = clock.watermark;
        if last {
            clock.hear(heard.unwrap_or_else(|| vec![(seat.task, own)]));
        }
        self.spans[cut + 1] = (before, clock.watermark);
        self.turns.clocks[cut].take_if(|_| last).into_iter().for_each(Lease::pass);
        Ok(())
    }

    /// Gives each shard its rows, and with `last` the watermark. True if some shard has more to emit.
    async fn visit_shards(&mut self, index: usize, batch: &mut Batch, growth: &mut Growth, last: bool) -> Result<bool> {
        let (plan, leases) = (&self.setting.version.plan, &mut self.turns.shards[index]);
        let operator = &plan.operators[index];
        let span = self.spans[operator.stage.min(self.spans.len() - 1)];
        let routes = match leases.iter().position(Option::is_some).filter(|_| operator.is_stateless()) {
            Some(only) => Routes::all_to(only, batch, leases.len()),
            None => Routes::new(batch, leases.len()),
        };
        let is_suspect = self.setting.suspects.overlap(batch);
        let packed_size = exchange::packed_size(operator, batch);
        growth.add(packed_size);
        growth.check(batch).map_err(|why| operator.failure(", as its fields were gathered", why))?;
        exchange::pack(operator, batch, &routes, &mut self.packed);
        let (earlier, mut advancing) = (self.plugin_time, Duration::ZERO);
        let (mut answers, mut pending) = (Answers::new(plan, index, batch, growth, span), false);
        for (number, turn) in leases.iter_mut().enumerate() {
            let rows = routes.rows(number);
            let Some(lease) = turn.as_mut().filter(|_| last || !rows.is_empty()) else { continue };
            let shard = lease.hold().await;
            for rows in rows.chunks(if is_suspect { 1 } else { usize::MAX }) {
                self.setting.halt.check()?;
                if is_suspect {
                    exchange::pack_one(operator, answers.batch, rows[0], &mut self.packed[number]);
                }
                let started = Instant::now();
                let processed = shard.process(&self.packed[number], |answer| answers.apply(number, rows, answer));
                self.plugin_time += started.elapsed();
                processed.map_err(|why| {
                    let culprit = match rows {
                        &[record] => answers.batch.address_of(record).map(Culprit::Record),
                        _ => Some(Culprit::Among(Suspects::of(answers.batch))),
                    };
                    if let Some(culprit) = culprit {
                        _ = self.setting.gauges.culprit.set(culprit);
                    }
                    shard.failure(operator, &exchange::describe(answers.batch, rows), why)
                })?;
            }
            if last && operator.needs.time && shard.is_due(span.1) {
                // Nothing here need wait, and a task is cancelled only when it does.
                self.setting.halt.check()?;
                let started = Instant::now();
                let advanced = shard.advance(operator, span.1, |answer| answers.apply(number, &[], answer));
                advancing += started.elapsed();
                advanced.map_err(|why| shard.failure(operator, "advancing the watermark", why))?;
                if shard.is_due(span.1) {
                    pending = true;
                    continue;
                }
            }
            if last {
                turn.take().expect("just held").pass();
            }
        }
        answers.finish().map_err(|why| operator.failure(", as its answers were applied", why))?;
        growth.remove(packed_size);
        if packed_size > growth::STEP {
            self.packed.clear();
        }
        batch.tallies[index].busy += self.plugin_time - earlier + advancing;
        Ok(pending)
    }
}

impl<M> Drop for Ticket<M> {
    fn drop(&mut self) {
        self.setting.meter.write().batches_in_flight -= 1;
    }
}
