//! Faults of brokers, of Redis and of the disk.

use anyhow::Result;
use weir_rig::{Server, cluster::Cluster};

use super::Fault;
use crate::{redis_pair::RedisPair, world::World};

/// Waits until the host has met it.
pub fn fill_disk<'a>(world: &'a World) -> Result<Fault<'a>> {
    let (disk, before) = (&world.servers.disk, world.windows.log().len());
    world.until("the host to find its disk full", || {
        // Its clean-up frees some space.
        disk.fill()?;
        Ok(world.windows.log().get(before..).is_some_and(|since| since.contains("No space left on device")))
    })?;
    Ok(Fault::healed_by(|| disk.free()))
}

pub fn move_leaders<'a>(world: &World, topics: &[&str]) -> Result<Fault<'a>> {
    let have_moved = world.servers.kafka.move_leaders(topics)?;
    Ok(Fault::passed().confirmed_by(move || Ok(have_moved)))
}

pub fn kill_broker(cluster: &Cluster, broker: usize) -> Result<Fault<'_>> {
    let server = &cluster.brokers[broker].server;
    server.kill()?;
    Ok(Fault::healed_by(move || cluster.await_fail_over(broker)).confirmed_by(|| server.restart().map(|()| true)))
}

pub fn freeze(server: &Server) -> Result<Fault<'_>> {
    server.signal("STOP")?;
    Ok(Fault::healed_by(|| server.signal("CONT")))
}

pub fn cut_redis(redis: &RedisPair) -> Result<Fault<'_>> {
    // One is the sentinel's.
    let closed: usize = redis.primary()?.query(&["CLIENT", "KILL", "TYPE", "normal"])?;
    Ok(Fault::passed().confirmed_by(move || Ok(closed > 1)))
}

pub fn flush_redis(redis: &RedisPair) -> Result<Fault<'_>> {
    redis.primary()?.query::<()>(&["FLUSHALL"])?;
    Ok(Fault::passed())
}

/// The old primary comes back empty, as the replica.
pub fn kill_redis<'a>(world: &'a World) -> Result<Fault<'a>> {
    let redis = &world.servers.redis;
    let old = redis.primary()?;
    redis.sentinel.await_replica()?;
    old.server.kill()?;
    let fault = Fault::healed_by(|| world.until("a new primary", || Ok(redis.primary()?.port != old.port)));
    Ok(fault.confirmed_by(|| {
        old.server.restart()?;
        old.server.await_port()?;
        old.follow(redis.primary()?).map(|()| true)
    }))
}
