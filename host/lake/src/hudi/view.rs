//! Reads all that describes a table, as it was at one moment.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use iceberg::{
    TableCreation,
    spec::{TableMetadata, TableMetadataBuilder},
};
use serde_json::Value;
use tokio::time::sleep;
use weir_core::table::TableSink;
use weir_io::{Fault, OrFault, Result, lake::Astray};

use super::{
    config::{self, Config},
    folder::Folder,
    keys::Keys,
    log::{self, Change, Entry},
    metadata, schema,
    timeline::{self, TIMELINE, Timeline},
};
use crate::table::TRIES;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct View {
    pub folder: Folder,
    /// Whether others may write to the table.
    is_shared: bool,
    /// The times of what others had completed at the first reading.
    accepted: Option<HashSet<String>>,
    /// From the last reading.
    pub seen: Option<Seen>,
}

pub struct Seen {
    pub config: Config,
    pub entry: Entry,
    pub timeline: Timeline,
    pub schema: Value,
}

impl View {
    pub fn new(folder: Folder, is_shared: bool) -> Self {
        Self { folder, is_shared, accepted: None, seen: None }
    }

    /// None if there is no table.
    pub async fn read(&mut self) -> Result<Option<&Seen>> {
        let (folder, name) = (&self.folder, &self.folder.name);
        let Some(config) = self.config().await? else {
            self.seen = None;
            return Ok(None);
        };
        config.check().or_fatal(format_args!("Weir cannot write {name}"))?;
        let mut numbers = log::numbers(folder).await?;
        for _ in 0..TRIES {
            let entry = log::read(folder, &numbers).await?;
            let timeline = Timeline::of_files(&folder.list(TIMELINE).await?.files);
            numbers = log::numbers(folder).await?;
            if numbers.last().copied().unwrap_or(0) == entry.number {
                let schema = self.schema(&config, &timeline).await?;
                self.check_others(&entry, &timeline)?;
                return Ok(Some(self.seen.insert(Seen { config, entry, timeline, schema })));
            }
        }
        Err(self.busy())
    }

    pub async fn read_existing(&mut self) -> Result<&Seen> {
        let dropped = Fault::passing(format_args!("{} {}", self.folder.name, Astray::Dropped));
        self.read().await?.ok_or(dropped)
    }

    /// Proposes what `plan` makes of the table, until that is nothing.
    pub async fn change(&mut self, mut plan: impl FnMut(&Seen) -> Result<Option<Change>>) -> Result<()> {
        let mut has_lost = false;
        for tries in 0..2 * TRIES {
            let start = Instant::now();
            let Some(change) = plan(self.read_existing().await?)? else { return Ok(()) };
            match has_lost {
                // Of writers that all tried again at once, all but one would lose again.
                true => sleep((start.elapsed() * tries).min(LONGEST_PAUSE).mul_f64(fastrand::f64())).await,
                false => change.propose(&self.folder).await?,
            }
            has_lost = !has_lost;
        }
        Err(self.busy())
    }

    fn busy(&self) -> Fault {
        Fault::passing(format_args!("other writers keep changing {} first", self.folder.name))
    }

    /// Hudi rewrites the file in place, and keeps a copy meanwhile.
    pub async fn config(&self) -> Result<Option<Config>> {
        let mut found = None;
        for path in [config::FILE, &format!("{}.backup", config::FILE), config::FILE] {
            let config = self.folder.get(path).await?.map(|bytes| Config::parse(&bytes));
            found = config.transpose().or_fatal(&self.folder.name)?;
            if found.as_ref().is_some_and(|config| !config.get(config::CHECKSUM).is_empty()) {
                break;
            }
        }
        Ok(found)
    }

    /// That of the commit which has completed last, among those that have one.
    async fn schema(&self, config: &Config, timeline: &Timeline) -> Result<Value> {
        let last =
            |timeline: &Timeline| timeline.commits().max_by_key(|commit| &commit.completed).map(|own| own.path());
        if let Some(seen) =
            self.seen.as_ref().filter(|seen| last(timeline).is_some() && last(&seen.timeline) == last(timeline))
        {
            return Ok(seen.schema.clone());
        }
        let (mut commits, refusal) =
            (Vec::from_iter(timeline.commits()), format!("Weir cannot write {}", self.folder.name));
        commits.sort_by_key(|commit| &commit.completed);
        while let Some(commit) = commits.pop() {
            if let Some(schema) = metadata::schema_of(&self.folder.read(&commit.path()).await?).or_fatal(&refusal)? {
                return Ok(schema);
            }
        }
        match config.get(config::CREATE_SCHEMA) {
            "" => Err("it has no schema yet: write a row with the engine that made it".into()),
            text => schema::parse(text),
        }
        .or_fatal(refusal)
    }

    fn check_others(&mut self, entry: &Entry, timeline: &Timeline) -> Result<()> {
        let others = || timeline.0.iter().filter(|own| !self.is_shared && !entry.own.contains(&own.time));
        let completed = || others().filter(|own| own.completed.is_some()).map(|own| own.time.clone()).collect();
        let accepted = self.accepted.get_or_insert_with(completed);
        let Some(other) = others().find(|own| !accepted.contains(&own.time)) else { return Ok(()) };
        let (name, timeline::Instant { time, action, completed, .. }) = (&self.folder.name, other);
        let (verb, remedy) = match completed {
            Some(_) => ("made", "Run the two by turns"),
            None => ("begun", "Let that finish or roll it back"),
        };
        Err(Fault::fatal(format_args!(
            "another writer has {verb} the {action} {time} in {name}. {remedy}, or have both take Hudi's file system lock: \
             `lock: filesystem` in the sink"
        )))
    }
}

impl Seen {
    /// Starts the log's next entry.
    pub fn change(&self) -> Change {
        let (mut change, first) = (Change::after(&self.entry), self.timeline.0.iter().find(|own| own.writes()));
        change.entry.own.retain(|time| first.is_none_or(|first| *time >= first.time));
        change
    }

    /// A time after all that the table has had.
    pub fn tick(&self, change: &mut Change) -> Result<String> {
        let latest = self.timeline.latest_time().max(&change.entry.clock);
        let time = timeline::time_after(latest, self.config.zone());
        change.entry.clock =
            time.ok_or_else(|| Fault::fatal(format_args!("the table's timeline has {latest}, which is no time")))?;
        Ok(change.entry.clock.clone())
    }

    pub fn describe(&self, sink: &TableSink, location: &str) -> Result<TableMetadata, String> {
        let mut config = self.config.clone();
        let (own_key, given_key) = (config.list(config::KEY_FIELDS).join(", "), sink.key.join(", "));
        if !given_key.is_empty() && !own_key.eq_ignore_ascii_case(&given_key) {
            return Err(format!(
                "its record key is [{own_key}], and the sink's `key` is [{given_key}]. Leave `key` out"
            ));
        }
        config.names_keys()?;
        let schema = schema::columns(&self.schema)?;
        let table = TableCreation::builder().name(sink.name.clone()).location(location.to_owned());
        let table = table.partition_spec(config.partitions(&schema)?).schema(schema);
        config.0.retain(|key, _| key.starts_with("hoodie."));
        let writing =
            sink.properties.iter().filter(|(key, _)| [super::CODEC, super::FILE_SIZE].contains(&key.as_str()));
        config.0.extend(writing.chain(&self.entry.markers).map(|(key, value)| (key.clone(), value.clone())));
        let built = TableMetadataBuilder::from_table_creation(table.properties(config.0).build())
            .and_then(|table| table.assign_uuid(self.entry.uuid).build());
        let table = built.map_err(|error| error.message().to_owned())?.metadata;
        Keys::new(&table).map(|_| table)
    }
}
