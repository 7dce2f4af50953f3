//! Reads stretches of a topic once, outside any pipeline.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;
use weir_core::checkpoint::Offset;

use super::{Event, Kafka, Message, Place, REQUEST_TIMEOUT};
use crate::{Fault, Result};

const WAIT: Duration = Duration::from_millis(2);
const MOST_SILENCES: usize = 12;

/// Shows each committed record of these partitions with its partition's number, until `visit` says false. Records
/// past a range's end may be shown too.
pub fn scan(
    cluster: &dyn Kafka,
    topic: &str,
    ranges: &[(i32, Range<Offset>)],
    mut visit: impl FnMut(i32, &Message) -> Result<bool>,
) -> Result<()> {
    let mut unread: Vec<_> = ranges.iter().filter(|(_, range)| !range.is_empty()).cloned().collect();
    if unread.is_empty() {
        return Ok(());
    }
    let partitions: Vec<_> = unread.iter().map(|&(partition, _)| (topic, partition)).collect();
    let mut reader = cluster.reader(&partitions, WAIT, 1)?;
    reader.resume(&unread.iter().map(|(_, range)| range.start).enumerate().collect::<Vec<_>>())?;
    let (mut goes_on, mut progressed, mut silences) = (true, Instant::now(), 0..MOST_SILENCES);
    while goes_on && unread.iter().any(|(_, range)| !range.is_empty()) {
        reader.poll(usize::MAX, WAIT, &mut |index, event| {
            let (partition, range) = &mut unread[index];
            progressed = Instant::now();
            match event {
                Event::Record(record) => {
                    range.start = Offset(record.offset().0 + 1);
                    goes_on = goes_on && visit(*partition, &record)?;
                }
                Event::End(offset) => range.start = offset,
                Event::OutOfRange => return Err(Fault::passing(format_args!("{topic} was cut while it was read"))),
            }
            Ok(())
        })?;
        if progressed.elapsed() > REQUEST_TIMEOUT {
            // Aborted records give no event, and a long stretch of them takes a while.
            let stable = cluster.offsets(&partitions, Place::StableEnd)?;
            if silences.next().is_none() || unread.iter().zip(stable).any(|((_, range), stable)| range.end > stable) {
                return Err(Fault::passing(format_args!(
                    "{topic} cannot be read to its end; a transaction may be open"
                )));
            }
            progressed = Instant::now();
        }
    }
    Ok(())
}
