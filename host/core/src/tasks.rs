//! A pipeline that is divided among tasks: who has what, and how their checkpoints make one again.
//!
//! The pipeline's own last checkpoint is either whole or has a [`Division`]. While it has one, each task goes on from
//! its [share](Division::resume) of that checkpoint, and commits checkpoints of its own. Neither dividing nor joining
//! copies any state, since a shard is never split and all tasks' files are in one folder.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Millis,
    checkpoint::{CheckpointId, Manifest, Offset, OperatorState, PartitionState},
    plugin::Pins,
    time::Notice,
};

pub const MOST_TASKS: u32 = 256;

/// One task of one division.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub task: u32,
    pub tasks: u32,
    /// The generation in which the pipeline was divided.
    pub since: u64,
}

impl Seat {
    pub fn has_shard(self, shard: u32) -> bool {
        shard % self.tasks == self.task
    }

    /// Each task claims only its own generations, so no two have a checkpoint id in common.
    pub fn has_generation(self, generation: u64) -> bool {
        generation > self.since && generation % u64::from(self.tasks) == u64::from(self.task)
    }
}

/// A pipeline file, as checkpoints have it, with its binaries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub text: String,
    pub pins: Pins,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Division {
    /// The whole checkpoint that was divided.
    pub from: CheckpointId,
    pub tasks: u32,
    /// By topic, the task of its partition 0. The others follow in turn.
    pub first_tasks: BTreeMap<String, u32>,
    /// Each place where records move to the task of their key, in words that change if they would go elsewhere.
    pub cuts: Vec<String>,
    /// None if there are no cuts.
    pub inboxes: Option<Inboxes>,
    /// The last that has passed its trial. None if the first has not, and so no task has committed any work.
    pub edition: Option<Edition>,
    /// The tasks are being fenced, and none may start.
    pub is_closing: bool,
}

/// The exchange topic, which has a partition for each task to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inboxes {
    pub topic_id: String,
    pub starts: Vec<Offset>,
}

/// What only a task's checkpoint has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub seat: Seat,
    /// How many checkpoints the task has committed in this division.
    pub commits: u64,
    /// It has committed no work, so its state is still the whole checkpoint's.
    pub is_fresh: bool,
    pub inbox: Inbox,
    /// By task, how many packets it was sent.
    pub sent: Vec<u64>,
    /// After each cut.
    pub watermarks: Vec<Millis>,
}

/// How far a task has read what the others sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inbox {
    pub offset: Offset,
    /// By task, how many packets.
    pub received: Vec<u64>,
    /// By cut and then by task, the last.
    pub heard: Vec<Vec<Notice>>,
}

/// The name under which a checkpoint has a task's chain of commits to a table.
pub fn chain_name(place: &str, task: Option<u32>) -> String {
    task.map_or_else(|| place.to_owned(), |task| format!("{place}{FOR_TASK}{task}"))
}

/// The place and the task of that name.
pub fn split_chain_name(name: &str) -> (&str, Option<u32>) {
    let of_task = name.rsplit_once(FOR_TASK).and_then(|(place, task)| Some((place, Some(task.parse().ok()?))));
    of_task.unwrap_or((name, None))
}

const FOR_TASK: &str = ", for task ";

impl Division {
    /// Deals the partitions out in turn, across topics.
    pub fn first_tasks(tasks: u32, partitions: &[PartitionState]) -> BTreeMap<String, u32> {
        let firsts = (0..).zip(partitions).filter(|(_, state)| state.partition == 0);
        firsts.map(|(index, state): (u32, _)| (state.topic.clone(), index % tasks)).collect()
    }

    pub fn seat(&self, task: u32) -> Seat {
        Seat { task, tasks: self.tasks, since: self.from.generation }
    }

    /// A topic that appears later is placed by its name.
    pub fn task_of(&self, topic: &str, partition: i32) -> u32 {
        let first = self.first_tasks.get(topic).map_or_else(|| xxh3_64(topic.as_bytes()) >> 32, |&task| task.into());
        ((first + partition as u64) % u64::from(self.tasks)) as u32
    }

    /// By its name in a checkpoint or in Redis: a number, or `TOPIC:PARTITION`.
    pub fn task_of_shard(&self, name: &str) -> Option<u32> {
        match name.rsplit_once(':') {
            Some((topic, partition)) => Some(self.task_of(topic, partition.parse().ok()?)),
            None => Some(name.parse::<u32>().ok()? % self.tasks),
        }
    }

    /// What a task goes on from, given the pipeline's checkpoint and its own last.
    pub fn resume(&self, pipeline: &Manifest, task: u32, last: Option<Manifest>) -> Manifest {
        match last {
            Some(last) if !last.share().is_fresh => last,
            last => {
                let first = self.first_share(pipeline, task);
                let (operators, pipeline) = (first.operators.clone(), first.pipeline.clone());
                Manifest { operators, pipeline, ..last.unwrap_or(first) }
            }
        }
    }

    fn first_share(&self, pipeline: &Manifest, task: u32) -> Manifest {
        let (mut own, tasks) = (pipeline.clone(), self.tasks as usize);
        own.partitions.retain(|state| self.task_of(&state.topic, state.partition) == task);
        own.tables.retain(|name, _| split_chain_name(name).1 == Some(task));
        for operator in &mut own.operators {
            operator.shards.retain(|name, _| self.task_of_shard(name) == Some(task));
        }
        let inbox = Inbox {
            offset: self.inboxes.as_ref().map(|inboxes| inboxes.starts[task as usize]).unwrap_or_default(),
            received: vec![0; tasks],
            heard: vec![vec![Notice::at(own.watermark); tasks]; self.cuts.len()],
        };
        let (sent, watermarks) = (vec![0; tasks], vec![own.watermark; self.cuts.len()]);
        let share = Share { seat: self.seat(task), commits: 0, is_fresh: true, inbox, sent, watermarks };
        Manifest { id: self.from, division: None, share: Some(share), replayed: Default::default(), ..own }
    }

    /// One checkpoint of all the tasks'. It can be gone on from only if they are [settled](is_settled).
    pub fn join(&self, pipeline: &Manifest, tasks: &[Manifest]) -> Manifest {
        let mut whole = Manifest { division: None, partitions: Vec::new(), ..pipeline.clone() };
        for task in tasks {
            // Its records would have carried this, and its own shards have seen it.
            let raise = |state: &PartitionState| PartitionState {
                watermark: state.watermark.max(task.watermark),
                ..state.clone()
            };
            whole.partitions.extend(task.partitions.iter().map(raise));
            whole.tables.extend(task.tables.clone());
            let new: Vec<_> = task.inputs.iter().filter(|topic| !whole.inputs.contains(topic)).cloned().collect();
            whole.inputs.extend(new);
        }
        let place = |state: &PartitionState| whole.inputs.iter().position(|topic| *topic == state.topic);
        whole
            .partitions
            .sort_by_key(|state| (place(state).unwrap_or(usize::MAX), state.topic.clone(), state.partition));
        let exchanged = tasks.iter().flat_map(|task| task.share().watermarks.last()).max().copied();
        whole.watermark = exchanged.or(tasks.iter().map(|task| task.watermark).min()).unwrap_or(whole.watermark);
        whole.finished = tasks.iter().all(|task| task.finished);
        whole.probation = tasks.iter().map(|task| task.probation).min().flatten();
        // It grows with every commit of any task, and is above each of their ids.
        let generation = tasks.iter().map(|task| task.id.generation).max().unwrap_or_default();
        let commits: u64 = tasks.iter().map(|task| task.share().commits).sum();
        whole.id = if commits == 0 { self.from } else { CheckpointId { generation, sequence: commits + 1 } };
        if let Some(edition) = &self.edition {
            (whole.operators, whole.pipeline) = (join_operators(edition, tasks), edition.text.clone());
        }
        whole
    }
}

/// A task that has yet to commit with this edition has state that the edition was checked to read.
fn join_operators(edition: &Edition, tasks: &[Manifest]) -> Vec<OperatorState> {
    let (current, behind): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| task.pipeline == edition.text);
    let mut all = Vec::<OperatorState>::new();
    for own in current.into_iter().chain(behind).flat_map(|task| &task.operators) {
        match (all.iter_mut().find(|known| known.id == own.id), edition.pins.get(&own.id)) {
            (Some(known), _) => known.shards.extend(own.shards.clone()),
            (None, Some(pin)) => all.push(OperatorState { plugin: pin.clone(), ..own.clone() }),
            (None, None) => all.extend((!own.shards.is_empty()).then(|| own.clone())),
        }
    }
    all
}

/// Whether each packet that was sent has been received, and all tasks or none have been drained. These checkpoints then
/// fit together, whenever each was taken.
pub fn is_settled(tasks: &[Manifest]) -> bool {
    let agree = |from: &Manifest, to: &Manifest| {
        let (sender, receiver) = (from.share(), to.share());
        sender.sent[receiver.seat.task as usize] == receiver.inbox.received[sender.seat.task as usize]
            && from.finished == to.finished
    };
    tasks.iter().all(|from| tasks.iter().all(|to| agree(from, to)))
}
