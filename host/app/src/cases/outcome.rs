//! What a run gave, as the files that a case expects.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;
use weir_core::batch::Batch;
use weir_engine::Plan;
use weir_formats::json;

use crate::{
    commands::printable,
    offline::{Lines, envelope},
};

const RESULTS: &str = "expected.jsonl";
const DEAD_LETTERS: &str = "dead-letters.txt";
/// Of a line in a message.
const SHOWN: usize = 400;

/// By file name.
#[derive(Clone, Default)]
pub struct Outcome(BTreeMap<String, Vec<Line>>);

/// A file may have either form.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    full: String,
    /// Without the key and headers, or the message.
    short: String,
    /// A plugin has set the key or a header, so `--update` writes the full form.
    is_full_written: bool,
}

impl Outcome {
    pub fn add(&mut self, plan: &Plan, batch: &Batch) {
        for &index in &batch.live {
            let record = &batch.records[index as usize];
            let full = envelope::show(&batch.arena, record, None);
            let plain = envelope::show_plain(&batch.arena, record.value);
            let is_full_written = batch.earlier_envelope(index).is_some();
            let file = record
                .output
                .map_or(RESULTS.into(), |output| format!("expected.{}.jsonl", plan.side_outputs[usize::from(output)]));
            self.0.entry(file).or_default().push(Line {
                short: plain.unwrap_or(&full).to_owned(),
                full,
                is_full_written,
            });
        }
        for dead in &batch.dead_letters {
            let line =
                batch.records[dead.record as usize].origin.map_or("-".into(), |origin| origin.offset.to_string());
            let short = format!("{line} {}", dead.reason);
            self.0.entry(DEAD_LETTERS.into()).or_default().push(Line {
                full: format!("{short}: {}", printable(&dead.message)),
                short,
                is_full_written: false,
            });
        }
    }

    /// The same lines, in an order that does not depend on the run.
    pub fn sorted(mut self) -> Self {
        self.0.values_mut().for_each(|lines| lines.sort());
        self
    }

    /// An error has the finding, and the first line of each in which they differ, under these two labels.
    pub fn must_equal(&self, other: &Self, labels: [&str; 2], finding: &str) -> Result<()> {
        for file in self.0.keys().chain(other.0.keys()) {
            let [own, others] = [self, other].map(|outcome| outcome.lines(file));
            // A message may have the time of day in it.
            let is_same = |a: &Line, b: &Line| if file == DEAD_LETTERS { a.short == b.short } else { a == b };
            if let Some(at) = first_difference(own, others, is_same) {
                let both = [own, others].map(|lines| lines.get(at));
                let is_in_value = both[0].map(|line| &line.short) != both[1].map(|line| &line.short);
                let both = both.map(|line| {
                    line.map(|line| if is_in_value && file != DEAD_LETTERS { &*line.short } else { &*line.full })
                });
                bail!("{finding}\nin {file}\n{}", side_by_side(labels, both));
            }
        }
        Ok(())
    }

    /// Compares it with a case's files. With `update` it rewrites those that differ, and says whether any did.
    pub fn check_files(&self, folder: &Path, update: bool) -> Result<bool> {
        let present = folder.read_dir()?.flatten().map(|entry| entry.file_name().display().to_string());
        let side_outputs = present.filter(|name| name.starts_with("expected.") && name.ends_with(".jsonl"));
        let mut files: Vec<_> = [RESULTS.into(), DEAD_LETTERS.into()]
            .into_iter()
            .chain(side_outputs)
            .chain(self.0.keys().cloned())
            .collect();
        files.sort();
        files.dedup();

        let mut differences = Vec::new();
        for file in files {
            let (path, lines) = (folder.join(&file), self.lines(&file));
            let expected = if path.exists() { read(&path)? } else { Vec::new() };
            let differs = first_difference(&expected, lines, |(_, expected), line| line.matches(expected));
            if differs.is_none() && (path.exists() || file != RESULTS) {
                continue;
            }
            let at = differs.unwrap_or(0);
            let (number, wanted) = expected.get(at).map(|(number, text)| (*number, &**text)).unzip();
            let is_full = file == DEAD_LETTERS || wanted.is_some_and(|wanted| envelope::is_envelope(wanted.as_bytes()));
            let got = lines.get(at).map(|line| if is_full { &*line.full } else { &*line.short });
            let place = number
                .map_or(if path.exists() { " ends too early".into() } else { " is missing".into() }, |number| {
                    format!(":{number}")
                });
            differences.push(format!(
                "{}{place}\n{}",
                path.display(),
                side_by_side(["expected", "got"], [wanted, got])
            ));
            if update {
                let text: String = lines
                    .iter()
                    .map(|line| format!("{}\n", if line.is_full_written { &line.full } else { &line.short }))
                    .collect();
                let written =
                    if text.is_empty() && file != RESULTS { fs::remove_file(&path) } else { fs::write(&path, text) };
                written.with_context(|| path.display().to_string())?;
            }
        }
        ensure!(update || differences.is_empty(), "{}\nIf the plugin is right, pass --update", differences.join("\n"));
        Ok(!differences.is_empty())
    }

    fn lines(&self, file: &str) -> &[Line] {
        self.0.get(file).map_or(&[], Vec::as_slice)
    }
}

impl Line {
    fn matches(&self, expected: &str) -> bool {
        // This also bounds the nesting.
        let is_json = |text: &str| json::validate(text.as_bytes()).is_ok();
        [&self.short, &self.full].into_iter().any(|own| {
            own.trim_end() == expected.trim_end() || is_json(own) && is_json(expected) && is_same_json(own, expected)
        })
    }
}

/// Space, escapes and the order of keys do not count. A number's digits do.
fn is_same_json<'a>(a: &'a str, b: &'a str) -> bool {
    let both = |a: &&RawValue, b: &&RawValue| is_same_json(a.get(), b.get());
    if let [Ok(a), Ok(b)] = [a, b].map(serde_json::from_str::<BTreeMap<String, &RawValue>>) {
        return a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| both(a, b));
    }
    if let [Ok(a), Ok(b)] = [a, b].map(serde_json::from_str::<Vec<&RawValue>>) {
        return first_difference(&a, &b, both).is_none();
    }
    match [a, b].map(serde_json::from_str::<String>) {
        [Ok(a), Ok(b)] => a == b,
        _ => a.trim() == b.trim(),
    }
}

/// Each line with its number.
fn read(path: &Path) -> Result<Vec<(i64, String)>> {
    let (mut lines, mut line, mut all) = (Lines::open(path, false)?, Vec::new(), Vec::new());
    while lines.read(&mut line)? {
        all.push((lines.number, str::from_utf8(&line).with_context(|| lines.place())?.to_owned()));
    }
    Ok(all)
}

fn first_difference<A, B>(a: &[A], b: &[B], is_same: impl Fn(&A, &B) -> bool) -> Option<usize> {
    let same = a.iter().zip(b).take_while(|(a, b)| is_same(a, b)).count();
    (same < a.len().max(b.len())).then_some(same)
}

fn side_by_side(labels: [&str; 2], lines: [Option<&str>; 2]) -> String {
    let width = labels[0].len().max(labels[1].len());
    // A long line is shown from a little before the first difference.
    let [a, b] = lines.map(|line| line.unwrap_or("nothing").chars());
    let skipped = a.zip(b).take_while(|(a, b)| a == b).count().saturating_sub(SHOWN / 2);
    let row = |(label, line): (&str, Option<&str>)| {
        let shown: String = line.unwrap_or("nothing").chars().skip(skipped).take(SHOWN).collect();
        format!("  {label:width$}  {}{}", if skipped > 0 { "..." } else { "" }, printable(&shown))
    };
    labels.into_iter().zip(lines).map(row).collect::<Vec<_>>().join("\n")
}
