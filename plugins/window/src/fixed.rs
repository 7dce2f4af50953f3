//! Tumbling and hopping windows.
//!
//! A record is added once, to the pane of records that count in the same windows. A window's result is the
//! merge of its panes, so a record costs the same however many windows overlap.

use std::{borrow::Cow, collections::VecDeque};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_sdk::prelude::*;

use crate::{
    aggregates::{Aggregates, Totals},
    calendar::Calendar,
    report::Report,
};

pub struct FixedWindows {
    calendar: Calendar,
    /// A key has a timer at the end of its first open window.
    panes: KeyedState<Panes>,
    timers: Timers,
}

/// The first and the last window that the totals have yet to count in.
#[derive(Serialize, Deserialize)]
struct Pane((Millis, Millis), Totals);

/// In order of their windows. Most records go to the last, which is held apart to spare them a cache miss.
#[derive(Default, Serialize, Deserialize)]
struct Panes(VecDeque<Pane>, Option<Pane>);

impl Panes {
    fn first_window(&self) -> Option<Millis> {
        self.0.front().or(self.1.as_ref()).map(|pane| pane.0.0)
    }

    fn pop_first_if_in(&mut self, window: Millis) -> Option<Pane> {
        (self.first_window() == Some(window)).then(|| self.0.pop_front().or_else(|| self.1.take()))?
    }

    /// Adds totals to the pane for these windows. True if that pane is new and is now the first.
    #[inline]
    fn add(&mut self, windows: (Millis, Millis), totals: &Totals, aggregates: &Aggregates) -> bool {
        let Self(earlier, last) = self;
        let pane = match last {
            Some(last) if last.0 == windows => last,
            Some(last) if last.0 > windows => match earlier.binary_search_by_key(&windows, |pane| pane.0) {
                Ok(place) => &mut earlier[place],
                Err(place) => {
                    earlier.insert(place, Pane(windows, totals.clone()));
                    return place == 0;
                }
            },
            _ => {
                earlier.extend(last.replace(Pane(windows, totals.clone())));
                return earlier.is_empty();
            }
        };
        aggregates.merge(&mut pane.1, totals);
        false
    }
}

impl FixedWindows {
    pub fn new(calendar: Calendar, setup: &mut Setup) -> Self {
        Self { calendar, panes: setup.keyed("panes", Ttl::Forever), timers: setup.timers() }
    }

    /// Adds the record to its open windows. If any is closed, returns the end of the last such, and whether any was
    /// open.
    #[inline]
    pub fn add(&mut self, aggregates: &Aggregates, cx: &Context) -> Option<(Millis, bool)> {
        let (mut first, last) = self.calendar.windows_of(cx.time());
        let mut closed = None;
        while self.calendar.end(first) <= cx.watermark() {
            closed = Some(self.calendar.end(first));
            if first == last {
                return closed.map(|end| (end, false));
            }
            first = self.calendar.next(first);
        }
        if self.panes.get_or_default(cx).add((first, last), aggregates.record(), aggregates) {
            self.timers.set(cx, self.calendar.end(first));
        }
        closed.map(|end| (end, true))
    }

    /// Emits the key's window that ends at this time.
    pub fn close(&mut self, time: Millis, report: &mut Report, cx: &mut Context) -> Result<()> {
        let Some(mut panes) = self.panes.get_mut(cx) else { return Ok(()) };
        if let Some(window) = panes.first_window().filter(|&window| self.calendar.end(window) <= time) {
            let own: SmallVec<[Pane; 1]> = std::iter::from_fn(|| panes.pop_first_if_in(window)).collect();
            let mut totals = Cow::Borrowed(&own[0].1);
            own[1..].iter().for_each(|pane| report.aggregates.merge(totals.to_mut(), &pane.1));
            report.emit(window, time, &totals, cx)?;

            let next = self.calendar.next(window);
            for Pane((_, last), totals) in own.iter().rev().filter(|pane| pane.0.1 >= next) {
                panes.add((next, *last), totals, &report.aggregates);
            }
        }
        match panes.first_window() {
            Some(window) => self.timers.set(cx, self.calendar.end(window)),
            None => {
                drop(panes);
                self.panes.remove(cx);
            }
        }
        Ok(())
    }
}
