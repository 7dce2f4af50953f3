//! Tries out all that a host needs, in ways that no running pipeline notices.

mod kafka;

use std::{fmt::Display, thread};

use serde::Serialize;
use weir_core::{
    checkpoint::CheckpointId,
    recovery::{InRedis, Recorded},
    sink::Target,
};
use weir_engine::Host;
use weir_io::{
    Fault,
    redis::{Ledger, RedisLedger, SinkTable, Table},
    store::StateStore,
};

use crate::files::PipelineFile;

/// No pipeline can have this name.
const OWN_NAME: &str = "@doctor";

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub found: String,
    pub mend: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
}

/// Words that an error may have, with `|` between them, and how to mend such an error. The last is for any.
type Remedies<'a> = &'a [(&'a str, &'a str)];

impl Finding {
    fn of(check: &'static str, outcome: Result<String, impl Display>, remedies: Remedies) -> Self {
        match outcome.map_err(|why| format!("{why:#}")) {
            Ok(found) => Self { check, verdict: Verdict::Ok, found, mend: None },
            Err(found) => {
                let remedy = remedies.iter().find(|(words, _)| {
                    words.split('|').any(|word| found.to_lowercase().contains(&word.to_lowercase()))
                });
                Self { check, verdict: Verdict::Failed, mend: remedy.map(|&(_, mend)| mend.to_owned()), found }
            }
        }
    }

    fn warning(check: &'static str, found: String, mend: &str) -> Self {
        Self { check, verdict: Verdict::Warning, found, mend: Some(mend.to_owned()) }
    }
}

/// Side by side, since each server that is away takes its time-out.
pub fn examine(host: &Host, file: Option<&PipelineFile>) -> Vec<Finding> {
    let parts = [kafka::examine, redis, state_store, plugins, others];
    let mut findings: Vec<_> = thread::scope(|scope| {
        parts
            .map(|part| scope.spawn(move || part(host, file)))
            .into_iter()
            .flat_map(|part| part.join().expect("no check panics"))
            .collect()
    });
    file.inspect(|file| findings.iter_mut().for_each(|finding| finding.found = file.hide(&finding.found)));
    findings
}

const REDIS_REMEDIES: Remedies = &[
    ("no key like", "load the table's rows, or correct its `key`"),
    ("maxmemory-policy", "run CONFIG SET maxmemory-policy noeviction, and put that in the server's settings"),
    ("NOPERM|permission", "give the Redis user what docs/security.md lists"),
    ("WRONGPASS|auth", "put the right user and password in the URL, as redis://USER:PASSWORD@HOST"),
    ("UnknownIssuer", "give --redis-ca the certificate of the authority that signed the server's"),
    ("CertificateRequired", "give --redis-cert and --redis-key"),
    ("certificate", "use a name that the server's certificate has, and check --redis-ca, --redis-cert and --redis-key"),
    ("read only", "name the primary; or its sentinels, as redis+sentinel://HOST:PORT,HOST:PORT/NAME"),
    ("unknown command", "if that is a sentinel, write redis+sentinel://HOST:PORT/NAME"),
    ("", "check that Redis runs at that address. One with TLS takes rediss://"),
];

fn redis(host: &Host, file: Option<&PipelineFile>) -> Vec<Finding> {
    // The user's rights may be to one pipeline's keys, so these begin as those do.
    let name = format!("{}}}:{OWN_NAME}-{}", file.map_or(OWN_NAME, |file| &file.pipeline.name), std::process::id());
    let (ledger, id) = (RedisLedger::new(host.redis.clone(), &name, None), CheckpointId { generation: 1, sequence: 1 });
    let checkpoint = Some(Recorded { id, manifest_sha256: String::new(), offsets_sha256: String::new() });
    let state = InRedis { checkpoint, offsets: [("topic:0".into(), "0".into())].into() };
    let tried = host.wait(async {
        host.redis.probe().await?;
        let token = ledger.claim(id.generation).await?;
        let used = async {
            ledger.is_running().await?;
            ledger.record(&token, &state).await?;
            ledger.is_superseded(&token).await.and(ledger.read().await)
        };
        used.await.and(ledger.erase().await)
    });
    let mut findings =
        vec![Finding::of("redis", tried.map(|()| format!("{} keeps offsets", host.redis)), REDIS_REMEDIES)];
    for spec in file.iter().flat_map(|file| &file.pipeline.tables) {
        let tried = Table::in_redis(spec.clone(), &host.redis).and_then(|table| host.wait(table.try_lookup()));
        let tried = tried.map_err(|fault| format!("`{}`: {fault}", spec.name));
        findings.push(Finding::of("lookup table", tried.map(|()| format!("`{}` answers", spec.name)), REDIS_REMEDIES));
    }
    for sink in file.iter().flat_map(|file| &file.pipeline.sinks) {
        let Target::Redis(redis) = &sink.target else { continue };
        let tried = SinkTable::new(redis, &host.redis, &name, OWN_NAME).and_then(|table| host.wait(table.try_out()));
        findings.push(Finding::of("redis sink", tried.map(|()| format!("{sink} will not be evicted")), REDIS_REMEDIES));
    }
    findings
}

fn state_store(host: &Host, _: Option<&PipelineFile>) -> Vec<Finding> {
    let tried = host.wait(async { StateStore::open(&host.state, OWN_NAME)?.try_out().await });
    let remedies = [
        ("has no create-if-absent", "use a store that has conditional writes, such as S3, or a folder"),
        ("://", "check the URL, the endpoint and the credentials, which need to list, read, write and delete there"),
        ("", "point --state at a folder that this user can write, on a disk with room"),
    ];
    let tried = tried.map(|()| format!("{} can be written, and has create-if-absent", host.state));
    vec![Finding::of("state store", tried, &remedies)]
}

fn plugins(host: &Host, file: Option<&PipelineFile>) -> Vec<Finding> {
    let (library, remedy) = (&host.library, [("", "build it again with `weir plugin build`, or take the file away")]);
    let (files, built_in): (Vec<_>, Vec<_>) =
        library.references().into_iter().partition(|own| !library.is_built_in(own));
    let broken = files.iter().filter_map(|reference| library.find(reference).err());
    let mut findings: Vec<_> = broken.map(|error| Finding::of("plugins", Err(error), &remedy)).collect();
    let (good, folder) = (files.len() - findings.len(), library.folder().display());
    let found = format!("{good} in {folder} can be loaded, and {} are built in", built_in.len());
    findings.push(Finding::of("plugins", anyhow::Ok(found), &[]));
    let planned = file.map(|file| file.plan(library).map(|plan| format!("{} is valid", plan.pipeline.name)));
    findings.extend(planned.map(|planned| Finding::of("pipeline", planned, &[("", "correct the file")])));
    findings
}

fn others(host: &Host, file: Option<&PipelineFile>) -> Vec<Finding> {
    let registry = host.registry.iter().map(|registry| {
        let tried = host.wait(registry.probe()).map(|()| "it answers".into());
        Finding::of("registry", tried, &[("", "check --schema-registry, and the credentials in it")])
    });
    let plan = file.and_then(|file| file.plan(&host.library).ok());
    let tables =
        plan.iter().flat_map(|plan| plan.table_sinks().map(move |sink| (plan, sink))).map(|(plan, (sink, upserts))| {
            let tried: Result<_, Fault> = host.wait(host.lake.open(&plan.pipeline, sink, upserts, Default::default()));
            let remedy = [("", "check the addresses and the credentials of the sink's catalog and store")];
            Finding::of("table", tried.map(|_| format!("{sink} can be reached")), &remedy)
        });
    registry.chain(tables).collect()
}
