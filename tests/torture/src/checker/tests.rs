use std::collections::HashMap;

use serde_json::{Value, json};

use super::*;
use crate::input::{Order, PARTITIONS, TTL, WINDOW};

const SEED: Seed = Seed { number: 7, is_plain: false };
const END: u64 = 20 * WINDOW;

/// What faultless pipelines would have written, for a test to spoil.
struct Written {
    rows: Vec<Value>,
    windows: Vec<Value>,
    dead_letters: Vec<(&'static str, Order, String)>,
    end: u64,
}

impl Written {
    /// It is worked out apart from the model.
    fn up_to(end: u64) -> Self {
        let mut written = Self { rows: Vec::new(), windows: Vec::new(), dead_letters: Vec::new(), end };
        for partition in 0..PARTITIONS {
            let (mut kept_at, mut totals, mut sums) =
                (HashMap::<u64, u64>::new(), HashMap::<usize, i64>::new(), [0; 3]);
            for order in (0..end).map(|offset| Order::at(SEED, partition, offset)) {
                if let Some(flaw) = order.flaw {
                    written.dead_letters.push((flaw.reason(), order, order.text()));
                } else if kept_at.get(&order.id).is_none_or(|at| order.offset - at >= TTL) {
                    kept_at.insert(order.id, order.offset);
                    let total =
                        *totals.entry(order.account).and_modify(|own| *own += order.amount).or_insert(order.amount);
                    let mut row: Value = order.text().parse().unwrap();
                    row["running"] = json!({"total": total});
                    written.rows.push(row);
                    sums = [sums[0] + 1, sums[1] + order.amount, sums[2] + total];
                }
                if (order.offset + 1).is_multiple_of(WINDOW) {
                    let start = jiff::Timestamp::from_millisecond((FIRST_TIME + order.offset + 1 - WINDOW) as i64);
                    let (start, [orders, amounts, totals]) = (start.unwrap().to_string(), std::mem::take(&mut sums));
                    let sums = json!({"p": partition, "window_start": start, "orders": orders, "amounts": amounts, "totals": totals});
                    written.windows.push(sums);
                }
            }
        }
        written
    }

    fn check_topics(&self) -> Result<Found> {
        let mut checker = Checker::new(SEED);
        self.rows.iter().try_for_each(|row| checker.see_row(row.to_string().as_bytes()))?;
        self.windows.iter().try_for_each(|window| checker.see_window(window.to_string().as_bytes()))?;
        for (reason, order, text) in &self.dead_letters {
            checker.see_dead_letter(reason, order.partition, order.offset, text.as_bytes())?;
        }
        checker.finish(self.end)
    }

    fn check_table(&self) -> Result<u64> {
        let mut numbers = Vec::new();
        for file in self.rows.chunks(1000) {
            numbers.push(file.len() as i64);
            for column in ["/n", "/p", "/ts", "/id", "/account", "/amount", "/running/total"] {
                numbers.extend(file.iter().map(|row| row.pointer(column).unwrap().as_i64().unwrap()));
            }
        }
        let bytes = Vec::from_iter(numbers.into_iter().chain([-1]).flat_map(i64::to_ne_bytes));
        table::check_files(&*bytes, SEED, self.end)
    }
}

fn spoiled(spoil: impl FnOnce(&mut Written)) -> Written {
    let mut written = Written::up_to(END);
    spoil(&mut written);
    written
}

fn breach<T: std::fmt::Debug>(outcome: Result<T>) -> Breach {
    outcome.unwrap_err().downcast::<Violation>().unwrap().breach
}

#[track_caller]
fn assert_caught_in_topic_and_table(expected: Breach, spoil: impl FnOnce(&mut Vec<Value>)) {
    let written = spoiled(|written| spoil(&mut written.rows));
    assert_eq!([breach(written.check_topics()), breach(written.check_table())], [expected; 2]);
}

#[test]
fn faultless_output_passes_even_where_ids_have_expired() {
    let written = Written::up_to(TTL + 80 * WINDOW);
    let found = written.check_topics().unwrap();
    let lengths = [written.rows.len(), written.windows.len(), written.dead_letters.len()];
    assert_eq!([found.rows, found.windows, found.dead_letters], lengths.map(|length| length as u64));
    assert_eq!(written.check_table().unwrap(), found.rows);
}

#[test]
fn a_lost_record_is_caught_at_the_start_in_the_middle_and_at_the_end() {
    assert_caught_in_topic_and_table(Breach::Lost, |rows| _ = rows.remove(0));
    assert_caught_in_topic_and_table(Breach::Lost, |rows| _ = rows.drain(1000..3000));
    assert_caught_in_topic_and_table(Breach::Lost, |rows| _ = rows.pop());
}

#[test]
fn a_repeated_record_is_caught_at_once_or_much_later() {
    assert_caught_in_topic_and_table(Breach::Twice, |rows| rows.insert(100, rows[100].clone()));
    assert_caught_in_topic_and_table(Breach::Twice, |rows| rows.push(rows[100].clone()));
}

#[test]
fn records_out_of_order_are_caught() {
    assert_caught_in_topic_and_table(Breach::Reordered, |rows| rows.swap(100, 101));
}

#[test]
fn a_wrong_total_is_caught() {
    assert_caught_in_topic_and_table(Breach::Wrong, |rows| rows[100]["running"]["total"] = 0.into());
}

#[test]
fn a_duplicate_that_got_through_is_caught() {
    assert_caught_in_topic_and_table(Breach::Unexpected, |rows| {
        let removed = (0..rows.len()).find(|&offset| rows[offset]["n"] != offset).unwrap();
        rows.insert(removed, rows[0].clone());
        rows[removed]["n"] = removed.into();
    });
}

#[test]
fn a_record_that_was_never_written_is_caught() {
    assert_caught_in_topic_and_table(Breach::Unexpected, |rows| *rows = Written::up_to(END + WINDOW).rows);
}

#[test]
fn a_window_that_is_lost_repeated_or_wrong_is_caught() {
    let caught = |spoil: fn(&mut Vec<Value>)| breach(spoiled(|written| spoil(&mut written.windows)).check_topics());
    assert_eq!(caught(|windows| _ = windows.remove(3)), Breach::Lost);
    assert_eq!(caught(|windows| windows.push(windows[3].clone())), Breach::Twice);
    assert_eq!(caught(|windows| windows[3]["orders"] = 1.into()), Breach::Wrong);
}

#[test]
fn a_bad_record_needs_one_dead_letter_with_its_bytes_and_its_reason() {
    let caught = |spoil: fn(&mut Written)| breach(spoiled(spoil).check_topics());
    assert_eq!(caught(|written| _ = written.dead_letters.remove(0)), Breach::Unaccounted);
    assert_eq!(caught(|written| written.dead_letters.push(written.dead_letters[0].clone())), Breach::Twice);
    assert_eq!(caught(|written| written.dead_letters[0].2.push(' ')), Breach::Wrong);
    assert_eq!(caught(|written| written.dead_letters[0].0 = "late"), Breach::Unexpected);
}
