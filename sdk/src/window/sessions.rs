//! Session windows: each runs from its first record up to, but not including, one gap after its last.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Aggregate, report::Report};
use crate::prelude::*;

pub struct Sessions<A: Aggregate> {
    gap: Millis,
    /// In order, never overlapping. A key has a timer at or before the next thing to do for it.
    sessions: KeyedState<VecDeque<Session<A::State>>>,
    timers: Timers,
}

#[derive(Serialize, Deserialize)]
struct Session<S> {
    start: Millis,
    end: Millis,
    /// None once emitted. The session is then remembered for one more gap, so that a record inside it is
    /// late whether it comes just before the emission or after.
    totals: Option<S>,
}

impl<A: Aggregate> Sessions<A> {
    pub fn new(gap: Duration, setup: &mut Setup) -> Self {
        Self { gap: gap.millis(), sessions: setup.keyed("sessions", Ttl::Forever), timers: setup.timers() }
    }

    /// Adds the record to a session. If it is late, returns the end of the session that it belongs to.
    pub fn add(&mut self, aggregate: &A, input: A::Input<'_>, cx: &Context) -> Option<Millis> {
        let (time, end) = (cx.time(), cx.time() + self.gap);
        let first_after = |sessions: &VecDeque<Session<_>>| sessions.partition_point(|session| session.end <= time);
        let around = self.sessions.get(cx).and_then(|sessions| {
            sessions.get(first_after(&sessions)).filter(|session| session.start <= time).map(|session| session.end)
        });
        if around.unwrap_or(end) <= cx.watermark() {
            return Some(around.unwrap_or(end));
        }

        let mut sessions = self.sessions.get_or_default(cx);
        let place = first_after(&sessions);
        let (mut merged, mut totals) = ((time, end), None);
        while sessions.get(place).is_some_and(|session| session.start < end) {
            let joined = sessions.remove(place).expect("just seen");
            let others = joined.totals.expect("a session that is open has not been emitted");
            match &mut totals {
                Some(totals) => aggregate.merge(totals, &others),
                None => totals = Some(others),
            }
            merged = (merged.0.min(joined.start), merged.1.max(joined.end));
        }
        let is_new = totals.is_none();
        aggregate.add(totals.get_or_insert_default(), input, cx);
        sessions.insert(place, Session { start: merged.0, end: merged.1, totals });
        if is_new {
            self.timers.set(cx, end);
        }
        None
    }

    /// Emits the key's session that ends at this time, and forgets older ones.
    pub fn close(&mut self, time: Millis, report: &mut Report<A>, cx: &mut Context) -> Result<()> {
        let Some(mut sessions) = self.sessions.get_mut(cx) else { return Ok(()) };
        for session in sessions.iter_mut().take_while(|session| session.end <= time) {
            if let Some(totals) = session.totals.take() {
                report.emit(session.start, session.end, &totals, cx)?;
            }
        }
        while sessions.pop_front_if(|session| session.end + self.gap <= time).is_some() {}

        let to_emit = sessions.iter().find(|session| session.end > time).map(|session| session.end);
        match sessions.front().map(|oldest| oldest.end + self.gap) {
            Some(to_forget) => self.timers.set(cx, to_emit.map_or(to_forget, |end| end.min(to_forget))),
            None => {
                drop(sessions);
                self.sessions.remove(cx);
            }
        }
        Ok(())
    }
}
