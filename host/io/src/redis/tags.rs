//! Hash tags that put one key on each primary.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use redis::{RedisResult, Value};

use super::connection::{Connection, Shares, shares};

/// Always among them, and a single server's only one.
pub const FIRST_TAG: u32 = 0;
/// How long it takes to notice that slots have moved.
const REFRESH: Duration = Duration::from_secs(2);
const SLOTS: u16 = 16_384;

/// A cluster's, and when it was asked.
#[derive(Default)]
pub struct Tags(Mutex<Option<(Instant, Vec<u32>)>>);

impl Tags {
    /// In order.
    pub async fn get(&self, connection: &mut Connection) -> RedisResult<Vec<u32>> {
        if !connection.is_cluster() {
            return Ok(vec![FIRST_TAG]);
        }
        let known = self.0.lock().expect("no holder panics").clone();
        if let Some((_, tags)) = known.filter(|(asked, _)| asked.elapsed() < REFRESH) {
            return Ok(tags);
        }
        let slots: Vec<Value> = redis::cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
        let tags = lowest_tags(&shares(&slots)?);
        *self.0.lock().expect("no holder panics") = Some((Instant::now(), tags.clone()));
        Ok(tags)
    }
}

fn lowest_tags(shares: &Shares) -> Vec<u32> {
    let lowest = shares.values().filter_map(|ranges| {
        (FIRST_TAG..1 << 20).find(|tag| ranges.iter().any(|range| range.contains(&slot(&tag.to_string()))))
    });
    let mut tags: Vec<_> = lowest.chain([FIRST_TAG]).collect();
    tags.sort_unstable();
    tags.dedup();
    tags
}

/// By CRC-16/XMODEM. The client keeps the number to itself.
fn slot(tag: &str) -> u16 {
    let shift = |crc: u16, _| (crc << 1) ^ if crc & 0x8000 == 0 { 0 } else { 0x1021 };
    tag.bytes().fold(0_u16, |crc, byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift)) % SLOTS
}

#[cfg(test)]
mod tests {
    use redis::cluster_routing::Slot;

    use super::*;

    #[test]
    fn a_primary_with_a_single_slot_has_a_tag_too() {
        let shares = [(("a".into(), 1), vec![0..=6, 8..=SLOTS - 1]), (("b".into(), 1), Vec::from_iter(Some(7..=7)))];
        let [FIRST_TAG, other] = lowest_tags(&shares.into())[..] else { panic!("two primaries have two tags") };
        assert_eq!(Some(Slot::for_key(other.to_string())), Slot::new(7));
    }
}
