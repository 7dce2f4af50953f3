//! One batch's rows, from its records to the writer.
//!
//! They are shaped on any worker, by the table as it is then. In the batch's turn they are shaped again only if the table
//! has changed or has to, or if another sink has refused one.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use hashbrown::{HashMap, HashSet};
use iceberg::spec::Transform;
use weir_core::{
    batch::{Batch, Refusal},
    format::Side,
};
use weir_formats::{debezium, json, schema::Misfit};
use weir_io::{Fault, OrFault, Result, lake};

use crate::{
    intent::{self, Intent, kafka_key},
    layout::Layout,
    rows::{Packed, Packer, Rows},
    schema::{Growth, Source, Types},
    table::{Current, TRIES, Table},
    warehouse::Sorted,
    write::Change,
};

pub struct Draft {
    table: Arc<Table>,
    /// Those that are still to be written or refused.
    records: Vec<u32>,
    /// None while there is no table.
    shaped: Option<Shaped>,
    misfits: HashMap<u32, Refusal>,
}

struct Shaped {
    current: Arc<Current>,
    rows: RecordBatch,
    /// For an upsert: each with its record.
    changes: Vec<(u32, Packed, Change)>,
}

impl Draft {
    pub fn new(table: Arc<Table>, batch: &Batch, records: Vec<u32>) -> Self {
        let mut draft = Self { table, records, shaped: None, misfits: HashMap::new() };
        draft.shape(batch);
        draft
    }

    fn refusal(&self, misfit: impl std::fmt::Display) -> Refusal {
        ("column", format!("{misfit} ({})", self.table.sink))
    }

    fn shape(&mut self, batch: &Batch) {
        self.misfits.clear();
        let Some(current) = self.table.current() else {
            for &record in &self.records {
                match Intent::of(batch, record, self.table.upserts, Some("")) {
                    Ok(Intent::Put(..)) => {
                        self.misfits.insert(record, self.refusal("it has no field to make a column of"))
                    }
                    Ok(Intent::Delete(_) | Intent::Nothing) => None,
                    Err(refusal) => self.misfits.insert(record, refusal),
                };
            }
            return;
        };
        let (layout, upserts) = (&*current.layout, self.table.upserts);
        let is_keyed = upserts || layout.hudi.as_ref().is_some_and(|keys| keys.can_refuse());
        let only_key = layout
            .key
            .as_ref()
            .filter(|key| key.ids.len() == 1)
            .and_then(|key| layout.schema.name_by_field_id(key.ids[0]));
        let (mut rows, mut changes) = (Rows::new(&layout.row, self.records.len()), Vec::new());
        let mut deleted = layout.key.as_ref().map(|key| Rows::new(&key.alone, 0));
        for &record in &self.records {
            let unfit = |misfit: Misfit| intent::check(batch, record).err().unwrap_or_else(|| self.refusal(misfit));
            let intent = Intent::unchecked(batch, record, upserts, only_key);
            let change = intent.and_then(|intent| match (intent, &mut deleted) {
                (Intent::Put(row, absent), _) => {
                    let change = change_for(layout, &absent)?;
                    rows.push(row, &absent).map_err(unfit).map(|()| Some(change))
                }
                (Intent::Delete(key), Some(deleted)) => {
                    deleted.push(&key, &[]).map_err(unfit).map(|()| Some(Change::Delete))
                }
                _ => Ok(None),
            });
            match change {
                Ok(change) => {
                    changes.extend(change.filter(|_| is_keyed).map(|change| (record, Packed::default(), change)))
                }
                Err(refusal) => _ = self.misfits.insert(record, refusal),
            }
        }
        let mut rows = rows.finish();
        if let Some(keys) = &layout.hudi {
            let (changes, misfits) = (std::mem::take(&mut changes), keys.remove_misfits(&mut rows));
            for (row, misfit) in misfits {
                self.misfits.insert(changes[row].0, self.refusal(misfit));
            }
        }
        if let Some((key, deleted)) = layout.key.as_ref().zip(deleted) {
            let mut keys = [(key.of_rows(&rows), 0..), (Packer::new(deleted.finish().columns().to_vec()), 0..)];
            changes.retain_mut(|(record, key, change)| {
                let is_delete = matches!(change, Change::Delete);
                let (packer, indexes) = &mut keys[usize::from(is_delete)];
                *key = packer.pack(indexes.next().expect("there is no end of them"));
                // A database may give only the primary key of a deleted row.
                let is_unknown = is_delete && batch.form(*record).is_some_and(|form| form.read_op.is_some()) && key.values().any(|value| value.is_none());
                let advice = "it is a delete that lacks the sink's key. Use the primary key, or have the database log whole rows";
                is_unknown.then(|| self.misfits.insert(*record, ("no-key", advice.into()))).is_none()
            });
        }
        self.shaped = Some(Shaped { current, rows, changes });
    }

    fn is_stale(&self) -> bool {
        let layout = |current: &Current| Arc::as_ptr(&current.layout);
        self.table.current().as_deref().map(layout) != self.shaped.as_ref().map(|shaped| layout(&shaped.current))
    }

    /// Adds what the misfits need to `growth`, and the fields of each schema that the records came in.
    fn grow(&mut self, batch: &Batch, growth: &mut Growth) {
        let mut schemas = HashSet::new();
        for &record in if self.misfits.is_empty() && batch.schemas.is_empty() { &[][..] } else { &self.records } {
            let schema = batch.form(record).and_then(|form| form.part(Side::Value).schema);
            if (schema.is_some_and(|schema| !schemas.contains(&schema)) || self.misfits.contains_key(&record))
                && let Ok(Intent::Put(row, absent)) = Intent::of(batch, record, self.table.upserts, None)
            {
                schemas.extend(schema);
                let is_whole = batch.form(record).is_some_and(|form| form.row == batch.records[record as usize].value);
                let added = growth
                    .add(row, Source::of(batch, record), is_whole, &absent)
                    .map_err(|misfit| self.refusal(misfit));
                if let (Err(refusal), Some(earlier)) = (added, self.misfits.get_mut(&record)) {
                    *earlier = refusal;
                }
            }
        }
    }

    /// False if there was nothing to do.
    async fn evolve(&mut self, batch: &Batch, current: Arc<Current>) -> Result<bool> {
        let (table, metadata) = (self.table.clone(), current.table.metadata());
        let mut growth =
            Growth::new(current.layout.schema.as_struct().fields(), metadata.last_column_id(), &table.time);
        growth.types = Types::of(&table.sink, metadata.format_version());
        growth.taken =
            metadata.partition_specs_iter().flat_map(|spec| spec.fields()).map(|field| &*field.name).collect();
        if table.sink.evolves {
            self.grow(batch, &mut growth);
        }
        if growth.has_grown {
            table.evolve(&current, growth.columns).await?;
        }
        Ok(growth.has_grown)
    }

    /// False if the records do not show enough.
    async fn create(&mut self, batch: &Batch) -> Result<bool> {
        let table = self.table.clone();
        let (sink, wishes) = (&table.sink, &table.wishes);
        let is_row = |record: &&u32| matches!(Intent::of(batch, **record, table.upserts, None), Ok(Intent::Put(..)));
        let Some(&first) = self.records.iter().find(is_row) else { return Ok(false) };
        let mut growth = Growth::new(&wishes.columns, wishes.last_id, &table.time);
        growth.types = Types::of(sink, wishes.version);
        let is_time =
            |transform| matches!(transform, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
        growth.times = wishes.partitions.iter().filter(|own| is_time(own.0)).map(|(_, path)| &**path).collect();
        if sink.evolves || wishes.columns.is_empty() {
            self.grow(batch, &mut growth);
        }
        let key = match kafka_key(batch, first).and_then(|(key, _)| json::members(key)) {
            _ if !table.upserts || !sink.key.is_empty() => sink.key.clone(),
            Some(members) if !members.is_empty() => members.into_iter().map(|(name, _)| name).collect(),
            _ => {
                let problem = "its records' Kafka key is no object that names a key's columns";
                return Err(Fault::fatal(format_args!(
                    "{sink} cannot be created: {problem}. Give the sink a `key`, or `mode: append`"
                )));
            }
        };
        if growth.columns.is_empty() {
            return Ok(false);
        }
        if let Some(column) = wishes.lacks(&growth.columns, &key) {
            let refusal = self.refusal(format_args!(
                "it has no `{column}`, which is needed to create the table: give its type in `schema`"
            ));
            self.misfits.values_mut().for_each(|earlier| *earlier = refusal.clone());
            return Ok(false);
        }
        // A window has a result for the null key too.
        let is_primary = batch.records[first as usize].maker.is_none();
        let creation = wishes
            .creation(&sink.name, growth.columns, (&key, is_primary))
            .or_fatal(format!("{sink} cannot be created"))?;
        table.create(creation).await.map(|()| true)
    }

    fn has_patches(&self) -> bool {
        self.shaped.iter().flat_map(|shaped| &shaped.changes).any(|(.., change)| matches!(change, Change::Patch(_)))
    }

    /// The patches that have no row to take their missing values from.
    async fn baseless(&self) -> Result<Vec<(u32, Refusal)>> {
        let Some(Shaped { current, changes, .. }) = self.shaped.as_ref().filter(|_| self.has_patches()) else {
            return Ok(Vec::new());
        };
        let (writer, index) = (self.table.writer.lock().await, self.table.settled_index().await?);
        let (mut has_row, mut baseless) = (HashMap::new(), Vec::new());
        for (record, key, change) in changes {
            match change {
                Change::Patch(columns)
                    if !has_row
                        .get(key)
                        .copied()
                        .or(writer.has(key))
                        .unwrap_or_else(|| index.row_of(key).is_some()) =>
                {
                    baseless
                        .push((*record, debezium::unavailable(&current.layout.schema.as_struct()[columns[0]].name)));
                }
                _ => _ = has_row.insert(key, !matches!(change, Change::Delete)),
            }
        }
        Ok(baseless)
    }
}

#[inline]
fn change_for(layout: &Layout, absent: &[String]) -> Result<Change, Refusal> {
    if absent.is_empty() {
        return Ok(Change::Put);
    }
    let can_be_kept = |column: &usize| layout.key.as_ref().is_some_and(|key| !key.has(*column));
    let column = |name: &String| {
        layout.row.position(name.as_bytes()).filter(can_be_kept).ok_or_else(|| debezium::unavailable(name))
    };
    absent.iter().map(column).collect::<Result<_, _>>().map(Change::Patch)
}

#[async_trait]
impl lake::Draft for Draft {
    async fn settle(&mut self, batch: &Batch, is_refused: &[bool]) -> Result<Vec<(u32, Refusal)>> {
        let before = self.records.len();
        self.records.retain(|&record| !is_refused[record as usize]);
        let (mut has_lost_some, mut tries) = (self.records.len() < before, 0..TRIES);
        loop {
            if !self.misfits.is_empty() {
                self.table.look_again().await?;
            }
            if std::mem::take(&mut has_lost_some) || self.is_stale() {
                self.shape(batch);
            }
            // With the layout that the rows have, but as the table is now.
            let current = self.table.current();
            let has_changed = match current {
                _ if self.is_stale() => true,
                Some(current) => self.evolve(batch, current).await?,
                None => self.create(batch).await?,
            };
            if !has_changed {
                break;
            }
            tries.next().ok_or_else(|| Fault::passing(format_args!("others keep changing {}", self.table.sink)))?;
        }
        // A misfit is not among the rows, so that these need not be shaped again. A patch is.
        let mut refusals: Vec<_> = self.misfits.drain().collect();
        if !refusals.is_empty() {
            let refused: HashSet<u32> = refusals.iter().map(|&(record, _)| record).collect();
            self.records.retain(|record| !refused.contains(record));
        }
        refusals.extend(self.baseless().await?);
        Ok(refusals)
    }

    async fn write(self: Box<Self>) -> Result<()> {
        let (has_patches, Self { table, shaped, .. }) = (self.has_patches(), *self);
        let Some(Shaped { current, rows, changes }) = shaped else { return Ok(()) };
        if rows.num_rows() == 0 && changes.is_empty() {
            return Ok(());
        }
        let mut writer = table.writer.lock().await;
        if current.layout.hudi.is_some() && writer.is_new() {
            writer.begin(table.begin().await?);
        }
        if current.layout.key.as_ref().is_some_and(|key| ![&[][..], &key.ids].contains(&writer.key())) {
            return Err(Fault::passing(format_args!("the key of {} has been changed", table.sink)));
        }
        let index = if has_patches { Some(table.settled_index().await?) } else { None };
        let changes = changes.into_iter().map(|(_, key, change)| (key, change)).collect();
        writer.write(current, rows, changes, index.as_deref()).await.sorted(&table.sink)
    }
}
