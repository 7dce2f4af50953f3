//! The kinds of fault, and how each is injected and healed.

mod changes;
mod hosts;
mod servers;
mod wires;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use wires::Trouble;

use crate::{
    pipelines::{INPUT, TOTALS, WINDOWS, commits},
    world::World,
};

/// In the order in which a round injects and heals them. Those that need a working pipeline come early, and hosts last,
/// since one that starts needs its servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    /// Each request to one broker or to all is delayed
    KafkaSlow,
    S3Slow,
    /// To the other version of the plugin, which migrates the state
    Swap,
    Rollback,
    /// One is taken from the running pipeline, verified and deleted
    Savepoint,
    /// The pipeline is stopped, and goes on from a savepoint of that
    Restore,
    /// A state store's file system has no space left
    DiskFull,
    /// Of every partition of the pipelines' topics
    LeaderChange,
    /// Of transactions and groups
    CoordinatorChange,
    /// Every connection to one broker or to all is closed at its next request
    KafkaCut,
    /// Some requests take effect, and their connections close before the reply
    KafkaRepliesLost,
    S3Cut,
    S3RepliesLost,
    /// SIGKILL. It stays down until the pipelines have gone on without it
    BrokerKill,
    /// SIGSTOP
    BrokerFreeze,
    /// The primary closes its clients' connections
    RedisCut,
    RedisFlush,
    /// SIGKILL of the primary, and the sentinel promotes the replica
    RedisFailover,
    /// SIGSTOP
    HostFreeze,
    /// SIGKILL
    HostKill,
    /// And again while it starts
    HostKillTwice,
    /// A second host starts beside the first
    SecondHost,
    /// A host is frozen, and wakes when a second has taken over
    ZombieHost,
}

/// A round has at most one fault for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    KafkaWire,
    S3Wire,
    Pipeline,
    Disk,
    Brokers,
    Redis,
    Host,
}

type Step<'a, T> = Box<dyn FnOnce() -> Result<T> + 'a>;

/// One that has been injected.
pub struct Fault<'a> {
    pub heal: Step<'a, ()>,
    /// Once the pipelines have gone on. It is false if the fault hit nothing, and so does not count.
    pub confirm: Step<'a, bool>,
}

impl<'a> Fault<'a> {
    /// It is over already.
    fn passed() -> Self {
        Self::healed_by(|| Ok(()))
    }

    fn healed_by(heal: impl FnOnce() -> Result<()> + 'a) -> Self {
        Self { heal: Box::new(heal), confirm: Box::new(|| Ok(true)) }
    }

    fn confirmed_by(self, confirm: impl FnOnce() -> Result<bool> + 'a) -> Self {
        Self { confirm: Box::new(confirm), ..self }
    }
}

impl Kind {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    pub fn target(self) -> Target {
        match self {
            Self::KafkaSlow | Self::KafkaCut | Self::KafkaRepliesLost => Target::KafkaWire,
            Self::S3Slow | Self::S3Cut | Self::S3RepliesLost => Target::S3Wire,
            Self::Swap | Self::Rollback | Self::Savepoint | Self::Restore => Target::Pipeline,
            Self::DiskFull => Target::Disk,
            Self::LeaderChange | Self::CoordinatorChange | Self::BrokerKill | Self::BrokerFreeze => Target::Brokers,
            Self::RedisCut | Self::RedisFlush | Self::RedisFailover => Target::Redis,
            Self::HostFreeze | Self::HostKill | Self::HostKillTwice | Self::SecondHost | Self::ZombieHost => {
                Target::Host
            }
        }
    }

    pub fn ends_a_host(self) -> bool {
        self.target() == Target::Host && self != Self::HostFreeze
    }

    /// How often it is chosen. Kinds that take long are rarer, and those that end a host have only part of a run.
    pub fn weight(self) -> usize {
        match self {
            Self::HostKill => 10,
            Self::Restore | Self::RedisFailover | Self::BrokerKill | Self::DiskFull => 2,
            _ => 4,
        }
    }

    /// Servers get over one fault before the next, since Weir's promises assume that they keep what they acknowledge.
    pub fn is_possible(self, world: &World) -> Result<bool> {
        match (self, self.target()) {
            (Self::RedisFailover, _) => world.servers.redis.has_replica(),
            (_, Target::Brokers) => world.servers.kafka.is_whole(),
            (_, Target::Pipeline) => world.are_tasks_in_place(),
            _ => Ok(true),
        }
    }

    pub fn inject<'a>(self, world: &'a World<'a>, random: &mut Rng) -> Result<Fault<'a>> {
        let hosts = [&world.windows, &world.totals, world.peer.as_ref().unwrap_or(&world.totals)];
        let (servers, host) = (world.servers, hosts[usize::from(random.u8(..3))]);
        let broker = random.usize(..servers.kafka.brokers.len());
        let brokers = if random.bool() { &servers.kafka.brokers[..] } else { &servers.kafka.brokers[broker..=broker] };
        let kafka = |trouble| Ok(wires::disturb(brokers.iter().map(|broker| &broker.proxy), trouble));
        let s3 = |trouble| Ok(wires::disturb([&servers.s3.proxy], trouble));
        match self {
            Self::KafkaSlow => kafka(Trouble::Delay(random.u64(20..150))),
            Self::KafkaCut => kafka(Trouble::Cut),
            Self::KafkaRepliesLost => kafka(Trouble::LostReplies),
            Self::S3Slow => s3(Trouble::Delay(random.u64(5..40))),
            Self::S3Cut => s3(Trouble::Cut),
            Self::S3RepliesLost => s3(Trouble::LostReplies),
            Self::Swap => changes::swap(world),
            Self::Rollback => changes::roll_back(world),
            Self::Savepoint => changes::take_savepoint(world),
            Self::Restore => changes::restore(world),
            Self::DiskFull => servers::fill_disk(world),
            Self::LeaderChange => {
                servers::move_leaders(world, &[INPUT, TOTALS, WINDOWS, &commits(TOTALS), &commits(WINDOWS)])
            }
            Self::CoordinatorChange => servers::move_leaders(world, &["__transaction_state", "__consumer_offsets"]),
            Self::BrokerKill => servers::kill_broker(&servers.kafka, broker),
            Self::BrokerFreeze => servers::freeze(&servers.kafka.brokers[broker].server),
            Self::RedisCut => servers::cut_redis(&servers.redis),
            Self::RedisFlush => servers::flush_redis(&servers.redis),
            Self::RedisFailover => servers::kill_redis(world),
            Self::HostFreeze => hosts::freeze(host),
            Self::HostKill => hosts::kill(host),
            Self::HostKillTwice => hosts::kill_twice(host, random.u64(..1000)),
            Self::SecondHost => hosts::replace(world, host, false),
            Self::ZombieHost => hosts::replace(world, host, true),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}
