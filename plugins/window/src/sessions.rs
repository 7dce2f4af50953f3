//! Session windows: each runs from its first record up to, but not including, one gap after its last.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_sdk::prelude::*;

use crate::{
    aggregates::{Aggregates, Totals},
    report::Report,
};

pub struct Sessions {
    gap: Millis,
    /// In order, never overlapping. A key has a timer at or before the next thing to do for it.
    sessions: KeyedState<VecDeque<Session>>,
    timers: Timers,
}

#[derive(Serialize, Deserialize)]
struct Session {
    start: Millis,
    end: Millis,
    /// None once emitted. The session is then remembered for one more gap, so that a record inside it is
    /// late whether it comes just before the emission or after.
    totals: Option<Totals>,
}

impl Sessions {
    pub fn new(gap: Duration, setup: &mut Setup) -> Self {
        Self { gap: gap.millis(), sessions: setup.keyed("sessions", Ttl::Forever), timers: setup.timers() }
    }

    /// Adds the record to a session. If it is late, returns the end of the session that it belongs to.
    pub fn add(&mut self, aggregates: &Aggregates, cx: &Context) -> Option<Millis> {
        let (time, end) = (cx.time(), cx.time() + self.gap);
        let first_after = |sessions: &VecDeque<Session>| sessions.partition_point(|session| session.end <= time);
        let around = self.sessions.get(cx).and_then(|sessions| {
            sessions.get(first_after(&sessions)).filter(|session| session.start <= time).map(|session| session.end)
        });
        if around.unwrap_or(end) <= cx.watermark() {
            return Some(around.unwrap_or(end));
        }

        let mut sessions = self.sessions.get_or_default(cx);
        let place = first_after(&sessions);
        let mut totals = aggregates.record().clone();
        let (mut merged, mut is_new) = ((time, end), true);
        while sessions.get(place).is_some_and(|session| session.start < end) {
            let joined = sessions.remove(place).expect("just seen");
            aggregates.merge(&mut totals, &joined.totals.expect("a session that is open has not been emitted"));
            (merged, is_new) = ((merged.0.min(joined.start), merged.1.max(joined.end)), false);
        }
        sessions.insert(place, Session { start: merged.0, end: merged.1, totals: Some(totals) });
        if is_new {
            self.timers.set(cx, end);
        }
        None
    }

    /// Emits the key's session that ends at this time, and forgets older ones.
    pub fn close(&mut self, time: Millis, report: &mut Report, cx: &mut Context) -> Result<()> {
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
