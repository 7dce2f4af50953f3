use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_core::{checkpoint::Offset, pipeline::TimeRules, time};
use weir_engine::{
    Stored,
    offsets::{Change, Effect, Position, Target},
};

use crate::files::{self, Setting};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PartitionOffsets {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read, as committed. Null if there is none yet.
    pub position: Option<i64>,
    pub first: i64,
    pub end: i64,
    pub lag: u64,
    pub watermark: Option<String>,
}

/// Give one of `to`, `reset` and `reset_watermark`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeOffsets {
    /// An offset, or anything that `source.start` takes.
    pub to: Option<Value>,
    /// Limits `to` to a topic, a partition's number, or `TOPIC:PARTITION`.
    pub partition: Option<String>,
    /// Forget offsets, watermarks and state.
    pub reset: bool,
    pub reset_watermark: bool,
    /// Only say what it would do.
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OffsetsChanged {
    pub moves: Vec<Move>,
    /// What it does to state and output.
    pub consequences: Vec<String>,
    /// The checkpoint from before the change. Null for a dry run.
    pub restore_point: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Move {
    pub partition: String,
    pub from: Option<i64>,
    pub to: Option<i64>,
}

/// Empty if it has never run.
pub fn show(stored: &Stored) -> Result<Vec<PartitionOffsets>> {
    let cluster = stored.connect()?;
    let Some(checkpoint) = stored.last_checkpoint(&*cluster)? else { return Ok(Vec::new()) };
    let view = |position: Position| PartitionOffsets {
        lag: position.lag(),
        partition: position.partition,
        position: position.offset.map(|offset| offset.0),
        first: position.extent.first.0,
        end: position.extent.end.0,
        watermark: position.watermark.map(time::display),
        topic: position.topic,
    };
    Ok(stored.positions(&*cluster, &checkpoint)?.into_iter().map(view).collect())
}

impl ChangeOffsets {
    pub fn read(&self) -> Result<Change> {
        let to = match (&self.to, self.reset, self.reset_watermark, &self.partition) {
            (Some(to), false, false, _) => to,
            (None, true, false, None) => return Ok(Change::Reset),
            (None, false, true, None) => return Ok(Change::ResetWatermark),
            _ => bail!("give one of `to`, `reset` and `reset_watermark`; `partition` goes only with `to`"),
        };
        let to = match to.as_i64().or_else(|| to.as_str()?.trim().parse().ok()) {
            Some(offset) => Target::Offset(Offset(offset)),
            None => {
                Target::Start(files::start(&Setting { value: to, path: vec!["to".into()] }, &TimeRules::default())?)
            }
        };
        let (topic, partition) = match self.partition.as_deref().map(|text| (text.trim(), text.trim().split_once(':')))
        {
            None => (None, None),
            Some((_, Some((topic, number)))) => {
                (Some(topic), Some(number.parse().context("expected TOPIC:PARTITION")?))
            }
            Some((text, None)) => text.parse().map_or((Some(text), None), |number| (None, Some(number))),
        };
        Ok(Change::Move { to, topic: topic.map(str::to_owned), partition })
    }
}

impl From<Effect> for OffsetsChanged {
    fn from(Effect { moves, consequences, restore_point }: Effect) -> Self {
        let view = |(position, to): (Position, Option<Offset>)| Move {
            partition: position.name(),
            from: position.offset.map(|offset| offset.0),
            to: to.map(|offset| offset.0),
        };
        Self {
            moves: moves.into_iter().map(view).collect(),
            consequences,
            restore_point: restore_point.map(Into::into),
        }
    }
}
