//! Holds stored positions against what Kafka has now. No range is skipped unless the operator accepts it.

use crate::{
    checkpoint::{Offset, PartitionState},
    time::START_OF_TIME,
};

/// A source topic as Kafka has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicExtent {
    pub name: String,
    pub id: String,
    /// By partition number.
    pub partitions: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub first: Offset,
    /// The high watermark.
    pub end: Offset,
}

/// Each loss has a token for `--accept-loss` that names it alone, so a flag left in place accepts no other.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}. To accept that and go on, run or resume it with{}", .problems.join("; "), .tokens.iter().map(|token| format!(" --accept-loss {token}")).collect::<String>())]
pub struct Loss {
    problems: Vec<String>,
    tokens: Vec<String>,
}

/// The position in every partition of the topics. One that has none stored is read from its beginning.
pub fn reconcile(
    stored: &[PartitionState],
    topics: &[TopicExtent],
    accepted: &[String],
) -> Result<Vec<PartitionState>, Loss> {
    let mut loss = Loss { problems: Vec::new(), tokens: Vec::new() };
    let mut lose = |token: String, problem: String| {
        if !accepted.contains(&token) {
            loss.tokens.push(token);
            loss.problems.push(problem);
        }
    };
    let mut positions = Vec::new();
    for TopicExtent { name, id, partitions } in topics {
        let mut known: Vec<&PartitionState> = stored.iter().filter(|partition| partition.topic == *name).collect();
        if let Some(old) = known.first().map(|partition| &partition.topic_id).filter(|&old| old != id) {
            let problem = format!(
                "the topic {name} was deleted and created again (its id was {old} and is {id}), so whatever was \
                 unread in the old one is lost, and the new one would be read from its beginning"
            );
            lose(format!("{name}@{old}"), problem);
            known.clear();
        }
        for (partition, &Extent { first, end }) in (0..).zip(partitions) {
            let new = || {
                let (topic, topic_id) = (name.clone(), id.clone());
                PartitionState { topic, topic_id, partition, offset: first, watermark: START_OF_TIME, last: None }
            };
            let mut state =
                known.iter().find(|state| state.partition == partition).map_or_else(new, |&state| state.clone());
            let (name, offset) = (state.name(), state.offset);
            if offset < first {
                let problem =
                    format!("offsets {offset} to {} of {name} were deleted before they were read", first.0 - 1);
                lose(state.loss_token(), problem);
            } else if offset > end {
                let problem =
                    format!("{name} was read up to offset {offset} but now ends at {end}: Kafka has lost records");
                lose(state.loss_token(), problem);
            }
            state.last.take_if(|last| last.offset < first || accepted.contains(&format!("{name}@{offset}")));
            state.offset = offset.min(end).max(first);
            positions.push(state);
        }
    }
    if loss.tokens.is_empty() { Ok(positions) } else { Err(loss) }
}
