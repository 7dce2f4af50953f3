//! Tumbling and hopping windows.
//!
//! A record is added once, to the pane of records that count in the same windows. A window's result is the
//! merge of its panes, so a record costs the same however many windows overlap.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

use crate::{
    aggregates::{Aggregates, Totals},
    calendar::Calendar,
    report::Report,
};

pub struct FixedWindows {
    calendar: Calendar,
    /// In order of their windows. A key has a timer at the end of its first open window.
    panes: KeyedState<VecDeque<Pane>>,
    timers: Timers,
}

/// The first and the last window that the totals have yet to count in.
#[derive(Serialize, Deserialize)]
struct Pane((Millis, Millis), Totals);

impl FixedWindows {
    pub fn new(calendar: Calendar, setup: &mut Setup) -> Self {
        Self { calendar, panes: setup.keyed("panes", Ttl::Forever), timers: setup.timers() }
    }

    /// Adds the record to its open windows. If any is closed, returns the end of the last such.
    #[inline]
    pub fn add(&mut self, aggregates: &Aggregates, cx: &Context) -> Option<Millis> {
        let (mut first, last) = self.calendar.windows_of(cx.time());
        let mut closed = None;
        while self.calendar.end(first) <= cx.watermark() {
            closed = Some(self.calendar.end(first));
            if first == last {
                return closed;
            }
            first = self.calendar.next(first);
        }
        let mut panes = self.panes.get_or_default(cx);
        match panes.binary_search_by_key(&(first, last), |pane| pane.0) {
            Ok(place) => aggregates.merge(&mut panes[place].1, aggregates.record()),
            Err(place) => {
                if place == 0 {
                    self.timers.set(cx, self.calendar.end(first));
                }
                if panes.capacity() == 0 {
                    panes.reserve_exact(2);
                }
                panes.insert(place, Pane((first, last), aggregates.record().clone()));
            }
        }
        closed
    }

    /// Emits the key's window that ends at this time.
    pub fn close(&mut self, time: Millis, report: &mut Report, cx: &mut Context) -> Result<()> {
        let Some(mut panes) = self.panes.get_mut(cx) else { return Ok(()) };
        let Pane((window, _), _) = panes[0];
        if self.calendar.end(window) <= time {
            let count = panes.partition_point(|pane| pane.0.0 == window);
            let mut totals = panes[0].1.clone();
            panes.range(1..count).for_each(|pane| report.aggregates.merge(&mut totals, &pane.1));
            report.emit(window, time, &totals, cx)?;

            let next = self.calendar.next(window);
            let living: Vec<Pane> = panes.drain(..count).filter(|pane| pane.0.1 >= next).collect();
            for Pane((_, last), totals) in living.into_iter().rev() {
                match panes.binary_search_by_key(&(next, last), |pane| pane.0) {
                    Ok(place) => report.aggregates.merge(&mut panes[place].1, &totals),
                    Err(place) => panes.insert(place, Pane((next, last), totals)),
                }
            }
        }
        match panes.front() {
            Some(Pane((window, _), _)) => self.timers.set(cx, self.calendar.end(*window)),
            None => {
                drop(panes);
                self.panes.remove(cx);
            }
        }
        Ok(())
    }
}
