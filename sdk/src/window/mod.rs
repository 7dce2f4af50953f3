//! The standard windows, around an aggregate of your own. It needs the feature `windows`.
//!
//! Implement [`Aggregate`], and export [`Windowed`] of it. Its config has the standard `window`'s keys, such as
//! `tumbling` and `timezone`, beside your own, and lateness follows the same rules.

mod calendar;
mod config;
mod fixed;
mod report;
mod revised;
mod sessions;

use calendar::Calendar;
pub use config::Config;
use config::{Hopping, Shape};
use fixed::FixedWindows;
use report::Report;
pub use report::{BOUNDS, FINAL, Window};
use revised::{Bounds, Revised};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sessions::Sessions;

use crate::prelude::*;

/// What is worked out for each key in each window.
pub trait Aggregate: Sized + 'static {
    /// A struct of its own keys in the operator's `config`, or `()`.
    type Config: DeserializeOwned + JsonSchema;

    /// As [`Operator::Input`].
    type Input<'a>: Deserialize<'a>;

    /// What it remembers of some records of one key. The default stands for none.
    type State: Default + Clone + Serialize + DeserializeOwned + 'static;

    /// As [`Operator::STATE_VERSION`].
    const STATE_VERSION: u32 = 1;

    /// The other state versions whose `State` can be deserialized as this one's.
    const MIGRATES_FROM: &[u32] = &[];

    /// As [`Operator::open`].
    fn open(config: Self::Config, setup: &mut Setup) -> Result<Self>;

    /// Sees each record before it counts anywhere. An error makes it a dead letter.
    fn check(&mut self, _input: &Self::Input<'_>, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// Counts a record, once however many windows it is in.
    fn add(&self, state: &mut Self::State, input: Self::Input<'_>, cx: &Context);

    /// Counts all that `other` has counted. Windows that overlap are put together this way, and sessions that meet.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// Emits the results, if any, of a window that has closed; with `early` or `allowed_lateness`, each time that they
    /// are due. An error fails the pipeline.
    fn finish(&mut self, state: &Self::State, window: &mut Window) -> Result<()>;
}

/// The operator that runs an [`Aggregate`] in windows.
pub struct Windowed<A: Aggregate> {
    windows: Windows<A>,
    report: Report<A>,
}

enum Windows<A: Aggregate> {
    Fixed(FixedWindows<A>),
    Sessions(Sessions<A>),
    Revised(Revised<A>),
}

impl<A: Aggregate> Operator for Windowed<A> {
    type Config = Config<A::Config>;
    type Input<'a> = A::Input<'a>;
    const STATE_VERSION: u32 = A::STATE_VERSION;
    const MIGRATES_FROM: &[u32] = A::MIGRATES_FROM;

    fn open(config: Self::Config, setup: &mut Setup) -> Result<Self> {
        let Shape { tumbling, hopping, cumulating, calendar, session, timezone, allowed_lateness, early, changes } =
            config.shape;
        ensure!(
            !setup.takes_changes() || changes.is_some(),
            "its input is a change stream, and a window would count an update as another row. If the table is only added \
             to, set `changes: inserts`"
        );
        let (lateness, zone) = (allowed_lateness.map_or(0, Duration::millis), calendar::zone(timezone.as_deref()));
        let (is_revised, zone) =
            (lateness > 0 || early.is_some(), zone.map_err(|error| invalid(&["timezone"], error))?);
        setup.declare_changes(is_revised);
        let aggregate = A::open(crate::config::read(&setup.config)?, setup)?;
        let fixed = |setting, calendar: Result<Calendar>| {
            calendar.map(Bounds::Fixed).map_err(|error| invalid(&[setting], error))
        };
        let bounds = match (tumbling, hopping, cumulating, calendar, session) {
            (Some(size), None, None, None, None) => fixed("tumbling", Calendar::new(size, size, zone))?,
            (None, Some(Hopping { size, every }), None, None, None) => {
                fixed("hopping", Calendar::new(size, every, zone))?
            }
            (None, None, Some(Hopping { size, every }), None, None) => {
                fixed("cumulating", Calendar::cumulating(size, every, zone))?
            }
            (None, None, None, Some(period), None) => Bounds::Fixed(Calendar::of(period, zone)),
            (None, None, None, None, Some(gap)) if gap.millis() == 0 => {
                return Err(invalid(&["session"], "the gap is zero"));
            }
            (None, None, None, None, Some(gap)) => Bounds::Sessions(gap),
            _ => bail!("expected exactly one of `tumbling`, `hopping`, `cumulating`, `calendar` and `session`"),
        };
        let shape = match &bounds {
            Bounds::Fixed(calendar) => calendar.to_string(),
            Bounds::Sessions(gap) => format!("sessions of {gap}"),
        };
        let revision =
            if is_revised { format!(", revised for {}", weir_wit::duration::display(lateness)) } else { String::new() };
        let windows = match bounds {
            _ if is_revised => Windows::Revised(Revised::new(bounds, lateness, early.map(Duration::millis), setup)),
            Bounds::Fixed(calendar) => Windows::Fixed(FixedWindows::new(calendar, setup)),
            Bounds::Sessions(gap) => Windows::Sessions(Sessions::new(gap, setup)),
        };
        setup.allow_no_key();
        setup.state_depends_on(format!("{shape}{revision}: {}", setup.state_settings()));
        Ok(Self { windows, report: Report::new(setup.key(), aggregate, is_revised)? })
    }

    fn process(&mut self, input: A::Input<'_>, cx: &mut Context) -> Result<()> {
        if let Some(op @ (Op::Update | Op::Delete | Op::Truncate)) = cx.op() {
            bail!("its `$op` is `{}`, but the window has `changes: inserts`", op.letter());
        }
        let aggregate = &mut self.report.aggregate;
        aggregate.check(&input, cx)?;
        let closed = match &mut self.windows {
            Windows::Fixed(windows) => windows.add(aggregate, input, cx),
            Windows::Sessions(sessions) => sessions.add(aggregate, input, cx).map(|end| (end, false)),
            Windows::Revised(windows) => {
                windows.add(&mut self.report, input, cx).map_err(|why| crate::stop(format_args!("{why:#}")))?
            }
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
            Windows::Revised(windows) => windows.on_timer(time, &mut self.report, cx),
        }
    }
}
