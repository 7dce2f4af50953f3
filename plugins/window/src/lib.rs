//! Aggregates each key's records in tumbling, hopping or session windows of event time.

mod aggregates;
mod calendar;
mod fixed;
mod report;
mod sessions;

use aggregates::Aggregates;
use calendar::Calendar;
use fixed::FixedWindows;
use indexmap::IndexMap;
use report::Report;
use serde::Deserialize;
use sessions::Sessions;
use weir_sdk::prelude::*;

struct Window {
    windows: Windows,
    report: Report,
}

enum Windows {
    Fixed(FixedWindows),
    Sessions(Sessions),
}

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// Windows of this size, one after another.
    tumbling: Option<Duration>,
    /// Windows that overlap.
    hopping: Option<Hopping>,
    /// Windows that end when a key has had no record for this long.
    session: Option<Duration>,
    /// Windows align to midnight in this IANA zone. The default is UTC.
    timezone: Option<String>,
    /// The results, by name: `count`, or `count`, `sum`, `min`, `max` or `avg` of a field, such as `sum(amount)`.
    aggregates: IndexMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
struct Hopping {
    /// The length of a window.
    size: Duration,
    /// The time from one window's start to the next.
    every: Duration,
}

impl Operator for Window {
    type Config = Config;
    type Input<'a> = ();

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let zone = calendar::zone(config.timezone.as_deref()).map_err(|error| invalid(&["timezone"], error))?;
        let aggregates = Aggregates::new(&config.aggregates, setup)?;
        let mut fixed = |setting, size, every| {
            let calendar = Calendar::new(size, every, zone.clone()).map_err(|error| invalid(&[setting], error))?;
            Ok::<_, weir_sdk::Error>((calendar.to_string(), Windows::Fixed(FixedWindows::new(calendar, setup))))
        };
        let (shape, windows) = match (config.tumbling, config.hopping, config.session) {
            (Some(size), None, None) => fixed("tumbling", size, size)?,
            (None, Some(Hopping { size, every }), None) => fixed("hopping", size, every)?,
            (None, None, Some(gap)) if gap.millis() == 0 => return Err(invalid(&["session"], "the gap is zero")),
            (None, None, Some(gap)) => (format!("sessions of {gap}"), Windows::Sessions(Sessions::new(gap, setup))),
            _ => bail!("expected exactly one of `tumbling`, `hopping` and `session`"),
        };
        setup.state_depends_on(format!("{shape}: {aggregates}"));
        Ok(Self { windows, report: Report::new(setup.key(), aggregates)? })
    }

    fn process(&mut self, (): (), cx: &mut Context) -> Result<()> {
        let aggregates = &mut self.report.aggregates;
        aggregates.read(cx)?;
        let closed = match &mut self.windows {
            Windows::Fixed(windows) => windows.add(aggregates, cx),
            Windows::Sessions(sessions) => sessions.add(aggregates, cx).map(|end| (end, false)),
        };
        if let Some((end, has_counted)) = closed {
            let [time, end, watermark] = [cx.time(), end, cx.watermark()].map(report::rfc3339);
            let why = format_args!("its time is {time}; its window ends at {end}; the watermark was {watermark}");
            if has_counted { cx.reject_in_part("late", why) } else { cx.reject("late", why) }
        }
        Ok(())
    }

    fn on_timer(&mut self, time: Millis, cx: &mut Context) -> Result<()> {
        match &mut self.windows {
            Windows::Fixed(windows) => windows.close(time, &mut self.report, cx),
            Windows::Sessions(sessions) => sessions.close(time, &mut self.report, cx),
        }
    }
}

weir_sdk::export!(Window);

#[cfg(test)]
mod tests;
