use std::fmt::{self, Write};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::{
    Event,
    field::{Field, Visit},
};
use weir_core::QUOTE;

use crate::commands::printable_lines;

/// One entry of the log.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "LogLine")]
pub struct Line {
    pub time: String,
    pub level: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    /// The operator whose plugin wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// Who made the change that it reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub message: String,
}

impl Line {
    pub fn of(event: &Event, pipeline: Option<String>) -> Self {
        let (time, level) = (format!("{:.6}", jiff::Timestamp::now()), event.metadata().level().to_string());
        let mut line = Self { time, level, pipeline, ..Self::default() };
        event.record(&mut line);
        line.message = without_quotes(&line.message);
        line
    }
}

/// Without the contents of records.
pub fn without_quotes(message: &str) -> String {
    let mut parts = message.split(QUOTE);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, quote| match quote.find('\n') {
        Some(end) => format!("{kept} (record contents are not logged){}", &quote[end..]),
        None => kept,
    })
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "pipeline" => self.pipeline = Some(format!("{value:?}")),
            "operator" => self.operator = Some(format!("{value:?}")),
            "user" => self.user = Some(format!("{value:?}")),
            "message" => self.message.insert_str(0, &format!("{value:?}")),
            name => _ = write!(self.message, " {name}={value:?}"),
        }
    }
}

/// Further lines of a message are indented, so that none can pass for an entry of its own.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:>5} ", self.time, self.level)?;
        self.pipeline.iter().try_for_each(|name| write!(f, "pipeline{{name={name}}}: "))?;
        self.operator.iter().chain(&self.user).try_for_each(|author| write!(f, "{author}: "))?;
        f.write_str(&printable_lines(&self.message).replace('\n', "\n "))
    }
}
