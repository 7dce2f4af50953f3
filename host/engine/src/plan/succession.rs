//! Whether a plan can take over another's state. State belongs to an operator's id, and is never misread, or
//! dropped unasked.

use weir_core::{
    checkpoint::{Manifest, OperatorState, StateMeaning},
    pipeline::Mistake,
    plugin::PluginPin,
};

use super::{OperatorPlan, Plan};

impl Plan {
    /// The state that it takes over from a checkpoint, and the ids of those that are `droppable` and that it cannot.
    pub fn inherit(
        &self,
        checkpoint: &Manifest,
        droppable: &[String],
    ) -> Result<(Vec<OperatorState>, Vec<String>), Mistake> {
        let (mut kept, mut dropped) = (Vec::new(), Vec::new());
        for stored in checkpoint.operators.iter().filter(|stored| !stored.shards.is_empty()) {
            let is_read = |shard: &&String| {
                let topic = shard.rsplit_once(':').map(|(topic, _)| topic);
                topic.is_none_or(|topic| self.pipeline.source_index(topic).is_some())
            };
            let unread = stored.shards.keys().find(|shard| !is_read(shard));
            let unread = unread.map(|shard| format!("some is for {shard}, which is no longer read"));
            match self.check_heir(&stored.id, &stored.plugin, &stored.meaning, stored.state_versions(), unread) {
                Ok(()) => kept.push(stored.clone()),
                Err(_) if droppable.contains(&stored.id) => dropped.push(stored.id.clone()),
                Err(mistake) => return Err(mistake),
            }
        }
        Ok((kept, dropped))
    }

    /// For a swap with a plan that is running, whose operators may gain state at any moment. Gives the ids of those
    /// that are `droppable` and whose state it cannot take over.
    pub fn succeed(&self, running: &Self, droppable: &[String]) -> Result<Vec<String>, Mistake> {
        let mut dropped = Vec::new();
        for OperatorPlan { spec, plugin, meaning, .. } in
            running.operators.iter().filter(|old| old.needs.state_settings.is_some())
        {
            match self.check_heir(&spec.id, &plugin.pin, meaning, [plugin.pin.state_version].into_iter(), None) {
                Err(_) if droppable.contains(&spec.id) => dropped.push(spec.id.clone()),
                checked => checked?,
            }
        }
        Ok(dropped)
    }

    /// Whether this is the file, and these are the plugins, that wrote the checkpoint.
    pub fn wrote(&self, checkpoint: &Manifest) -> bool {
        let pins = checkpoint.operators.iter().map(|stored| &stored.plugin);
        self.pipeline.text == checkpoint.pipeline && pins.eq(self.operators.iter().map(|operator| &operator.plugin.pin))
    }

    fn check_heir(
        &self,
        id: &str,
        old: &PluginPin,
        old_meaning: &StateMeaning,
        mut versions: impl Iterator<Item = u32>,
        other_conflict: Option<String>,
    ) -> Result<(), Mistake> {
        let way_out = format!("Put it back as it was, or pass --drop-state {id} to go on without that state");
        let Some(index) = self.operators.iter().position(|operator| operator.spec.id == id) else {
            let message = format!("the operator `{id}` holds state, and is no longer in the file. {way_out}");
            return Err(Mistake::new(["operators"], message));
        };
        let OperatorPlan { plugin, meaning, .. } = &self.operators[index];
        let conflict = if old.name != plugin.pin.name {
            Some(format!("its plugin was `{}`", old.name))
        } else if let Some(version) = versions.find(|&version| !plugin.reads_state_version(version)) {
            Some(format!(
                "the state has version {version}, which {} {} cannot read",
                plugin.pin.name, plugin.pin.version
            ))
        } else {
            other_conflict.or_else(|| old_meaning.conflict_with(meaning))
        };
        conflict.map_or(Ok(()), |conflict| {
            Err(Mistake::new(
                ["operators", &index.to_string()],
                format!("the operator `{id}` holds state, but {conflict}. {way_out}"),
            ))
        })
    }
}
