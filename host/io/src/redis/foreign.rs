//! Reads the offsets that another job has left in Redis.

use weir_core::{checkpoint::Offset, pipeline::ForeignOffsets};

use super::Redis;
use crate::{Fault, Result};

impl Redis {
    /// For each partition, the next offset to read. It is an error if there is none at all.
    pub async fn foreign_offsets(
        &self,
        at: &ForeignOffsets,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Option<Offset>>> {
        let place = |&(topic, partition): &(&str, i32)| {
            let fill =
                |pattern: &String| pattern.replace("{topic}", topic).replace("{partition}", &partition.to_string());
            (fill(&at.key), at.field.as_ref().map(fill))
        };
        let places: Vec<_> = partitions.iter().map(place).collect();
        let describe = |(key, field): &(String, Option<String>)| match field {
            Some(field) => format!("the field `{field}` of the hash `{key}` in {self}"),
            None => format!("the key `{key}` in {self}"),
        };
        if let Some(shared) = places.iter().skip(1).find(|&place| *place == places[0]) {
            let advice = "Put {topic} and {partition} in the key or the field";
            return Err(Fault::fatal(format_args!("{} would serve several partitions. {advice}", describe(shared))));
        }

        let (mut types, mut values) = (redis::pipe(), redis::pipe());
        for (key, field) in &places {
            types.cmd("TYPE").arg(key);
            values.cmd(if field.is_some() { "HGET" } else { "GET" }).arg(key).arg(field);
        }
        let types: Vec<String> = self.run(async |mut connection| types.query_async(&mut connection).await).await?;
        let wanted = if at.field.is_some() { "hash" } else { "string" };
        if let Some(((key, _), found)) =
            places.iter().zip(&types).find(|(_, found)| ![wanted, "none"].contains(&&***found))
        {
            let advice = "A hash needs a pattern for its fields, and a string has none";
            return Err(Fault::fatal(format_args!("the key `{key}` in {self} is a {found}, not a {wanted}. {advice}")));
        }
        let values: Vec<Option<Vec<u8>>> =
            self.run(async |mut connection| values.query_async(&mut connection).await).await?;
        if values.iter().all(Option::is_none) {
            let first = places.first().map(describe).unwrap_or_default();
            return Err(Fault::fatal(format_args!("no partition has an offset there: {first} does not exist")));
        }
        let read = |(place, value): (_, Option<Vec<u8>>)| {
            let Some(value) = value else { return Ok(None) };
            let text = String::from_utf8_lossy(&value);
            let next = text.trim().parse::<i64>().ok().and_then(|offset| offset.checked_add(at.are_last_read.into()));
            let bad = || Fault::fatal(format_args!("{} holds `{text:.40}`, which is no offset", describe(place)));
            next.filter(|&next| next >= 0).map(|next| Some(Offset(next))).ok_or_else(bad)
        };
        places.iter().zip(values).map(read).collect()
    }
}
