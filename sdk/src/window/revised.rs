//! Windows that give a result more than once: early, at their end, after each late record, and at last as final.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{
    Aggregate,
    calendar::Calendar,
    report::{Report, Revision},
};
use crate::prelude::*;

/// What decides where windows start and end.
pub enum Bounds {
    Fixed(Calendar),
    /// With this gap.
    Sessions(Duration),
}

pub struct Revised<A: Aggregate> {
    bounds: Bounds,
    lateness: Millis,
    early: Option<Millis>,
    /// By end. A key has a timer at or before the next thing to do for it.
    windows: KeyedState<VecDeque<Open<A::State>>>,
    timers: Timers,
}

#[derive(Serialize, Deserialize)]
struct Open<S> {
    start: Millis,
    end: Millis,
    /// None once it is final. A session is then remembered for one more gap, to tell which records are late.
    state: Option<S>,
    /// When to give its result, if that has changed since it was last given.
    due: Option<Millis>,
    /// How many results stand under its start.
    shown: u32,
}

impl<A: Aggregate> Revised<A> {
    pub fn new(bounds: Bounds, lateness: Millis, early: Option<Millis>, setup: &mut Setup) -> Self {
        Self { bounds, lateness, early, windows: setup.keyed("revised", Ttl::Forever), timers: setup.timers() }
    }

    /// Adds the record to the windows that still take it. If any does not, returns the end of the last such, and whether
    /// any did.
    pub fn add(
        &mut self,
        report: &mut Report<A>,
        input: A::Input<'_>,
        cx: &mut Context,
    ) -> Result<Option<(Millis, bool)>> {
        let (time, watermark, lateness) = (cx.time(), cx.watermark(), self.lateness);
        let is_closed = |end: Millis| end + lateness <= watermark;
        let (mut own, mut closed) = (smallvec::SmallVec::<_, 1>::new(), None);
        match &mut self.bounds {
            Bounds::Fixed(calendar) => {
                let (first, last) = calendar.windows_of(time);
                let mut window = Some(first);
                while let Some(this) = window {
                    let (start, end) = (calendar.start(this), calendar.end(this));
                    if is_closed(end) {
                        closed = Some(end)
                    } else {
                        own.push((start, end))
                    }
                    window = (this != last).then(|| calendar.next(this));
                }
            }
            Bounds::Sessions(gap) => {
                let around = |windows: std::cell::Ref<VecDeque<Open<_>>>| {
                    windows
                        .get(windows.partition_point(|open| open.end <= time))
                        .filter(|open| open.start <= time)
                        .map(|open| open.end)
                };
                let end = self.windows.get(cx).and_then(around).unwrap_or(time + gap.millis());
                if is_closed(end) { closed = Some(end) } else { own.push((time, time + gap.millis())) }
            }
        }
        if own.is_empty() {
            return Ok(closed.map(|end| (end, false)));
        }

        let has_fixed_end = matches!(self.bounds, Bounds::Fixed(_));
        let (mut windows, mut record) = (self.windows.get_or_default(cx), A::State::default());
        report.aggregate.add(&mut record, input, cx);
        for (start, end) in own {
            let new = Open { start, end, state: Some(A::State::default()), due: None, shown: 0 };
            let place = match windows.binary_search_by_key(&end, |open| open.end) {
                _ if !has_fixed_end => join_sessions(&mut windows, new, report, cx)?,
                Ok(place) => place,
                Err(place) => {
                    windows.insert(place, new);
                    place
                }
            };
            let open = &mut windows[place];
            report.aggregate.merge(open.state.as_mut().expect("a window that takes records is not final"), &record);
            let due = match self.early {
                _ if open.end <= watermark => None,
                Some(0) => None,
                Some(every) => {
                    let now = if watermark == Millis::MIN { time } else { watermark };
                    Some(open.end.min(now - now.rem_euclid(every) + every))
                }
                None => Some(open.end),
            };
            let was = std::mem::replace(&mut open.due, due);
            match due {
                None => show(open, false, has_fixed_end, report, cx)?,
                Some(due) => open.due = Some(was.filter(|_| self.early.is_some()).map_or(due, |was| was.min(due))),
            }
            // A timer that is already set for an earlier time sets the next.
            if was.is_none() || open.due < was {
                self.timers.set(cx, open.due.unwrap_or(open.end + lateness));
            }
        }
        Ok(closed.map(|end| (end, true)))
    }

    pub fn on_timer(&mut self, time: Millis, report: &mut Report<A>, cx: &mut Context) -> Result<()> {
        let Some(mut windows) = self.windows.get_mut(cx) else { return Ok(()) };
        let (has_fixed_end, remembered) = match self.bounds {
            Bounds::Fixed(_) => (true, 0),
            Bounds::Sessions(gap) => (false, gap.millis()),
        };
        for open in windows.iter_mut().filter(|open| open.state.is_some()) {
            let is_final = open.end + self.lateness <= time;
            if is_final || open.due.is_some_and(|due| due <= time) {
                show(open, is_final, has_fixed_end, report, cx)?;
            }
        }
        while windows.pop_front_if(|open| open.end + self.lateness + remembered <= time).is_some() {}
        let next = |open: &Open<_>| {
            open.due.unwrap_or(open.end + self.lateness + if open.state.is_some() { 0 } else { remembered })
        };
        match windows.iter().map(next).min() {
            Some(next) => self.timers.set(cx, next),
            None => {
                drop(windows);
                self.windows.remove(cx);
            }
        }
        Ok(())
    }
}

fn show<A: Aggregate>(
    open: &mut Open<A::State>,
    is_final: bool,
    has_fixed_end: bool,
    report: &mut Report<A>,
    cx: &mut Context,
) -> Result<()> {
    let revision = Revision { is_final, has_fixed_end, shown: open.shown };
    (open.shown, open.due) = (report.revise([open.start, open.end], open.state.as_ref(), Some(revision), cx)?, None);
    open.state.take_if(|_| is_final);
    Ok(())
}

/// Makes one session of the new one and all that it meets, and gives its place. The results of those whose start is gone
/// are deleted.
fn join_sessions<A: Aggregate>(
    sessions: &mut VecDeque<Open<A::State>>,
    mut joined: Open<A::State>,
    report: &mut Report<A>,
    cx: &mut Context,
) -> Result<usize> {
    let (place, reach, mut state) = (sessions.partition_point(|open| open.end <= joined.start), joined.end, None);
    while sessions.get(place).is_some_and(|open| open.start < reach) {
        let mut other = sessions.remove(place).expect("just seen");
        match (&mut state, other.state.take()) {
            (Some(state), Some(others)) => report.aggregate.merge(state, &others),
            (state, others) => *state = others,
        }
        (joined.end, joined.due) = (joined.end.max(other.end), joined.due.into_iter().chain(other.due).min());
        if other.start <= joined.start {
            (joined.start, joined.shown) = (other.start, other.shown);
        } else {
            show(&mut other, true, false, report, cx)?;
        }
    }
    sessions.insert(place, Open { state: state.or(joined.state.take()), ..joined });
    Ok(place)
}
