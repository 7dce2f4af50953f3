//! Asks the cluster now and then where the source partitions end.
//!
//! A consumer cannot tell a quiet partition from one whose broker is away. A fresh answer can.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;
use weir_core::{Millis, pipeline::Pipeline, positions::TopicExtent};
use weir_io::{Fault, kafka::Kafka};

use crate::{Workers, flow::Setting, lock};

/// How often to look for new topics that match the pipeline's pattern.
const LISTING_PERIOD: Duration = Duration::from_secs(5);

/// The longest time between two surveys; and the same while they find no change.
const PERIOD: Duration = Duration::from_secs(1);
const QUIET_PERIOD: Duration = Duration::from_secs(5);

pub struct Survey {
    /// When it was asked for.
    pub at: Instant,
    pub clock: Millis,
    pub topics: Vec<TopicExtent>,
}

/// The latest survey that has not been taken. Each wakes the thread that started them.
pub struct Surveys(Arc<Mutex<Option<Survey>>>);

impl Surveys {
    pub fn start(
        workers: &Workers,
        cluster: Arc<dyn Kafka>,
        pipeline: &Pipeline,
        mut names: Vec<String>,
        flow: &Setting,
    ) -> Self {
        let (halt, meter) = (flow.halt.clone(), flow.meter.clone());
        let latest = Arc::<Mutex<Option<Survey>>>::default();
        let (inbox, pipeline, scheduler) = (latest.clone(), pipeline.clone(), workers.scheduler().clone());
        let idle = pipeline.source.topics.iter().map(|topic| topic.time.idle).min().unwrap_or_default();
        let clock_matters = pipeline.source.topics.iter().any(|topic| topic.time.advance_when_quiet);
        let taker = scheduler.waker();
        let survey = move || {
            let (mut away, mut listed) = (false, Instant::now());
            let (mut known, mut changed) = (Vec::new(), Instant::now());
            while halt.check().is_ok() {
                let (at, clock) = (Instant::now(), crate::now());
                if listed.elapsed() > LISTING_PERIOD {
                    (names, listed) = (cluster.source_topics(&pipeline).unwrap_or(names), at);
                }
                match (cluster.extents(&names), cluster.complaint()) {
                    (Ok(topics), _) => {
                        if topics != known {
                            (known, changed) = (topics.clone(), at);
                        }
                        meter.write().see_ends(&topics);
                        *lock(&inbox) = Some(Survey { at, clock, topics });
                        taker.wake_by_ref();
                        if std::mem::take(&mut away) {
                            tracing::info!("Kafka is back");
                            meter.wait("Kafka", None);
                        }
                    }
                    // The next attempt's start decides whether it lasts.
                    (Err(Fault::Fatal(why)), _) => halt.fail(Fault::Passing(why)),
                    (Err(fault), complaint) if !std::mem::replace(&mut away, true) && halt.check().is_ok() => {
                        let words = format!("waiting for Kafka: {}", complaint.unwrap_or_else(|| fault.to_string()));
                        tracing::warn!("{words}");
                        meter.wait("Kafka", Some(words));
                    }
                    (Err(_), _) => {}
                }
                let is_quiet = !clock_matters && changed.elapsed() > QUIET_PERIOD * 2;
                scheduler
                    .park((idle / 4).clamp(Duration::from_millis(50), if is_quiet { QUIET_PERIOD } else { PERIOD }));
            }
        };
        workers.scheduler().start_thread(("survey", Box::new(survey)));
        Self(latest)
    }

    pub fn take(&self) -> Option<Survey> {
        lock(&self.0).take()
    }
}
