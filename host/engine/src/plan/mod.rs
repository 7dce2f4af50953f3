//! A pipeline with its plugins loaded, and the columns that they need laid out.

mod formats;
mod outputs;
mod schema;
mod succession;
mod tasks;

use std::{fmt::Display, sync::Arc};

use formats::Schemas;
pub(crate) use formats::SinkPlan;
pub(crate) use schema::CHECK_CONFIG;
use tokio::sync::Semaphore;
use weir_core::{
    batch::{Output, Partition},
    checkpoint::{StateMeaning, sha256},
    field::Field,
    format::Format,
    pipeline::{Mistake, Operator, Pipeline},
    plugin::{Needs, Pins},
    sink::Sink,
    spelling,
    tasks::Seat,
};
use weir_formats::Selection;
use weir_io::Fault;
use weir_wasm::{Instance, Plugin, PluginError, printable};

const MAX_COLUMNS: usize = 1024;
/// How much of an operator's state may have been read and not yet restored. It has room for the largest chunk.
const READ_AHEAD_BYTES: usize = 256 << 20;

pub struct Plan {
    pub pipeline: Pipeline,
    pub operators: Vec<OperatorPlan>,
    /// Whether records get event times and watermarks.
    pub timed: bool,
    /// Nothing reads a record's JSON before a table does, which checks it in the same pass.
    pub(crate) only_tables_read: bool,
    /// Those that a sink writes, as `ID.NAME`.
    pub side_outputs: Vec<String>,
    /// Those that write.
    pub(crate) sinks: Vec<SinkPlan>,
    /// For each topic, those that the file gives it.
    pub(crate) source_schemas: Vec<Schemas>,
    /// The columns of a batch.
    pub(crate) width: usize,
    /// What is read from each source record.
    pub(crate) source: Selection,
    /// For each topic, the column of its time field.
    pub(crate) time_columns: Vec<Option<usize>>,
}

pub struct OperatorPlan {
    pub spec: Operator,
    pub plugin: Arc<Plugin>,
    pub needs: Needs,
    pub(crate) meaning: StateMeaning,
    pipeline: String,
    config: String,
    takes_changes: bool,
    /// For each topic, the columns of the key's fields; and the column for the key made of them.
    pub(crate) key: Option<(Vec<Vec<usize>>, usize)>,
    /// How many cuts there are up to it, its own too. At a cut, records move to the task of their key.
    pub(crate) stage: usize,
    pub(crate) is_cut: bool,
    pub(crate) lookups: Vec<LookupPlan>,
    /// The columns that the plugin is given, in its order.
    pub(crate) input: Vec<usize>,
    /// What later operators read, and so must follow this one's changes.
    pub(crate) downstream: Selection,
    /// For each of its side outputs, the index among the plan's. None for one that is discarded.
    pub(crate) side_outputs: Vec<Output>,
    /// A permit for each byte, which all its shards share.
    pub(crate) read_ahead: Arc<Semaphore>,
}

pub(crate) struct LookupPlan {
    /// An index into the pipeline's tables.
    pub table: usize,
    pub by: Vec<usize>,
    pub column: usize,
}

/// For each column: the field that it holds, unless the host computes it, and the last operator to read it.
#[derive(Default)]
struct Columns(Vec<(Option<Field>, Option<usize>)>);

impl Columns {
    fn of(&mut self, field: Option<Field>, reader: Option<usize>) -> usize {
        let known = self.0.iter().position(|(held, _)| field.is_some() && *held == field);
        let column = known.unwrap_or_else(|| {
            self.0.push((field, None));
            self.0.len() - 1
        });
        self.0[column].1 = self.0[column].1.max(reader);
        column
    }

    fn selection(&self, wanted: impl Fn(Option<usize>) -> bool, only_time: Option<usize>) -> Selection {
        let columns = self.0.iter().enumerate().filter(|(_, (_, reader))| wanted(*reader));
        Selection::new(columns.filter_map(|(column, (field, _))| Some((field.as_ref()?, column))), only_time)
    }
}

/// Whether a change stream comes out of an operator, or with None out of the source.
fn gives_changes(pipeline: &Pipeline, operator: Option<&OperatorPlan>) -> bool {
    let of_source = || pipeline.source.topics.iter().any(|topic| topic.format.is_debezium());
    operator.map_or_else(of_source, |operator| operator.needs.gives_changes)
}

impl Plan {
    /// Loads each operator's plugin, and checks its config.
    pub fn new(pipeline: &Pipeline, load: impl Fn(&Operator) -> anyhow::Result<Arc<Plugin>>) -> Result<Self, Mistake> {
        let (mut columns, mut operators) = (Columns::default(), Vec::<OperatorPlan>::new());
        for (index, spec) in pipeline.operators.iter().enumerate() {
            let plugin = load(spec).map_err(|error| Mistake::new(["plugin"], format!("{error:#}")));
            let operator =
                plugin.and_then(|plugin| OperatorPlan::new(pipeline, index, plugin, operators.last(), &mut columns));
            operators.push(operator.map_err(|mistake| mistake.within(["operators", &index.to_string()]))?);
        }

        let timed = pipeline.source.names_time
            || pipeline.emit_from.is_some()
            || pipeline.sinks.iter().any(|sink| sink.table().is_some())
            || operators.iter().any(|operator| operator.needs.time);
        let time_fields = pipeline.source.topics.iter().map(|topic| topic.time.field.clone());
        let time_columns: Vec<_> = time_fields.map(|field| field.map(|field| columns.of(Some(field), None))).collect();
        let side_outputs = outputs::connect(&pipeline.sinks, &mut operators)?;
        let has_changes = |sink: &Sink| match sink.from.as_ref().and_then(|from| from.rsplit_once('.')) {
            Some((id, _)) => operators.iter().any(|operator| operator.spec.id == id && operator.takes_changes),
            None => gives_changes(pipeline, operators.last()),
        };
        let sinks = formats::sinks(pipeline, &side_outputs, has_changes, |field| {
            columns.of(Some(field.clone()), Some(operators.len()))
        })?;
        for (index, operator) in operators.iter_mut().enumerate() {
            operator.downstream = columns.selection(|reader| reader > Some(index), None);
        }
        let only_time = time_columns.first().copied().flatten().filter(|&column| {
            let is_plain = pipeline.source.topics.iter().all(|topic| topic.time.spelling.format.is_none());
            is_plain && columns.0[column].1.is_none() && time_columns.iter().all(|own| *own == Some(column))
        });
        let (width, source) = (columns.0.len(), columns.selection(|_| true, only_time));
        let only_tables_read = (width, operators.len(), pipeline.emit_from) == (0, 0, None)
            && pipeline
                .source
                .topics
                .iter()
                .all(|topic| (topic.format, topic.key_format) == (Format::Json, Format::Raw))
            && pipeline.sinks.iter().all(|sink| sink.table().is_some());
        Ok(Self {
            pipeline: pipeline.clone(),
            operators,
            timed,
            only_tables_read,
            side_outputs,
            sinks,
            source_schemas: formats::sources(pipeline)?,
            width,
            source,
            time_columns,
        })
    }

    /// Whether its operators can take over from another plan's with the same clients.
    pub(crate) fn can_swap_with(&self, running: &Self) -> bool {
        self.pipeline.has_surroundings_of(&running.pipeline) && self.table_sinks().eq(running.table_sinks())
    }

    pub fn pins(&self) -> Pins {
        self.operators.iter().map(|operator| (operator.spec.id.clone(), operator.plugin.pin.clone())).collect()
    }
}

impl OperatorPlan {
    fn new(
        pipeline: &Pipeline,
        index: usize,
        plugin: Arc<Plugin>,
        previous: Option<&Self>,
        columns: &mut Columns,
    ) -> Result<Self, Mistake> {
        let spec = pipeline.operators[index].clone();
        let in_config = |message: String| Mistake::new(["config"], message);
        let config = schema::check(&plugin.config_schema, &spec.config)
            .map_err(|mistake| mistake.within(["config"]))?
            .to_string();
        let takes_changes = gives_changes(pipeline, previous);
        let opened = open(&plugin, &pipeline.name, &spec, &config, takes_changes).map_err(|error| {
            Mistake::new(["plugin"], format!("the plugin {} failed to open: {error}", plugin.pin.name))
        })?;
        let (_, needs) = opened.map_err(|mistake| mistake.within(["config"]))?;
        let is_one_group = needs.key && spec.key.is_empty();
        if is_one_group && !needs.allows_no_key {
            let message =
                format!("the key `key` is missing: `{}` keeps its state by key, such as `key: order_id`", spec.plugin);
            return Err(Mistake::new([""; 0], message));
        }
        if needs.fields.len() + needs.lookups.iter().map(|(_, by)| by.len() + 1).sum::<usize>() > MAX_COLUMNS {
            return Err(in_config(format!("the plugin asks for more than {MAX_COLUMNS} fields")));
        }

        let only_raw = index == 0 && pipeline.source.topics.iter().all(|topic| topic.format == Format::Raw);
        let mut column_of = |setting, field: Result<Field, String>| match field
            .map_err(|why| Mistake::new([setting], printable(&why)))?
        {
            field if only_raw && field.is_inside_value() => Err(Mistake::new(
                [setting],
                format!("a `raw` value has no field `{field}`: use $value, $key or $header.NAME"),
            )),
            field => Ok(columns.of(Some(field), Some(index))),
        };
        let key_of = |fields: &Vec<Field>| fields.iter().map(|field| column_of("key", Ok(field.clone()))).collect();
        let key_fields = if is_one_group { vec![Vec::new(); pipeline.source.topics.len()] } else { spec.key.clone() };
        let key_columns: Vec<Vec<usize>> = key_fields.iter().map(key_of).collect::<Result<_, _>>()?;
        let mut named = |fields: &[String]| {
            fields.iter().map(|field| column_of("config", field.parse())).collect::<Result<Vec<_>, _>>()
        };
        let fields = named(&needs.fields)?;
        let mut lookups = Vec::new();
        for (name, by) in &needs.lookups {
            let names = || pipeline.tables.iter().map(|table| &*table.name);
            let table = names().position(|table| table == name).ok_or_else(|| {
                let setting = spec.config.as_object().into_iter().flatten().find(|(_, value)| *value == name);
                let unknown = spelling::unknown("table", name, names());
                Mistake::new(setting.map(|(key, _)| key), format!("{unknown}. Tables are declared under `tables`"))
                    .within(["config"])
            })?;
            let slots = pipeline.tables[table].key_parts.len() - 1;
            if slots != by.len() {
                return Err(in_config(format!(
                    "the key of the table `{name}` has {slots} `{{}}`, but is looked up by {}",
                    by.len()
                )));
            }
            lookups.push(LookupPlan { table, by: named(by)?, column: 0 });
        }
        lookups.iter_mut().for_each(|lookup| lookup.column = columns.of(None, None));
        let key = (!key_columns.is_empty()).then(|| (key_columns, columns.of(None, None)));
        let key_column = key.iter().filter(|_| needs.key).map(|(_, column)| *column);
        let input = key_column.chain(fields).chain(lookups.iter().map(|lookup| lookup.column)).collect();

        // Without a key of its own, an operator keeps the shards of the one before.
        let names = |fields: &Vec<Field>| fields.iter().map(Field::to_string).collect();
        let own_key = pipeline.source.topics.iter().map(|topic| topic.name.clone()).zip(key_fields.iter().map(names));
        let inherited = previous.filter(|_| key.is_none()).map(|previous| previous.meaning.key.clone());
        let sharded_by = inherited.unwrap_or_else(|| own_key.collect());
        // Records that are still in their partitions' shards stay there if this is the key that put them there.
        let is_in_place = previous.is_none_or(|previous| previous.meaning.shards.is_none());
        let declared =
            pipeline.source.partitioned_by.as_ref().filter(|(field, _)| is_in_place && spec.key == [[field.clone()]]);
        let partitioning = match previous.filter(|_| key.is_none()) {
            Some(previous) => previous.meaning.partitioning,
            None => declared.map(|&(_, partitioning)| partitioning),
        };
        let is_cut = key.is_some() && partitioning.is_none();
        let meaning = StateMeaning {
            shards: (!sharded_by.is_empty() && partitioning.is_none()).then_some(pipeline.shards),
            partitioning,
            key: sharded_by,
            settings_sha256: sha256(needs.state_settings.as_deref().unwrap_or_default()),
            settings: needs.state_settings.clone().filter(|_| !spec.config_has_secrets),
        };
        let pipeline = pipeline.name.clone();
        Ok(Self {
            spec,
            plugin,
            needs,
            meaning,
            pipeline,
            config,
            takes_changes,
            key,
            stage: previous.map_or(0, |previous| previous.stage) + usize::from(is_cut),
            is_cut,
            lookups,
            input,
            downstream: Selection::default(),
            side_outputs: Vec::new(),
            read_ahead: Arc::new(Semaphore::new(READ_AHEAD_BYTES)),
        })
    }

    /// It has no state, key or time, so any of its instances can take any batch whole.
    pub(crate) fn is_stateless(&self) -> bool {
        self.needs.state_settings.is_none() && !self.needs.key && !self.needs.time
    }

    /// Whether each of its shards has a counterpart in the other.
    pub(crate) fn has_shards_of(&self, other: &Self) -> bool {
        self.meaning.has_shards_of(&other.meaning) && self.is_stateless() == other.is_stateless()
    }

    /// With a seat, those of that task, whose `partitions` these are.
    pub(crate) fn shard_names(&self, partitions: &[Partition], threads: usize, seat: Option<Seat>) -> Vec<String> {
        let is_own = |&shard: &u32| seat.is_none_or(|seat| seat.has_shard(shard));
        match self.meaning.shards {
            _ if self.is_stateless() => (0..threads).map(|shard| shard.to_string()).collect(),
            Some(count) => (0..count).filter(is_own).map(|shard| shard.to_string()).collect(),
            None => partitions.iter().map(Partition::to_string).collect(),
        }
    }

    /// Whether the shards of one can go on as the other's.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.spec, &self.plugin.pin, &self.meaning, self.takes_changes)
            == (&other.spec, &other.plugin.pin, &other.meaning, other.takes_changes)
    }

    /// `place` goes on from "failed", as in ` in shard 3, opening`.
    pub(crate) fn failure(&self, place: impl Display, why: impl Display) -> Fault {
        let (id, plugin, why) = (&self.spec.id, &self.plugin.pin, printable(&why.to_string()));
        let (name, version) = (&plugin.name, plugin.version.escape_debug());
        Fault::fatal(format_args!("the plugin {name} {version} of the operator `{id}` failed{place}: {why}"))
    }

    /// A new, empty shard.
    pub(crate) fn open(&self) -> Result<Instance, String> {
        match open(&self.plugin, &self.pipeline, &self.spec, &self.config, self.takes_changes)
            .map_err(|error| error.to_string())?
        {
            Ok((instance, needs)) if needs == self.needs => Ok(instance),
            _ => Err("it answered `open` differently for the same config".into()),
        }
    }
}

fn open(
    plugin: &Plugin,
    pipeline: &str,
    spec: &Operator,
    config: &str,
    takes_changes: bool,
) -> Result<Result<(Instance, Needs), Mistake>, PluginError> {
    let key: Vec<String> = spec.key.first().into_iter().flatten().map(Field::to_string).collect();
    let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    let mut instance = plugin.instantiate(pipeline, &spec.id, spec.limits)?;
    Ok(instance.open(config, &key, seed, takes_changes)?.map(|needs| (instance, needs)))
}
