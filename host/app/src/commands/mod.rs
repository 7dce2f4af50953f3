pub mod change;
pub mod check;
pub mod control;
pub mod dlq;
pub mod doctor;
pub mod help_files;
pub mod offsets;
pub mod plugin;
pub mod run;
pub mod savepoint;
pub mod serve;
pub mod state;
pub mod status;
pub mod try_file;

use std::io::{self, Write};

/// Writes rows in columns. Those from `numbers` on are set to the right.
fn table<const N: usize>(
    out: &mut dyn Write,
    head: [&str; N],
    numbers: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let pad = |(column, (cell, width)): (usize, (&String, usize))| {
            if column < numbers { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        writeln!(out, "{}", row.iter().zip(widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Text from a record or a plugin, with nothing that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// The same for a message that may have several lines.
pub fn printable_lines(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Prints a reply as JSON, or else in words.
pub fn print<T: serde::Serialize>(
    as_json: bool,
    reply: &T,
    in_words: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut words = Vec::new();
    let text = match as_json {
        true => format!("{:#}\n", serde_json::to_value(reply)?),
        false => in_words(reply, &mut words).map(|()| printable_lines(&String::from_utf8_lossy(&words)))?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
