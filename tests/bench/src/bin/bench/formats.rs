//! `chain` on the same orders in each format.

use anyhow::Result;
use weir_rig::{
    encoded::Encoding,
    orders::{Orders, Workload},
    shapes::Shape,
};

use crate::{Bench, Options, peers::Peer};

type Load<'a> = &'a dyn Fn(&str, u64, u64, Shape) -> Result<Orders>;

impl Bench {
    pub fn formats(&self, options: &Options, load: Load) -> Result<()> {
        let mut all = Vec::new();
        for encoding in [Encoding::Json, Encoding::Avro, Encoding::Protobuf, Encoding::Debezium] {
            let shape = Shape { name: encoding.format(), encoding, ..Shape::USUAL };
            all.push((load("small", options.small, 0, shape)?, load("large", options.large, 1, shape)?, Vec::new()));
        }
        // Warms the broker, and the cache of compiled code.
        self.time(Peer::Weir, Workload::Chain, &all[0].0)?;
        // In turns, so that a machine whose speed drifts favours none.
        for _ in 0..options.repeat {
            for (small, large, pairs) in &mut all {
                let (short, long) =
                    (self.time(Peer::Weir, Workload::Chain, small)?, self.time(Peer::Weir, Workload::Chain, large)?);
                pairs.push((long.seconds - short.seconds, long.cpu_seconds - short.cpu_seconds));
            }
        }
        println!("chain on        bytes  records/s   MB/s  CPU ns/record  CPU ns/byte");
        for (small, large, mut pairs) in all {
            pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
            let ((seconds, cpu), records, bytes) =
                (pairs[pairs.len() / 2], (large.count - small.count) as f64, (large.bytes - small.bytes) as f64);
            let (name, size, rate, megabytes) =
                (large.shape.name, bytes / records, records / seconds, bytes / seconds / 1e6);
            println!(
                "{name:14}{size:>7.0}{rate:>11.0}{megabytes:>7.0}{:>15.0}{:>13.1}",
                cpu / records * 1e9,
                cpu / bytes * 1e9
            );
            [small, large].iter().try_for_each(|source| self.kafka.delete_topic(&source.topic))?;
        }
        Ok(())
    }
}
