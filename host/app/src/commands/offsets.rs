use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{or_dash, table};
use crate::{
    admin::offsets::{self, ChangeOffsets, OffsetsChanged, PartitionOffsets},
    client::{ClientFlags, name},
    settings::Settings,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").args(["to", "from_redis", "reset", "reset_watermark"]))]
pub struct Args {
    /// The pipeline
    #[arg(value_parser = name)]
    name: String,
    /// Move to an offset, a time, earliest, latest, or group:NAME for those of a Kafka group
    #[arg(long, value_name = "PLACE")]
    to: Option<String>,
    /// Move to the offsets that another job left in Redis, in this key. {topic} and {partition} are filled in
    #[arg(long, value_name = "KEY", requires = "holds")]
    from_redis: Option<String>,
    /// The field of that key, if it is a hash, such as {topic}:{partition}
    #[arg(long, value_name = "PATTERN", requires = "from_redis")]
    field: Option<String>,
    /// Whether that job stored the last offset that it read, or the next to read
    #[arg(long, value_parser = ["last", "next"], ignore_case = true, requires = "from_redis")]
    holds: Option<String>,
    /// That job's Redis [default: the host's]
    #[arg(long, value_name = "URL", requires = "from_redis")]
    their_redis: Option<String>,
    /// Move only this: TOPIC:PARTITION, a topic, or a partition's number
    #[arg(long, requires = "change", conflicts_with_all = ["reset", "reset_watermark"])]
    partition: Option<String>,
    /// Forget offsets, watermarks and state, and begin again at `source.start`
    #[arg(long)]
    reset: bool,
    /// Forget the watermarks, as when a wrong clock has pushed them ahead
    #[arg(long)]
    reset_watermark: bool,
    /// Say what it would do, and change nothing
    #[arg(long, requires = "change")]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short, requires = "change")]
    yes: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    let Args { name, reset, reset_watermark, client: flags, .. } = &args;
    let reach = flags.reach(settings, name)?;
    let in_redis =
        |key| json!({"redis": {"key": key, "field": args.field, "holds": args.holds, "url": args.their_redis}});
    let to = args.to.clone().map(Value::from).or(args.from_redis.as_ref().map(in_redis));
    if to.is_none() && !reset && !reset_watermark {
        let all = reach.call("GET", "offsets", &(), offsets::show)?;
        ensure!(!all.is_empty(), "no pipeline named {name} has a checkpoint there");
        return flags.print(&all, |all, out| list(all, out));
    }

    let change = |dry_run| {
        let (to, partition) = (to.clone(), args.partition.clone());
        let request = ChangeOffsets { to, partition, reset: *reset, reset_watermark: *reset_watermark, dry_run };
        reach.call("POST", "offsets", &request, |stored| {
            let change = request.read()?;
            Ok(OffsetsChanged::from(if dry_run { stored.foresee(&change) } else { stored.change_offsets(&change) }?))
        })
    };
    if args.dry_run || !args.yes || !flags.json {
        flags.print(&change(true)?, describe)?;
    }
    if args.dry_run {
        return Ok(());
    }
    ensure!(args.yes || is_confirmed()?, "nothing was changed; to go ahead without being asked, pass --yes");
    flags.print(&change(false)?, |changed, out| {
        writeln!(out, "Done. The restore point {} takes it back.", changed.restore_point.as_deref().unwrap_or_default())
    })
}

fn is_confirmed() -> Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        write!(io::stderr(), "Go ahead? [y/N] ")?;
        io::stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

fn list(all: &[PartitionOffsets], out: &mut dyn Write) -> io::Result<()> {
    let row = |own: &PartitionOffsets| {
        let partition = format!("{}:{}", own.topic, own.partition);
        [partition, or_dash(own.position), own.end.to_string(), own.lag.to_string(), or_dash(own.watermark.as_ref())]
    };
    table(out, ["PARTITION", "POSITION", "END", "LAG", "WATERMARK"], 1, all.iter().map(row))
}

fn describe(OffsetsChanged { moves, consequences, .. }: &OffsetsChanged, out: &mut dyn Write) -> io::Result<()> {
    if !moves.is_empty() {
        let rows = moves.iter().map(|own| [own.partition.clone(), or_dash(own.from), or_dash(own.to)]);
        table(out, ["PARTITION", "FROM", "TO"], 1, rows)?;
    }
    consequences.iter().try_for_each(|words| writeln!(out, "{words}"))
}
