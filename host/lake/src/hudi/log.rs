//! Weir's own log of its changes to a table, which orders them with no lock.
//!
//! Creating a file of the timeline cannot decide a commit, since its name has the time of completion: two hosts would both
//! succeed. So a change is decided by creating the log's next entry. Its files have been staged by then, and whoever reads the
//! entry moves them into place before doing anything else. A staged file can be moved only once, so a host that wakes late
//! brings back nothing that has been archived or rolled back since.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::{checkpoint::decode, table::Author};
use weir_io::{Fault, OrFault, Result};

use super::{folder::Folder, lock, timeline};

const LOG: &str = ".hoodie/weir/log";
/// It has a folder for each open instant's data files, and for each entry's own.
pub const STAGED: &str = ".hoodie/weir/staged";
const FORMAT: u32 = 1;
/// So that no listing misses them all while one is added.
const ENTRIES_KEPT: usize = 8;

/// All that Weir keeps of a table. Only the latest counts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    /// Zero before the first.
    pub number: u64,
    pub uuid: Uuid,
    /// The latest time that has been given to an instant.
    pub clock: String,
    pub markers: BTreeMap<String, String>,
    /// Instants that have begun and are not complete, by their time.
    pub open: BTreeMap<String, Opened>,
    /// The times of all of Weir's instants that have not been archived.
    pub own: BTreeSet<String>,
    /// The staged folder that has its `Steps`, until they are done.
    steps: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Opened {
    pub author: Author,
    /// By which the host that asked for it knows it.
    pub id: Uuid,
}

/// In the order in which they are taken. Each can be repeated.
#[derive(Default, Serialize, Deserialize)]
pub struct Steps {
    /// No file is placed if this one has gone.
    pub needs: Option<String>,
    /// Where each of the entry's files goes.
    places: Vec<String>,
    /// Instants to roll back.
    pub dead: Vec<String>,
    pub deletes: Vec<String>,
}

pub struct Change {
    pub entry: Entry,
    pub steps: Steps,
    files: Vec<Bytes>,
}

impl Default for Entry {
    fn default() -> Self {
        let (clock, markers, open, own, steps) = Default::default();
        Self { format: FORMAT, number: 0, uuid: Uuid::new_v4(), clock, markers, open, own, steps }
    }
}

impl Change {
    pub fn after(entry: &Entry) -> Self {
        let number = entry.number + 1;
        let entry = Entry { number, steps: format!("entry-{number}-{}", Uuid::new_v4().simple()), ..entry.clone() };
        Self { entry, steps: Steps::default(), files: Vec::new() }
    }

    pub fn place(&mut self, path: String, bytes: impl Into<Bytes>) {
        self.steps.places.push(path);
        self.files.push(bytes.into());
    }

    /// Only the next reading of the log tells whether it was taken.
    pub async fn propose(self, folder: &Folder) -> Result<()> {
        let (Self { entry, steps, files }, staged) = (&self, format!("{STAGED}/{}", self.entry.steps));
        let steps_path = format!("{staged}/steps");
        folder.put(&steps_path, json(steps)).await?;
        if entry.number == 1
            && folder.create(&steps_path, json(steps)).await?
            && folder.list(LOG).await?.files.is_empty()
        {
            let why =
                "has no create-if-absent (for S3, `If-None-Match` on a PUT). Without it a commit could be made twice";
            return Err(Fault::fatal(format_args!("the store of {} {why}", folder.name)));
        }
        for (index, bytes) in files.iter().enumerate() {
            folder.put(&format!("{staged}/{index}"), bytes.clone()).await?;
        }
        folder.create(&path_of(entry.number), json(entry)).await.map(drop)
    }
}

pub fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("its keys are text").into()
}

fn path_of(number: u64) -> String {
    format!("{LOG}/{number:020}.json")
}

/// It lists the data files that a commit is moving out of the staged folder.
pub fn moving(time: &str) -> String {
    format!("{STAGED}/{time}-moving/files")
}

/// Of the entries that there are, in order.
pub async fn numbers(folder: &Folder) -> Result<Vec<u64>> {
    let files = folder.list(LOG).await?.files;
    let mut numbers = Vec::from_iter(files.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()));
    numbers.sort_unstable();
    Ok(numbers)
}

/// Reads the last of these, and sees its steps done.
pub async fn read(folder: &Folder, numbers: &[u64]) -> Result<Entry> {
    let Some(&number) = numbers.last() else { return Ok(Entry::default()) };
    let place = |path: &str| format!("{path} in {}", folder.name);
    let entry: Entry = decode(&folder.read(&path_of(number)).await?, FORMAT).or_fatal(place(&path_of(number)))?;
    let staged = format!("{STAGED}/{}", entry.steps);
    let Some(steps) = folder.get(&format!("{staged}/steps")).await? else { return Ok(entry) };
    let steps: Steps = serde_json::from_slice(&steps).or_fatal(place(&staged))?;
    let is_possible = match &steps.needs {
        Some(path) => folder.exists(path).await?,
        None => true,
    };
    for (index, path) in steps.places.iter().enumerate().filter(|_| is_possible) {
        folder.rename(&format!("{staged}/{index}"), path).await?;
    }
    for time in &steps.dead {
        roll_back(folder, time).await?;
    }
    let old = numbers.iter().rev().skip(ENTRIES_KEPT).map(|&number| path_of(number));
    for path in steps.deletes.into_iter().chain(old) {
        folder.delete(&path).await?;
    }
    sweep(folder, &entry).await.map(|()| entry)
}

/// Its staged files go first, so that none can still be moved once the list of those has been read.
async fn roll_back(folder: &Folder, time: &str) -> Result<()> {
    folder.remove(&format!("{STAGED}/{time}")).await?;
    let moved = folder.get(&moving(time)).await?.map(|list| serde_json::from_slice::<Vec<String>>(&list));
    let moved = moved.transpose().or_fatal(format_args!("{} in {}", moving(time), folder.name))?.unwrap_or_default();
    for path in moved.into_iter().chain([timeline::inflight(time), timeline::requested(time), lock::heartbeat(time)]) {
        folder.delete(&path).await?;
    }
    Ok(())
}

/// Removes what was staged for entries up to this one, and for instants that have ended.
async fn sweep(folder: &Folder, entry: &Entry) -> Result<()> {
    for name in folder.list(STAGED).await?.folders {
        let is_over = match Vec::from_iter(name.split('-'))[..] {
            ["entry", number, _] => number.parse().is_ok_and(|number: u64| number <= entry.number),
            [time, ..] => *time <= *entry.clock && !entry.open.contains_key(time),
            [] => false,
        };
        if is_over {
            // A replaced host may still be writing there. The next sweep tries again.
            _ = folder.remove(&format!("{STAGED}/{name}")).await;
        }
    }
    Ok(())
}
