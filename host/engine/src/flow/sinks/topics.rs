//! Finds the topic that a record goes to, and creates one that a field has chosen.

use std::{collections::HashMap, sync::Arc};

use tokio::{runtime::Handle, sync::Mutex, task::spawn_blocking};
use weir_core::{
    pipeline::{self, LONGEST_TOPIC},
    positions::TopicExtent,
    sink::Template,
};
use weir_io::{
    Fault, Result,
    kafka::{Destination, Kafka},
    lake::Table,
};

use super::{Outlets, Packing, Refusal};
use crate::{lock, plan::SinkPlan};

/// A field with no end of values must not fill the cluster.
const MOST_TOPICS: usize = 1000;

/// Of the topics that fields have chosen, the one that takes the least at once. The next producer's batches are made to fit.
pub type Narrowest = Arc<std::sync::Mutex<Option<Destination>>>;

pub struct Topics {
    narrowest: Narrowest,
    cluster: Arc<dyn Kafka>,
    sources: Arc<[TopicExtent]>,
    known: Mutex<HashMap<String, Destination>>,
}

impl Outlets {
    pub fn on_kafka(
        cluster: Arc<dyn Kafka>,
        sources: Vec<TopicExtent>,
        sinks: &[Destination],
        tables: Vec<Arc<dyn Table>>,
        narrowest: Narrowest,
    ) -> Self {
        let known = Mutex::new(sinks.iter().map(|sink| (sink.name.clone(), sink.clone())).collect());
        Self {
            topics: Some(Topics { narrowest, cluster, sources: sources.into(), known }),
            subjects: Default::default(),
            tables,
        }
    }
}

impl Topics {
    /// None if there are too many.
    async fn get(&self, name: &str) -> Result<Option<Destination>> {
        let mut known = self.known.lock().await;
        if !known.contains_key(name) && known.len() < MOST_TOPICS {
            let (cluster, sources, own) = (self.cluster.clone(), self.sources.clone(), name.to_owned());
            let prepared = spawn_blocking(move || cluster.prepare_sink(&Handle::current(), &own, &sources));
            let topic = prepared.await.map_err(Fault::passing)??;
            let mut narrowest = lock(&self.narrowest);
            if narrowest.as_ref().is_none_or(|narrowest| topic.max_bytes < narrowest.max_bytes) {
                *narrowest = Some(topic.clone());
            }
            known.insert(name.to_owned(), topic);
        }
        Ok(known.get(name).cloned())
    }
}

impl Packing<'_> {
    /// Adds a topic to the batch's, and gives its index.
    pub(super) async fn open_topic(&mut self, name: &str) -> Result<Result<u32, Refusal>> {
        let destination = match &self.setting.outlets.topics {
            Some(topics) => match topics.get(name).await? {
                None => {
                    return Ok(Err(("rejected", format!("its topic {name} would be past the limit of {MOST_TOPICS}"))));
                }
                found => found,
            },
            None => None,
        };
        self.batch.topics.push((name.to_owned(), destination.as_ref().map_or(0, |destination| destination.partitions)));
        self.destinations.push(destination);
        Ok(Ok(self.destinations.len() as u32 - 1))
    }

    /// The record's topic. `chosen` has those of the records before it.
    pub(super) async fn choose_topic(
        &mut self,
        sink: &SinkPlan,
        template: &Template,
        record: u32,
        chosen: &mut HashMap<Vec<u8>, Result<u32, Refusal>>,
    ) -> Result<Result<u32, Refusal>> {
        let name = match self.fill(sink, template, record) {
            Ok(name) => name,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if let Some(known) = chosen.get(&name) {
            return Ok(known.clone());
        }
        let (text, pipeline) = (String::from_utf8_lossy(&name), &self.setting.version.plan.pipeline);
        let is_taken = pipeline.source_index(&text).is_some() || pipeline.outputs().any(|output| *output == text);
        let topic = match () {
            () if !pipeline::is_plain_name(&text) || text.len() > LONGEST_TOPIC => {
                Err(("rejected", format!("{:?} is no name for a topic", format!("{text:.300}"))))
            }
            () if is_taken || pipeline::is_internal(&text) => {
                Err(("rejected", format!("its topic would be {text}, which has another use")))
            }
            () => self.open_topic(&text).await?,
        };
        Ok(chosen.entry(name).or_insert(topic).clone())
    }

    /// The sink's template, with the record's fields in it.
    pub(super) fn fill(&self, sink: &SinkPlan, template: &Template, record: u32) -> Result<Vec<u8>, Refusal> {
        let (cells, mut text) = (sink.columns.iter().map(|&column| self.batch.cell(record, column)), Vec::new());
        if let Some((_, field)) = cells.clone().zip(&template.fields).find(|(cell, _)| cell.kind.is_null()) {
            return Err(("rejected", format!("`{field}` is null or missing, and the sink to {} needs it", sink.spec)));
        }
        template.fill(cells.map(|cell| cell.bytes), &mut text);
        Ok(text)
    }
}
