//! The standard plugins give the same output wherever checkpoints and restarts fall. The input chooses a config and
//! what happens.

use serde_json::{Value, json};
use weir_sdk::{Operator, testing::Harness, window::Windowed};

use crate::{dedup::Dedup, input::Input, window::Aggregates};

/// A way to use an operator of any type.
pub trait Trial {
    type Outcome;
    fn run<O: Operator>(self, open: impl Fn() -> Harness<O>) -> Self::Outcome;
}

/// How many configs there are. Each has another type of state.
pub const CONFIGS: u8 = 8;

pub fn with_config<T: Trial>(number: u8, trial: T) -> T::Outcome {
    let mut config = match number % CONFIGS {
        0 => return trial.run(|| Harness::<Dedup>::open(json!({"ttl": "20s"}), &["k"]).unwrap()),
        1 => return trial.run(|| Harness::<Dedup>::open(json!({"ttl": "20s", "newest": "v"}), &["k"]).unwrap()),
        2 => return trial.run(|| Harness::<Dedup>::open_on_changes(json!({"ttl": "20s"}), &["k"]).unwrap()),
        3 => json!({"tumbling": "10s"}),
        4 => json!({"hopping": {"size": "15s", "every": "5s"}}),
        5 => json!({"session": "4s"}),
        6 => json!({"tumbling": "10s", "allowed_lateness": "5s", "early": "2s"}),
        _ => json!({"session": "4s", "allowed_lateness": "5s"}),
    };
    config["aggregates"] = json!({
        "a": "sum(v)", "b": "count(distinct v)", "c": "approx_count_distinct(v)", "d": "last(v)", "e": "median(v)",
    });
    trial.run(|| Harness::<Windowed<Aggregates>>::open(config.clone(), &["k"]).unwrap())
}

pub fn check(input: &[u8]) {
    let mut input = Input(input);
    with_config(input.byte(), Restarts(input.0));
}

struct Restarts<'a>(&'a [u8]);

impl Trial for Restarts<'_> {
    type Outcome = ();

    fn run<O: Operator>(self, open: impl Fn() -> Harness<O>) {
        let [plain, restarted] = [false, true].map(|restarts| {
            let mut harness = open();
            play(&mut harness, self.0, restarts);
            harness.drain().unwrap();
            (harness.take_output(), harness.take_dead_letters())
        });
        assert_eq!(plain, restarted);
    }
}

/// Three bytes to a step.
pub fn play<O: Operator>(harness: &mut Harness<O>, script: &[u8], restarts: bool) {
    let mut now = 0;
    for &[action, time, value] in script.as_chunks().0.iter().take(40) {
        match action % 8 {
            0 if restarts => harness.restart().unwrap(),
            1 if restarts => _ = harness.checkpoint().unwrap(),
            0 | 1 => {}
            2 => {
                now += i64::from(time % 16) * 1000;
                harness.watermark(now).unwrap();
            }
            _ => harness.push(now + i64::from(time % 24) * 1000 - 8000, record(action / 8, value)).unwrap(),
        }
    }
}

fn record(key: u8, value: u8) -> Value {
    let v = [json!(value), json!(format!("{value}.50")), json!(format!("{value}e20"))];
    let (v, op) = (&v[usize::from(value % 3)], ["c", "r"][usize::from(value % 2)]);
    json!({"k": key % 3, "v": v, "$op": op, "$source.lsn": value, "$topic": "t"})
}

pub const SCRIPT: &[u8] =
    b"\x03\x09\x01\x0b\x0a\x02\x01\0\0\x03\x12\x03\x02\x06\0\0\0\0\x03\x05\x08\x13\x10\x04\x03\x09\x01";

pub fn seeds() -> Vec<Vec<u8>> {
    (0..CONFIGS).map(|config| [&[config], SCRIPT].concat()).collect()
}
