//! Asks the cluster now and then where the source partitions end.
//!
//! A consumer cannot tell a quiet partition from one whose broker is away. A fresh answer can.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use weir_core::{Millis, pipeline::Pipeline, positions::TopicExtent};
use weir_io::{Fault, kafka::Cluster};

use crate::{halt::Halt, lock};

pub struct Survey {
    /// When it was asked for.
    pub at: Instant,
    pub clock: Millis,
    pub topics: Vec<TopicExtent>,
}

/// The latest survey that has not been taken.
pub struct Surveys(Arc<Mutex<Option<Survey>>>);

impl Surveys {
    pub fn start(cluster: Arc<Cluster>, pipeline: &Pipeline, halt: Halt) -> Self {
        let latest = Arc::<Mutex<Option<Survey>>>::default();
        let (inbox, topics) = (latest.clone(), pipeline.source.topics.clone());
        let idle = topics.iter().map(|topic| topic.time.idle).min().unwrap_or_default();
        let period = (idle / 4).clamp(Duration::from_millis(50), Duration::from_secs(1));
        let survey = move || {
            let (names, mut away): (Vec<&str>, _) = (topics.iter().map(|topic| &*topic.name).collect(), false);
            while halt.check().is_ok() {
                let (at, clock) = (Instant::now(), crate::now());
                match (cluster.extents(&names), cluster.complaint()) {
                    (Ok(topics), _) => {
                        *lock(&inbox) = Some(Survey { at, clock, topics });
                        if std::mem::take(&mut away) {
                            tracing::info!("Kafka is back");
                        }
                    }
                    // The next attempt's start decides whether it lasts.
                    (Err(Fault::Fatal(why)), _) => halt.fail(Fault::Passing(why)),
                    (Err(fault), complaint) if !std::mem::replace(&mut away, true) && halt.check().is_ok() => {
                        tracing::warn!("waiting for Kafka: {}", complaint.unwrap_or_else(|| fault.to_string()));
                    }
                    (Err(_), _) => {}
                }
                thread::sleep(period);
            }
        };
        thread::Builder::new().name("survey".into()).spawn(survey).expect("a thread can be started");
        Self(latest)
    }

    pub fn take(&self) -> Option<Survey> {
        lock(&self.0).take()
    }
}
