//! Windows whose bounds do not depend on the records.
//!
//! A record is added once, to the pane of records that count in the same windows. A window's result is the
//! merge of its panes, so a record costs the same however many windows overlap.

use std::{borrow::Cow, cmp::Ordering, collections::VecDeque};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Aggregate, calendar::Calendar, report::Report};
use crate::prelude::*;

pub struct FixedWindows<A: Aggregate> {
    calendar: Calendar,
    /// A key has a timer at the end of its first open window.
    panes: KeyedState<Panes<A::State>>,
    timers: Timers,
}

/// The first and the last window that the state has yet to count in.
#[derive(Serialize, Deserialize)]
struct Pane<S>((Millis, Millis), S);

/// In order of their windows. Most records go to the last, which is held apart to spare them a cache miss.
#[derive(Default, Serialize, Deserialize)]
struct Panes<S>(VecDeque<Pane<S>>, Option<Pane<S>>);

impl<S: Default> Panes<S> {
    fn first_window(&self) -> Option<Millis> {
        self.0.front().or(self.1.as_ref()).map(|pane| pane.0.0)
    }

    fn pop_first_if_in(&mut self, window: Millis) -> Option<Pane<S>> {
        (self.first_window() == Some(window)).then(|| self.0.pop_front().or_else(|| self.1.take()))?
    }

    /// The state of the pane for these windows, and whether that pane is new and is now the first.
    #[inline]
    fn entry(&mut self, windows: (Millis, Millis)) -> (&mut S, bool) {
        let (Self(earlier, last), new) = (self, || Pane(windows, S::default()));
        match last.as_ref().map(|last| last.0.cmp(&windows)) {
            Some(Ordering::Equal) => (&mut last.as_mut().expect("just seen").1, false),
            Some(Ordering::Greater) => match earlier.binary_search_by_key(&windows, |pane| pane.0) {
                Ok(place) => (&mut earlier[place].1, false),
                Err(place) => (&mut earlier.insert_mut(place, new()).1, place == 0),
            },
            Some(Ordering::Less) | None => {
                earlier.extend(last.take());
                (&mut last.insert(new()).1, earlier.is_empty())
            }
        }
    }
}

impl<A: Aggregate> FixedWindows<A> {
    pub fn new(calendar: Calendar, setup: &mut Setup) -> Self {
        Self { calendar, panes: setup.keyed("panes", Ttl::Forever), timers: setup.timers() }
    }

    /// Adds the record to its open windows. If any is closed, returns the end of the last such, and whether any was
    /// open.
    #[inline]
    pub fn add(&mut self, aggregate: &A, input: A::Input<'_>, cx: &Context) -> Option<(Millis, bool)> {
        let (mut first, last) = self.calendar.windows_of(cx.time());
        let mut closed = None;
        while self.calendar.end(first) <= cx.watermark() {
            closed = Some(self.calendar.end(first));
            if first == last {
                return closed.map(|end| (end, false));
            }
            first = self.calendar.next(first);
        }
        let mut panes = self.panes.get_or_default(cx);
        let (state, is_first) = panes.entry((first, last));
        aggregate.add(state, input, cx);
        if is_first {
            self.timers.set(cx, self.calendar.end(first));
        }
        closed.map(|end| (end, true))
    }

    /// Emits the key's window that ends at this time.
    pub fn close(&mut self, time: Millis, report: &mut Report<A>, cx: &mut Context) -> Result<()> {
        let Some(mut panes) = self.panes.get_mut(cx) else { return Ok(()) };
        if let Some(window) = panes.first_window().filter(|&window| self.calendar.end(window) <= time) {
            let own: SmallVec<Pane<_>, 1> = std::iter::from_fn(|| panes.pop_first_if_in(window)).collect();
            let mut state = Cow::Borrowed(&own[0].1);
            own[1..].iter().for_each(|pane| report.aggregate.merge(state.to_mut(), &pane.1));
            report.emit(self.calendar.start(window), time, &state, cx)?;

            let next = self.calendar.next(window);
            for Pane((_, last), state) in own.iter().rev().filter(|pane| pane.0.1 >= next) {
                report.aggregate.merge(panes.entry((next, *last)).0, state);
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
