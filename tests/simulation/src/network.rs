//! What can happen to a request, and to the host that makes it.

use std::time::Duration;

use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use weir_engine::lock;
use weir_io::{Fault, Result};

use crate::{
    executor::Process,
    world::{Shared, World},
};

/// In milliseconds. It is longer than a transaction may last.
const LONGEST_DELAY: u64 = 30_000;

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Kafka,
    Redis,
    Store,
    Catalog,
}

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    Refused,
    Slow,
    ReplyLost,
    /// The sender gives up, and it takes effect afterwards.
    Late,
    KilledBefore,
    KilledAfter,
    FrozenBefore,
    FrozenAfter,
}

const MISHAPS: [(Mishap, &str); 8] = [
    (Mishap::Refused, "a request is refused"),
    (Mishap::Slow, "a request is slow"),
    (Mishap::ReplyLost, "a reply is lost"),
    (Mishap::Late, "a request arrives after its sender gave up"),
    (Mishap::KilledBefore, "a host is killed before a request"),
    (Mishap::KilledAfter, "a host is killed with a request under way"),
    (Mishap::FrozenBefore, "a host freezes before a request"),
    (Mishap::FrozenAfter, "a host freezes before a reply"),
];

/// How likely each mishap is. Each seed leaves some out and makes others common, which reaches states that an even mix
/// would not.
#[derive(Default)]
pub struct Weather {
    rates: [f64; MISHAPS.len()],
    /// By server, the end of its outage.
    pub away_until: [Option<Instant>; 4],
}

impl Weather {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let rates = MISHAPS.map(|_| random.choice([0.0, 0.0, 0.001, 0.004, 0.016]).expect("there are some"));
        Self { rates, ..Self::default() }
    }
}

/// One process's way to the servers.
#[derive(Clone)]
pub struct Link {
    pub process: Process,
    pub world: Shared,
}

impl Link {
    /// A killed process is left to wind itself down, which it does unseen, since nothing that it sends arrives.
    pub fn check_alive(&self) -> Result<()> {
        if lock(&self.world).killed.contains(&self.process) { Err(Fault::fatal("killed")) } else { Ok(()) }
    }

    pub fn is_away(&self, server: Server) -> bool {
        lock(&self.world).weather.away_until[server as usize].is_some_and(|until| Instant::now() < until)
    }

    /// For requests that are made many times a second, and would draw every mishap. They are only delayed, or refused in
    /// an outage.
    pub async fn glance<T>(&self, server: Server, effect: impl FnOnce(&mut World) -> T) -> Result<T> {
        let (is_away, delay) = (self.is_away(server), lock(&self.world).time_up_to(20));
        sleep(if is_away { Duration::from_secs(1) } else { delay }).await;
        self.check_alive()?;
        if is_away {
            Err(Fault::passing(format_args!("{server:?} is away")))
        } else {
            Ok(effect(&mut lock(&self.world)))
        }
    }

    /// Sends a request. Once it is under way, it takes effect whatever becomes of the caller.
    pub async fn call<T: Send + 'static>(
        &self,
        server: Server,
        what: impl Into<String>,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_alive()?;
        let (process, what, is_away) = (self.process, what.into(), self.is_away(server));
        let (mishap, short, long) = {
            let world = &mut *lock(&self.world);
            let (mut rates, rate) = (world.weather.rates.into_iter().zip(MISHAPS), world.random.f64());
            let mut below = 0.0;
            let mishap = rates.find(|(own, _)| {
                below += own;
                rate < below
            });
            mishap.inspect(|(_, (_, kind))| world.count(process, kind));
            (mishap.map(|(_, (mishap, _))| mishap), world.time_up_to(20), world.time_up_to(LONGEST_DELAY))
        };
        let failure = Fault::passing(format_args!("{server:?} did not answer: {what}"));
        match mishap {
            Some(Mishap::KilledBefore | Mishap::KilledAfter) => _ = lock(&self.world).killed.insert(process),
            Some(Mishap::FrozenBefore | Mishap::FrozenAfter) => process.freeze(long),
            _ => {}
        }
        if is_away || matches!(mishap, Some(Mishap::Refused | Mishap::KilledBefore)) {
            sleep(if is_away { Duration::from_secs(1) } else { short }).await;
            return self.check_alive().and(Err(failure));
        }

        let is_held_up = matches!(mishap, Some(Mishap::Slow | Mishap::Late | Mishap::FrozenBefore));
        let (world, (sender, reply)) = (self.world.clone(), oneshot::channel());
        let request = async move {
            sleep(if is_held_up { long } else { short }).await;
            let world = &mut *lock(&world);
            world.trace(process, &what);
            _ = sender.send(effect(world));
        };
        Process::default().start(request);
        let answer = match mishap {
            Some(Mishap::Late) => Err(failure),
            Some(Mishap::ReplyLost) => reply.await.map_or(Err(Fault::fatal("the run is over")), |_| Err(failure)),
            _ => reply.await.unwrap_or(Err(failure)),
        };
        self.check_alive().and(answer)
    }
}
