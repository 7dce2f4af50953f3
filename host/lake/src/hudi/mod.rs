//! Hudi's copy-on-write tables, to which each checkpoint adds new files.
//!
//! A checkpoint's first row begins an instant on the `timeline`, since each file and row has its commit's time. The files are
//! staged out of readers' sight, and `commit` moves them in once the checkpoint is committed. Every change to the timeline is
//! decided in Weir's `log`.
//!
//! The `hudi` crate is not used. Its writer takes no metadata for a commit and sees no conflicts, and it brings a second Arrow.

mod commit;
mod config;
mod folder;
mod history;
mod keys;
mod lock;
mod log;
mod metadata;
mod schema;
mod timeline;
mod view;

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use iceberg::{
    TableCreation,
    spec::{Schema, TableMetadata},
    table::Table,
};
pub use keys::{Keys, Stamp, with_meta_columns};
pub use schema::{avro_schema, check_columns, decimal_bytes};
use uuid::Uuid;
use weir_core::{
    pipeline::Mistake,
    spelling,
    table::{self, Author, TableCommit, TableSink},
};
use weir_io::{Fault, OrFault, Result, bounds::Bounds, lake::Astray};

use self::{
    config::Config,
    folder::Folder,
    lock::Lock,
    log::{Change, Opened, STAGED},
    metadata::DataFile,
    view::{Seen, View},
};
use crate::{
    format::{self, Commit, Outcome, TableFormat},
    iceberg::Index,
    table::Current,
    warehouse::{self, Warehouse},
    work::Begun,
};

pub const CODEC: &str = "hoodie.parquet.compression.codec";
pub const FILE_SIZE: &str = "hoodie.parquet.max.file.size";
/// Hudi keeps 20 to 30. Some readers' incremental queries miss what has been archived, and these still fit one page of a listing.
const KEEP: [(&str, usize); 2] = [("hoodie.keep.min.commits", 200), ("hoodie.keep.max.commits", 250)];

pub fn check(sink: &TableSink, place: &table::Hudi, bounds: &Bounds) -> Result<(), Mistake> {
    bounds.check(&place.path).map_err(|why| Mistake::new(["path"], why))?;
    let properties = [CODEC, FILE_SIZE, KEEP[0].0, KEEP[1].0, config::NAME, config::DATABASE];
    let store = warehouse::KEYS.map(|(key, _)| key);
    for (setting, given, known) in [("store", &sink.catalog, &store[..]), ("properties", &sink.properties, &properties)]
    {
        if let Some(key) = given.keys().find(|key| !known.contains(&key.as_str())) {
            return Err(Mistake::new([setting, key], spelling::unknown("key", key, known.iter().copied())));
        }
    }
    commits_kept(sink).map(drop).map_err(|why| Mistake::new(["properties"], why))
}

/// The least and the most.
fn commits_kept(sink: &TableSink) -> Result<(usize, usize), String> {
    let count =
        |(key, default)| sink.properties.get(key).map_or(Some(default), |text: &String| text.trim().parse().ok());
    let counts = count(KEEP[0]).zip(count(KEEP[1])).filter(|&(least, most)| 0 < least && least < most);
    let [(least, fewest), (most, _)] = KEEP;
    counts.ok_or(format!("`{least}`, {fewest} by default, must be a number above zero and below `{most}`"))
}

pub struct Hudi {
    sink: TableSink,
    author: Author,
    view: View,
    lock: Option<Lock>,
    kept: (usize, usize),
    /// Those of the last commit.
    partitions: BTreeSet<String>,
}

impl Hudi {
    pub fn new(sink: &TableSink, place: &table::Hudi, author: Author, bounds: &Bounds) -> Result<Self> {
        let warehouse = Warehouse::within(bounds).with(&sink.catalog);
        let folder = Folder { warehouse, location: place.path.clone(), name: sink.to_string() };
        Ok(Self {
            sink: sink.clone(),
            lock: place.locks.then(|| Lock::new(&folder, &author)),
            view: View::new(folder, place.locks),
            kept: commits_kept(sink).or_fatal(sink)?,
            partitions: BTreeSet::new(),
            author,
        })
    }

    async fn change(&mut self, plan: impl FnMut(&Seen) -> Result<Option<Change>>) -> Result<()> {
        lock::hold(self.lock.as_ref(), self.view.change(plan)).await
    }

    fn seen(&self) -> &Seen {
        self.view.seen.as_ref().expect("the table has just been read")
    }

    fn keep_alive(&self, time: &str, is_alive: bool) {
        let set =
            |times: &mut BTreeSet<_>| _ = if is_alive { times.insert(time.to_owned()) } else { times.remove(time) };
        self.lock.iter().for_each(|lock| lock.alive.send_modify(set));
    }

    /// Another writer rolls an instant back if it seems abandoned. That leaves the staged files, so it can begin again.
    async fn begin_again(&mut self, time: &str) -> Result<()> {
        let beats = self.lock.is_some();
        self.change(|seen| {
            let can_begin = seen.entry.open.contains_key(time) && !seen.timeline.is_committed(time);
            let mut change = seen.change();
            commit::request(&mut change, time, beats);
            Ok((can_begin && !seen.timeline.is_inflight(time) && seen.timeline.commits().next().is_some())
                .then_some(change))
        })
        .await
    }

    async fn archive(&mut self) -> Result<()> {
        if history::due(&self.seen().timeline, self.kept).is_empty() {
            return Ok(());
        }
        let (folder, view) = (self.view.folder.clone(), &mut self.view);
        lock::hold(self.lock.as_ref(), async {
            let seen = view.read_existing().await?;
            let commits = history::due(&seen.timeline, self.kept);
            if !commits.is_empty() {
                history::archive(&folder, &seen.entry, &commits).await?.propose(&folder).await?;
            }
            view.read().await.map(drop)
        })
        .await
    }
}

#[async_trait]
impl TableFormat for Hudi {
    async fn load(&mut self) -> Result<Option<Table>> {
        let (sink, folder) = (self.sink.clone(), self.view.folder.clone());
        let describe =
            |seen: &Seen| seen.describe(&sink, &folder.location).or_fatal(format!("Weir cannot write {sink}"));
        let Some(seen) = self.view.read().await? else { return Ok(None) };
        // The first entry gives the table its id, once nothing speaks against it.
        if seen.entry.number == 0 {
            self.view.change(|seen| describe(seen).map(|_| (seen.entry.number == 0).then(|| seen.change()))).await?;
        }
        format::table(&sink, describe(self.seen())?, None, &folder.warehouse).map(Some)
    }

    async fn create(&mut self, table: TableCreation) -> Result<()> {
        let (folder, refusal) = (&self.view.folder, format!("{} cannot be created", self.sink));
        let (config, schema) = (Config::for_new(&self.sink, &table), avro_schema(&table.schema));
        let new = Seen { config, schema, entry: Default::default(), timeline: Default::default() };
        new.describe(&self.sink, &folder.location).or_fatal(&refusal)?;
        let (top, timeline) = (folder.list("").await?, folder.list(timeline::TIMELINE).await?);
        let mut names = top.files.iter().chain(&top.folders).filter(|name| *name != ".hoodie").chain(&timeline.files);
        if let Some(name) = names.next()
            && self.view.config().await?.is_none()
        {
            return Err(Fault::fatal(format_args!("{refusal}: its folder has `{name}`, and no {}", config::FILE)));
        }
        folder.create(config::FILE, new.config.encode().into()).await.map(drop)
    }

    async fn evolve(&mut self, _: &Current, schema: Schema) -> Result<bool> {
        let (wanted, mut has_changed) = (avro_schema(&schema), false);
        self.change(|seen| {
            let (mut schema, mut change) = (seen.schema.clone(), seen.change());
            schema::merge(&mut schema, &wanted);
            if schema == seen.schema {
                return Ok(None);
            }
            has_changed = true;
            commit::alter(seen, &mut change, &schema).map(|()| Some(change))
        })
        .await
        .map(|()| has_changed)
    }

    async fn begin(&mut self) -> Result<Option<Arc<str>>> {
        let (opened, beats) = (Opened { author: self.author.clone(), id: Uuid::new_v4() }, self.lock.is_some());
        let time =
            |seen: &Seen| seen.entry.open.iter().find(|(_, own)| own.id == opened.id).map(|(time, _)| time.clone());
        self.change(|seen| time(seen).is_none().then(|| commit::begin(seen, opened.clone(), beats)).transpose())
            .await?;
        Ok(time(self.seen()).inspect(|time| self.keep_alive(time, true)).map(Into::into))
    }

    fn descends(&self, _: &TableMetadata, commit: TableCommit) -> bool {
        self.seen().timeline.is_committed(&commit.order.to_string())
    }

    async fn commit(&mut self, _: &Current, commit: Commit<'_>, _: &mut Index) -> Result<Outcome> {
        let (folder, doing) = (self.view.folder.clone(), format!("what the checkpoint has for {}", self.sink));
        let Begun { time, schema } = commit.work.instant.as_ref().ok_or("it is not for Hudi").or_fatal(&doing)?;
        let (schema, staged) =
            (schema::parse(schema).or_fatal(&doing)?, folder.location_of(&format!("{STAGED}/{time}/")));
        let files = commit.work.files.iter();
        let files = Vec::from_iter(files.map(|file| DataFile {
            path: file.location.strip_prefix(&staged).unwrap_or(&file.location),
            rows: file.rows,
            bytes: file.bytes,
        }));
        let marked = |seen: &Seen| seen.entry.markers.get(commit.marker).cloned();
        let before = marked(self.seen());
        let can_complete = |seen: &Seen| seen.entry.open.contains_key(time) && seen.timeline.is_inflight(time);
        if !can_complete(self.seen()) {
            self.begin_again(time).await?;
        }
        let astray = match can_complete(self.seen()) {
            true => commit::place(&folder, time, &files, &mut self.partitions).await?.map(Astray::FileLost),
            false => Some(Astray::RolledBack),
        };
        if let Some(astray) = astray {
            let is_overtaken = marked(self.view.read_existing().await?) != before;
            return Ok(if is_overtaken { Outcome::LookAgain } else { Outcome::Astray(astray) });
        }
        self.change(|seen| {
            let undoes =
                |own: &&timeline::Instant| ["rollback", "restore"].contains(&&*own.action) && own.completed.is_none();
            match seen.timeline.0.iter().find(undoes) {
                _ if marked(seen) != before || !can_complete(seen) => Ok(None),
                Some(other) => {
                    Err(Fault::passing(format_args!("another writer's {} {} is unfinished", other.action, other.time)))
                }
                None => commit::complete(seen, time, &files, &schema, &commit).map(Some),
            }
        })
        .await?;
        self.keep_alive(time, false);
        self.archive().await.map(|()| Outcome::LookAgain)
    }
}
