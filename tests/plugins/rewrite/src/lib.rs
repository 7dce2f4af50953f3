//! Does to each record the steps in its field `do`, and counts its records in operator state.

use serde::Deserialize;
use weir_sdk::{Kept, prelude::*};

struct Rewrite {
    seen: OperatorState<Count>,
    side: SideOutput,
    steps: Counter,
    inner: Field,
}

struct Count(u64);

impl Snapshot for Count {
    fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_le_bytes().into())
    }

    fn restore(&mut self, bytes: &[u8], _: u32) -> Result<()> {
        self.0 = u64::from_le_bytes(bytes.try_into()?);
        Ok(())
    }
}

#[derive(Deserialize)]
struct Record {
    #[serde(default, rename = "do")]
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Set(String, String),
    Bytes(String, Vec<u8>),
    /// Sets a part to the number of records so far.
    Seen(String),
    /// Sets a part to the field `inner`.
    Copy(String),
    Remove(String),
    Aside,
    /// The later steps are for a new record.
    Make(Option<Vec<u8>>),
}

impl Rewrite {
    fn change(&self, record: Kept, steps: &[Step]) -> Result<()> {
        let all = steps.iter().try_fold(record, |record, step| match step {
            Step::Set(path, text) => record.set(path, text),
            Step::Bytes(path, bytes) => Ok(record.set_bytes(path, bytes)),
            Step::Seen(path) => record.set(path, self.seen.get().0),
            Step::Copy(path) => Ok(record.copy(path, self.inner)),
            Step::Remove(path) => Ok(record.remove(path)),
            Step::Aside => Ok(record.to(self.side)),
            Step::Make(_) => Ok(record),
        });
        all.map(drop)
    }
}

impl Operator for Rewrite {
    type Config = ();
    type Input<'a> = Record;

    fn open((): (), setup: &mut Setup) -> Result<Self> {
        let (seen, inner) = (setup.operator_state("seen", Count(0)), setup.field("inner"));
        Ok(Self { seen, inner, side: setup.side_output("side"), steps: setup.counter("steps") })
    }

    fn process(&mut self, Record { steps }: Record, cx: &mut Context) -> Result<()> {
        self.seen.get_mut().0 += 1;
        self.steps.add(steps.len() as u64);
        log::info!("record {}", self.seen.get().0);
        let (own, made) =
            steps.split_at(steps.iter().position(|step| matches!(step, Step::Make(_))).unwrap_or(steps.len()));
        self.change(cx.keep().remove("do"), own)?;
        match made.first() {
            Some(Step::Make(Some(bytes))) => self.change(cx.make_bytes(bytes), made),
            Some(_) => self.change(cx.make(std::collections::BTreeMap::from([("made", true)]))?, made),
            None => Ok(()),
        }
    }
}

weir_sdk::export!(Rewrite);
