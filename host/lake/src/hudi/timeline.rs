//! Hudi's active timeline: a file for each state that each recent action has reached.

use std::collections::BTreeMap;

use jiff::{Timestamp, ToSpan, civil::DateTime, tz::TimeZone};

pub const TIMELINE: &str = ".hoodie/timeline";
pub const COMMIT: &str = "commit";
const TIME_PATTERN: &str = "%Y%m%d%H%M%S%3f";

#[derive(Debug, Default, PartialEq)]
pub struct Instant {
    /// When it began. Times are compared as text.
    pub time: String,
    /// As its latest file has it. A `clustering` ends as a `replacecommit`.
    pub action: String,
    pub is_inflight: bool,
    pub completed: Option<String>,
}

impl Instant {
    /// Whether data files can have its time.
    pub fn writes(&self) -> bool {
        [COMMIT, "replacecommit", "clustering"].contains(&&*self.action)
    }

    /// Of the file that completes it.
    pub fn path(&self) -> String {
        completed(&self.time, self.completed.as_deref().unwrap_or_default(), &self.action)
    }
}

pub fn requested(time: &str) -> String {
    format!("{TIMELINE}/{time}.commit.requested")
}

pub fn inflight(time: &str) -> String {
    format!("{TIMELINE}/{time}.inflight")
}

pub fn completed(time: &str, completed: &str, action: &str) -> String {
    format!("{TIMELINE}/{time}_{completed}.{action}")
}

/// In the order of their times.
#[derive(Default)]
pub struct Timeline(pub Vec<Instant>);

impl Timeline {
    pub fn of_files(names: &[String]) -> Self {
        let mut instants = BTreeMap::<_, Instant>::new();
        for (times, rest) in names.iter().filter_map(|name| name.split_once('.')) {
            let (time, completed) = times.split_once('_').map_or((times, None), |(time, end)| (time, Some(end)));
            let (action, state) = match rest.split_once('.') {
                None if rest == "inflight" => (COMMIT, rest),
                both => both.unwrap_or((rest, "")),
            };
            // Files that are still being written have other names.
            let is_state =
                if completed.is_some() { state.is_empty() } else { ["requested", "inflight"].contains(&state) };
            if time.is_empty() || !times.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_') || !is_state {
                continue;
            }
            // A savepoint has the time of the commit that it keeps.
            let instant = instants.entry((time, action != "savepoint")).or_default();
            if instant.completed.is_none() {
                (instant.time, instant.action) = (time.into(), action.into());
                instant.completed = completed.map(Into::into);
            }
            instant.is_inflight |= state == "inflight";
        }
        Self(instants.into_values().collect())
    }

    pub fn commits(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.0.iter().filter(|instant| instant.writes() && instant.completed.is_some())
    }

    pub fn is_inflight(&self, time: &str) -> bool {
        self.0.iter().any(|instant| instant.time == time && instant.is_inflight && instant.completed.is_none())
    }

    /// Readers take any time before the first commit for one that was archived.
    pub fn is_committed(&self, time: &str) -> bool {
        self.commits().next().is_some_and(|first| time < &*first.time) || self.commits().any(|own| own.time == time)
    }

    pub fn latest_time(&self) -> &str {
        self.0.iter().map(|instant| instant.completed.as_ref().unwrap_or(&instant.time)).max().map_or("", |time| time)
    }
}

/// Now, or else just after `latest`. None if that is no time.
pub fn time_after(latest: &str, zone: TimeZone) -> Option<String> {
    let now = zone.to_datetime(Timestamp::now()).strftime(TIME_PATTERN).to_string();
    if *now > *latest {
        return Some(now);
    }
    let next = DateTime::strptime(TIME_PATTERN, latest).ok()?.checked_add(1.millisecond()).ok()?;
    Some(next.strftime(TIME_PATTERN).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_make_the_same_instants_in_any_order() {
        let mut names = [
            "10.commit.requested",
            "10.inflight",
            "10_14.commit",
            "10.savepoint.inflight",
            "11.clustering.requested",
            "11_12.replacecommit",
            "13.inflight",
            "15_16.commit.tmp",
            ".17.inflight.crc",
        ]
        .map(String::from);
        for seed in 0..50 {
            fastrand::Rng::with_seed(seed).shuffle(&mut names);
            let timeline = Timeline::of_files(&names);
            let actions = Vec::from_iter(timeline.0.iter().map(|instant| &*instant.action));
            assert_eq!(actions, ["savepoint", "commit", "replacecommit", "commit"]);
            assert_eq!(
                ["09", "10", "11", "12", "13"].map(|time| timeline.is_committed(time)),
                [true, true, true, false, false]
            );
            assert_eq!(
                (timeline.is_inflight("11"), timeline.is_inflight("13"), timeline.latest_time()),
                (false, true, "14")
            );
        }
    }

    #[test]
    fn a_time_follows_one_that_is_ahead_of_the_clock() {
        assert_eq!(time_after("29991231235959999", TimeZone::UTC).as_deref(), Some("30000101000000000"));
        assert_eq!(time_after("29990101000000009", TimeZone::UTC).as_deref(), Some("29990101000000010"));
        assert!(time_after("", TimeZone::UTC).is_some_and(|now| now.len() == 17));
    }
}
