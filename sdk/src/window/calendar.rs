//! Where windows other than sessions start and end. A window is known by its start, and a cumulating one by the start of
//! its last step.

use std::{collections::BTreeMap, fmt};

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, date},
    tz::TimeZone,
};

use super::config::Period;
use crate::prelude::*;

const DAY: Millis = 86_400_000;
const MAX_OVERLAP: Millis = 10_000;
const CACHED: usize = 4096;

pub struct Calendar {
    size: Millis,
    every: Millis,
    description: String,
    /// None for UTC, where windows are plain arithmetic.
    zone: Option<Zoned>,
    /// For cumulating windows, of which this calendar has the steps: the windows at their full size.
    wholes: Option<Box<Self>>,
}

/// In a zone a window starts whenever the local clock shows a multiple of `every`, or jumps over one, and ends
/// at the start that is `size / every` later. So days last 23 or 25 hours, and a repeated hour is two hours.
struct Zoned {
    zone: TimeZone,
    /// With a period, the longest that one can be.
    every: Millis,
    period: Option<Period>,
    overlap: Millis,
    /// For each start: the next start, and the first window that overlaps it.
    starts: BTreeMap<Millis, (Millis, Millis)>,
    ends: BTreeMap<Millis, Millis>,
}

pub fn zone(name: Option<&str>) -> Result<Option<TimeZone>> {
    let name = name.filter(|name| !name.trim().eq_ignore_ascii_case("UTC"));
    name.map(crate::time::zone).transpose().map_err(crate::Error::msg)
}

impl Calendar {
    pub fn new(size: Duration, every: Duration, zone: Option<TimeZone>) -> Result<Self> {
        let zone_name = zone.as_ref().and_then(TimeZone::iana_name).unwrap_or("UTC");
        let description = format!("windows of {size} every {every} in {zone_name}");
        let (size, every) = (size.millis(), every.millis());
        ensure!(every > 0, "a duration is zero");
        ensure!(size >= every, "`size` is less than `every`, so some records would be in no window");
        ensure!(size / every <= MAX_OVERLAP, "a record would be in more than {MAX_OVERLAP} windows");
        if zone.is_some() {
            ensure!(
                DAY % every == 0 || every % DAY == 0,
                "to align to midnight it must divide a day, or be whole days"
            );
            ensure!(size % every == 0, "with a `timezone`, `size` must be a multiple of `every`");
        }
        let zone = zone.map(|zone| Zoned::new(zone, every, None, size / every));
        Ok(Self { size, every, description, zone, wholes: None })
    }

    pub fn cumulating(size: Duration, every: Duration, zone: Option<TimeZone>) -> Result<Self> {
        let description = format!("cumulating {}", Self::new(size, every, zone.clone())?);
        ensure!(size.millis() % every.millis() == 0, "`size` must be a multiple of `every`");
        let wholes = Some(Box::new(Self::new(size, size, zone.clone())?));
        Ok(Self { description, wholes, ..Self::new(every, every, zone)? })
    }

    pub(super) fn of(period: Period, zone: Option<TimeZone>) -> Self {
        let zone = zone.unwrap_or(TimeZone::UTC);
        let description =
            format!("a window each {} in {}", format!("{period:?}").to_lowercase(), zone.iana_name().unwrap_or("UTC"));
        let every = period.months().map_or(7, |months| 31 * Millis::from(months)) * DAY;
        Self { size: every, every, description, zone: Some(Zoned::new(zone, every, Some(period), 1)), wholes: None }
    }

    /// The first and the last of the windows that contain this time.
    #[inline]
    pub fn windows_of(&mut self, time: Millis) -> (Millis, Millis) {
        let floor = |time: Millis| time - time.rem_euclid(self.every);
        let own = match &mut self.zone {
            Some(zoned) => zoned.windows_of(time),
            None if self.size == self.every => (floor(time), floor(time)),
            None => (floor(time - self.size) + self.every, floor(time)),
        };
        let Some(wholes) = &mut self.wholes else { return own };
        let (whole, _) = wholes.windows_of(time);
        let last_moment = wholes.end(whole) - 1;
        (own.0, self.zone.as_mut().map_or(floor(last_moment), |zoned| zoned.windows_of(last_moment).0))
    }

    pub fn start(&mut self, window: Millis) -> Millis {
        self.wholes.as_mut().map_or(window, |wholes| wholes.windows_of(window).0)
    }

    #[inline]
    pub fn end(&mut self, window: Millis) -> Millis {
        self.zone.as_mut().map_or(window + self.size, |zoned| zoned.end(window))
    }

    #[inline]
    pub fn next(&self, window: Millis) -> Millis {
        self.zone.as_ref().map_or(window + self.every, |zoned| zoned.start_after(window))
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl Period {
    fn months(self) -> Option<i8> {
        match self {
            Self::Week => None,
            Self::Month => Some(1),
            Self::Quarter => Some(3),
            Self::Year => Some(12),
        }
    }

    /// The first days of the periods, from the one that has this day on.
    fn first_days(self, day: Date) -> impl Iterator<Item = Date> {
        match self.months() {
            None => (day - day.weekday().to_monday_zero_offset().days()).series(1.week()),
            Some(months) => date(day.year(), (day.month() - 1) / months * months + 1, 1).series(months.months()),
        }
    }
}

impl Zoned {
    fn new(zone: TimeZone, every: Millis, period: Option<Period>, overlap: Millis) -> Self {
        Self { zone, every, period, overlap, starts: BTreeMap::new(), ends: BTreeMap::new() }
    }

    fn windows_of(&mut self, time: Millis) -> (Millis, Millis) {
        match self.starts.range(..=time).next_back() {
            Some((&last, &(next, first))) if time < next => (first, last),
            _ => {
                let last = self.start_at_or_before(time);
                let first = (1..self.overlap).fold(last, |start, _| self.start_at_or_before(start - 1));
                let next = self.start_after(last);
                remember(&mut self.starts, last, (next, first));
                (first, last)
            }
        }
    }

    fn end(&mut self, window: Millis) -> Millis {
        self.ends.get(&window).copied().unwrap_or_else(|| {
            let end = (0..self.overlap).fold(window, |start, _| self.start_after(start));
            remember(&mut self.ends, window, end);
            end
        })
    }

    fn start_at_or_before(&self, time: Millis) -> Millis {
        let earlier = (1..).map(|back| self.start_after(time - back * self.every)).find(|&start| start <= time);
        let starts = std::iter::successors(earlier, |&start| Some(self.start_after(start)));
        starts.take_while(|&start| start <= time).last().expect("the first is at or before the time")
    }

    fn start_after(&self, time: Millis) -> Millis {
        const IN_RANGE: &str = "the host limits times to the years 1 to 9000";
        let millis = |offset: jiff::tz::Offset| Millis::from(offset.seconds()) * 1000;
        let instant = Timestamp::from_millisecond(time).expect(IN_RANGE);
        let offset = millis(self.zone.to_offset(instant));
        let local_after = |local: Millis| local - local.rem_euclid(self.every) + self.every;
        let local = local_after(time + offset);
        let midnight = |day: Date| self.zone.to_timestamp(day.into()).expect(IN_RANGE).as_millisecond();
        let first_after =
            |days: &mut dyn Iterator<Item = Date>| days.map(midnight).find(|&start| start > time).expect(IN_RANGE);
        if let Some(period) = self.period {
            return first_after(&mut period.first_days(self.zone.to_datetime(instant).date()));
        }
        if self.every % DAY == 0 {
            return first_after(&mut (date(1970, 1, 1) + (local / DAY).days()).series((self.every / DAY).days()));
        }
        let transition = self.zone.following(instant).next();
        match transition.map(|transition| (transition.timestamp().as_millisecond(), millis(transition.offset()))) {
            Some((at, new_offset)) if at + offset <= local && local <= at + new_offset => at,
            Some((at, new_offset)) if at + offset <= local => local_after(at + new_offset - 1) - new_offset,
            _ => local - offset,
        }
    }
}

fn remember<T>(cache: &mut BTreeMap<Millis, T>, key: Millis, value: T) {
    if cache.len() == CACHED {
        cache.clear();
    }
    cache.insert(key, value);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// These zones shift by half an hour, at midnight, just after it, and by a whole day.
        #[test]
        fn windows_in_a_zone_tile_time(
            zone in prop::sample::select(&["America/New_York", "Australia/Lord_Howe", "America/Havana", "America/St_Johns", "Pacific/Apia"]),
            size in prop::sample::select(&["5m", "1h", "2h", "6h", "1d", "7d"]),
            transition in 0..12usize,
            offset in -100_000_000..100_000_000i64,
        ) {
            let zone = TimeZone::get(zone).unwrap();
            let near = zone.following("2009-01-01T00:00:00Z".parse().unwrap()).nth(transition).unwrap().timestamp();
            let (time, size) = (near.as_millisecond() + offset / (1 + offset.abs() % 20), size.parse().unwrap());
            let calendar = || Calendar::new(size, size, Some(zone.clone())).unwrap();
            let (start, _) = calendar().windows_of(time);
            let end = calendar().end(start);
            prop_assert!((start..end).contains(&time));
            prop_assert_eq!([start, end - 1, end].map(|time| calendar().windows_of(time).0), [start, start, end]);
        }
    }

    #[test]
    fn a_repeated_hour_is_two_windows_and_a_skipped_one_is_none() {
        let lengths = |size: &str, from: &str| {
            let size = size.parse().unwrap();
            let mut calendar = Calendar::new(size, size, TimeZone::get("America/New_York").ok()).unwrap();
            let mut start = from.parse::<Timestamp>().unwrap().as_millisecond();
            [(); 3].map(|()| {
                let end = calendar.end(start);
                (end - std::mem::replace(&mut start, end)) / 3_600_000
            })
        };
        assert_eq!(lengths("1h", "2026-11-01T00:00:00-04:00"), [1, 1, 1]);
        assert_eq!(lengths("6h", "2026-11-01T00:00:00-04:00"), [7, 6, 6]);
        assert_eq!(lengths("2h", "2026-03-08T00:00:00-05:00"), [2, 1, 2]);
        assert_eq!(lengths("1d", "2026-03-07T00:00:00-05:00"), [24, 23, 24]);
    }
}
