//! All that the hosts stand on.

use std::{
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use weir_rig::{
    cluster::Cluster,
    disk::SmallDisk,
    lake::{Lake, S3, Table},
    postgres::Postgres,
};

use crate::{
    background::Background,
    input::PARTITIONS,
    pipelines::{INPUT, TOTALS},
    redis_pair::RedisPair,
};

const UPKEEP: Duration = Duration::from_secs(60);

pub struct Servers {
    pub kafka: Cluster,
    pub redis: RedisPair,
    pub s3: S3,
    pub disk: SmallDisk,
    pub disk_path: PathBuf,
    /// Not SQLite, whose lock a frozen host would keep from its successor.
    catalog: Postgres,
}

impl Servers {
    pub fn start(folder: &Path) -> Result<Self> {
        let disk_path = folder.join("small-disk");
        let disk = SmallDisk::mount(&disk_path)?;
        let (kafka, (redis, s3, catalog)) = thread::scope(|scope| {
            let others = scope.spawn(|| anyhow::Ok((RedisPair::start()?, S3::start()?, Postgres::start()?)));
            anyhow::Ok((Cluster::start()?, others.join().expect("no start panics")?))
        })?;
        // Weir creates the other topics. It would keep all of this one's records, which is too much for the disk.
        [INPUT, TOTALS].iter().try_for_each(|topic| kafka.client.create_topic(topic, PARTITIONS as i32, &[]))?;
        Ok(Self { kafka, redis, s3, disk, disk_path, catalog })
    }

    /// With its files behind the proxy.
    pub fn lake_for_hosts(&self) -> Lake {
        let uri = format!("postgresql+psycopg2://postgres@127.0.0.1:{}/postgres", self.catalog.port);
        self.s3.warehouse_for(Lake { catalog: json!({"type": "sql", "name": "lake", "uri": uri}) })
    }

    pub fn lake(&self) -> Lake {
        let mut lake = self.lake_for_hosts();
        lake.catalog["s3.endpoint"] = format!("http://{}", self.s3.address).into();
        lake
    }

    /// Expires the table's snapshots now and then, which the docs leave to another engine.
    pub fn start_upkeep(&self) -> Background {
        let lake = self.lake();
        Background::start(move |goes_on| {
            let mut last = Instant::now();
            while goes_on() {
                thread::sleep(Duration::from_millis(100));
                if last.elapsed() > UPKEEP {
                    lake.ask("expire", 10.into())?;
                    last = Instant::now();
                }
            }
            Ok(())
        })
    }
}
