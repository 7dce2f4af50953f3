//! Shows a pipeline's offsets, and changes them while it is not running.
//!
//! A change is a checkpoint like any other: the same state under new positions, committed by the same protocol.

use std::time::Duration;

use weir_core::{
    Millis,
    checkpoint::{CheckpointId, Manifest, Offset, PartitionState},
    pipeline::{self, Start},
    positions::{Extent, TopicExtent},
    spelling,
    time::START_OF_TIME,
};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Kafka, LastCommit, Place},
};

use crate::{Host, Stored, tasks::Closed};

/// A partition that the pipeline reads.
pub struct Position {
    pub topic: String,
    topic_id: String,
    pub partition: i32,
    /// None if it has none, and so is to be read from its beginning, or after a reset from `source.start`.
    pub offset: Option<Offset>,
    pub watermark: Option<Millis>,
    pub extent: Extent,
}

pub enum Change {
    /// All partitions, or those of one topic or number.
    Move {
        to: Target,
        topic: Option<String>,
        partition: Option<i32>,
    },
    /// These partitions. With None, one is read from its beginning.
    Set(Vec<(String, i32, Option<Offset>)>),
    /// Forget offsets, watermarks and state.
    Reset,
    ResetWatermark,
}

pub enum Target {
    Offset(Offset),
    Start(Start),
}

/// What a change does.
#[derive(Default)]
pub struct Effect {
    /// Each partition that moves, and to where.
    pub moves: Vec<(Position, Option<Offset>)>,
    /// For state and output, in words.
    pub consequences: Vec<String>,
    /// What takes it back, once it has been made.
    pub restore_point: Option<CheckpointId>,
}

impl Position {
    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.partition)
    }

    pub fn lag(&self) -> u64 {
        (self.extent.end.0 - self.offset.unwrap_or(self.extent.first).0).max(0) as u64
    }
}

impl Stored<'_> {
    /// Of the topics that still exist.
    pub fn positions(&self, cluster: &dyn Kafka, checkpoint: &Manifest) -> Result<Vec<Position>> {
        let (inputs, mut positions) = (checkpoint.inputs(), Vec::new());
        let existing = cluster.describe(&inputs)?;
        let topics: Vec<_> = inputs.into_iter().filter(|&topic| existing.contains_key(topic)).map(Into::into).collect();
        for TopicExtent { name, id, partitions } in cluster.extents(&topics)? {
            for (partition, extent) in (0..).zip(partitions) {
                let state =
                    checkpoint.partitions.iter().find(|state| (&state.topic_id, state.partition) == (&id, partition));
                let watermark = state.map(|state| state.watermark).filter(|&watermark| watermark != START_OF_TIME);
                let (topic, topic_id, offset) = (name.clone(), id.clone(), state.map(|state| state.offset));
                positions.push(Position { topic, topic_id, partition, offset, watermark, extent });
            }
        }
        Ok(positions)
    }

    /// What a change would do now. The pipeline may be running.
    pub fn foresee(&self, change: &Change) -> Result<Effect> {
        let cluster = self.connect()?;
        self.apply(&*cluster, change, &mut self.require_checkpoint(&*cluster)?)
    }

    /// Commits a change, and keeps a restore point from before it.
    pub fn change_offsets(&self, change: &Change) -> Result<Effect> {
        let (host, cluster) = (self.host, self.connect()?);
        let (mut last, is_settled) =
            self.view(&*cluster, self.own_checkpoint(&*cluster)?.ok_or_else(|| self.none())?)?;
        self.apply(&*cluster, change, &mut last)?;
        self.refuse_if_running()?;
        // A reset forgets what is between tasks with all else.
        let check = |is_settled: bool| match change {
            Change::Reset => Ok(()),
            _ if is_settled => Ok(()),
            _ => Err(Fault::fatal("the last run ended with records between its tasks. Run it and stop it first")),
        };
        check(is_settled)?;
        // Keys that cannot be read are refused before the claim.
        host.wait(self.ledger.read())?;
        let claim = host.wait(self.claim(None, 0, || false))?;
        let commits = Destination::for_commits(pipeline::commit_topic(&self.name));
        let mut writer = self.fence(&*cluster, Duration::ZERO, &[&commits])?;
        let last = host.wait(self.recover(&claim, self.last_commit(&*cluster, LastCommit::Final)?, None))?;
        let last = last.ok_or_else(|| Fault::fatal("the pipeline's commit topic was emptied meanwhile"))?;
        let Closed { claim, last, whole, is_settled } = match last.division {
            Some(_) => self.close(&*cluster, &mut *writer, &claim, &last, || false)?,
            None => Closed { claim, whole: last.clone(), last, is_settled: true },
        };
        check(is_settled)?;

        let mut manifest = whole.clone();
        let effect = self.apply(&*cluster, change, &mut manifest)?;
        is_settled.then(|| self.keep_restore_point(&claim, "offsets", &whole)).transpose()?;
        let (manifest, hash) = self.commit(&mut *writer, &claim, Some(last.id), manifest)?;

        // Neither decides anything, and the next start brings both up to date.
        let recorded = self.record(&claim, &manifest, &hash).and_then(|()| host.wait(self.ledger.mark_stopped()));
        let group = manifest.mirror_group.as_ref().filter(|_| manifest.positions().next().is_some());
        let mirrored = group.map_or(Ok(()), |group| host.connect(group)?.mirror(&manifest));
        recorded.and(mirrored).unwrap_or_else(|fault| tracing::warn!("the change is committed, but: {fault}"));
        Ok(Effect { restore_point: is_settled.then_some(whole.id), ..effect })
    }

    /// For work that would take the pipeline from a host that is running it.
    pub fn refuse_if_running(&self) -> Result<()> {
        if self.host.wait(self.ledger.is_running())? {
            let advice = "Stop it first, or if `weir serve` runs it, pass --url";
            return Err(Fault::fatal(format_args!("{} is running in another process. {advice}", self.name)));
        }
        Ok(())
    }

    fn apply(&self, cluster: &dyn Kafka, change: &Change, manifest: &mut Manifest) -> Result<Effect> {
        if manifest.finished && !matches!(change, Change::Reset) {
            return Err(Fault::fatal("the pipeline was finished by --drain, so it can only be reset"));
        }
        let positions = self.positions(cluster, manifest)?;
        let stateful = manifest.operators.iter().filter(|operator| !operator.shards.is_empty());
        let stateful = stateful.map(|operator| format!("`{}`", operator.id)).collect::<Vec<_>>().join(", ");
        let wanted = match change {
            Change::Move { to, topic, partition } => {
                self.targets(cluster, positions, to, topic.as_deref(), *partition)?
            }
            Change::Set(offsets) => exact_targets(positions, offsets)?,
            Change::Reset => return Ok(reset(manifest, positions, &stateful)),
            Change::ResetWatermark => return Ok(reset_watermark(manifest)),
        };

        let (mut effect, mut repeated, mut skipped) = (Effect::default(), 0, 0);
        for (position, to) in wanted.into_iter().filter(|(position, to)| position.offset != *to) {
            let Extent { first, end } = position.extent;
            if let Some(to) = to.filter(|to| !(first..=end).contains(to)) {
                let name = position.name();
                return Err(Fault::fatal(format_args!("{name} can be set from {first} to {end}, but not to {to}")));
            }
            let distance = to.unwrap_or(first).0 - position.offset.unwrap_or(first).0;
            (skipped, repeated) = (skipped + distance.max(0), repeated - distance.min(0));
            // This also forgets an earlier topic of the same name.
            let is_other =
                |state: &PartitionState| state.topic_id == position.topic_id && state.partition != position.partition;
            manifest.partitions.retain(|state| state.topic != position.topic || is_other(state));
            manifest.partitions.extend(to.map(|offset| PartitionState {
                topic: position.topic.clone(),
                topic_id: position.topic_id.clone(),
                partition: position.partition,
                watermark: position.watermark.unwrap_or(START_OF_TIME),
                last: None,
                offset,
            }));
            effect.moves.push((position, to));
        }
        let (has_state, is_timed) = (!stateful.is_empty(), manifest.watermark != START_OF_TIME);
        let consequences = [
            (effect.moves.is_empty(), "No offset changes.".to_owned()),
            (skipped > 0, format!("Up to {skipped} records are skipped: they are in no output, state or dead letter.")),
            (repeated > 0, format!("Up to {repeated} records are read again, so their output can be written again.")),
            (
                repeated > 0 && has_state,
                format!(
                    "The state of {stateful} is kept, and has seen them: a dedup drops them, and a total counts them \
                 twice. To take the state back too, start from a savepoint, or reset."
                ),
            ),
            (
                repeated > 0 && is_timed,
                "The watermark stays, so those whose windows have closed are dead letters.".into(),
            ),
        ];
        effect.consequences = consequences.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words).collect();
        Ok(effect)
    }

    /// A partition for which a group or another job has no offset stays where it is.
    fn targets(
        &self,
        cluster: &dyn Kafka,
        mut positions: Vec<Position>,
        to: &Target,
        topic: Option<&str>,
        partition: Option<i32>,
    ) -> Result<Vec<(Position, Option<Offset>)>> {
        let all: Vec<_> = positions.iter().map(Position::name).collect();
        positions.retain(|own| {
            topic.is_none_or(|topic| topic == own.topic) && partition.is_none_or(|number| number == own.partition)
        });
        if positions.is_empty() {
            let asked = topic.map(str::to_owned).into_iter().chain(partition.map(|number| number.to_string()));
            return Err(unknown_partition(&asked.collect::<Vec<_>>().join(":"), &all));
        }
        let offsets = match to {
            Target::Offset(offset) => vec![Some(*offset); positions.len()],
            Target::Start(start) => locate(
                self.host,
                cluster,
                start,
                &positions.iter().map(|own| (&*own.topic, own.partition)).collect::<Vec<_>>(),
            )?,
        };
        Ok(positions.into_iter().zip(offsets).filter(|(_, offset)| offset.is_some()).collect())
    }
}

fn exact_targets(
    positions: Vec<Position>,
    offsets: &[(String, i32, Option<Offset>)],
) -> Result<Vec<(Position, Option<Offset>)>> {
    let all: Vec<_> = positions.iter().map(Position::name).collect();
    let offsets = offsets.iter().map(|(topic, partition, offset)| (format!("{topic}:{partition}"), *offset));
    let offsets: std::collections::BTreeMap<_, _> = offsets.collect();
    if let Some(unknown) = offsets.keys().find(|name| !all.contains(name)) {
        return Err(unknown_partition(unknown, &all));
    }
    Ok(positions.into_iter().filter_map(|position| offsets.get(&position.name()).map(|&to| (position, to))).collect())
}

fn unknown_partition(asked: &str, all: &[String]) -> Fault {
    Fault::fatal(spelling::unknown("partition", asked, all.iter().take(20).map(|name| &**name)))
}

fn reset(manifest: &mut Manifest, positions: Vec<Position>, stateful: &str) -> Effect {
    manifest.inputs = manifest.inputs().into_iter().map(str::to_owned).collect();
    manifest.operators.iter_mut().for_each(|operator| operator.shards.clear());
    (manifest.partitions, manifest.watermark) = (Vec::new(), START_OF_TIME);
    (manifest.finished, manifest.probation) = (false, Some(0));
    let dropped = (!stateful.is_empty()).then(|| format!("The state of {stateful} is dropped, with any open windows."));
    let again = "The pipeline begins again at `source.start`, and writes its output from there again.".to_owned();
    let moves = positions.into_iter().map(|position| (position, None)).collect();
    Effect { moves, consequences: dropped.into_iter().chain([again]).collect(), restore_point: None }
}

fn reset_watermark(manifest: &mut Manifest) -> Effect {
    manifest.partitions.iter_mut().for_each(|state| state.watermark = START_OF_TIME);
    manifest.watermark = START_OF_TIME;
    let consequences = [
        "The watermarks are forgotten, and follow the records from here on. Offsets and state are kept.",
        "A window that was emitted early is emitted a second time, with only the records that reach it from now on.",
    ];
    Effect { consequences: consequences.map(str::to_owned).into(), ..Effect::default() }
}

/// The offset of each partition at a place to start. None where a group or another job has none.
pub(crate) fn locate(
    host: &Host,
    cluster: &dyn Kafka,
    start: &Start,
    partitions: &[(&str, i32)],
) -> Result<Vec<Option<Offset>>> {
    let all = |place| cluster.offsets(partitions, place).map(|offsets| offsets.into_iter().map(Some).collect());
    match start {
        Start::Earliest => all(Place::First),
        Start::Latest => all(Place::StableEnd),
        Start::Time(time) => all(Place::Time(*time)),
        Start::Group(group) => match cluster.group_offsets(group, partitions)? {
            offsets if offsets.iter().any(Option::is_some) => Ok(offsets),
            _ => Err(Fault::fatal(format_args!("the group {group} has no offsets for these topics"))),
        },
        Start::Redis(at) => host.wait(host.redis.or_named(at.url.as_deref())?.foreign_offsets(at, partitions)),
    }
}
