//! The calls that look into a pipeline, for the page and `weir state`.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use weir_core::time;
use weir_engine::{Fate, Glimpse, Shown};

use super::routes::{Call, Routes};
use crate::{
    admin::{savepoints, state},
    http::Role,
    log::{Line, journal},
};

#[derive(Serialize, JsonSchema)]
struct Session {
    /// Null if the host has no users.
    user: Option<String>,
    role: Role,
    version: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct File {
    /// With any password that is written out in it masked. A line that is sent back as it is keeps its password.
    file: String,
}

#[derive(Serialize, JsonSchema)]
struct SampledRecord {
    /// Null for the source.
    operator: Option<String>,
    time: String,
    /// `TOPIC:PARTITION@OFFSET`.
    source: Option<String>,
    /// Null if the operator made it.
    before: Option<Contents>,
    /// Null if the operator removed or rejected it.
    after: Option<Contents>,
    /// Why it is a dead letter.
    dead_letter: Option<String>,
}

/// As text, up to 4 KiB each.
#[derive(Serialize, JsonSchema)]
struct Contents {
    key: Option<String>,
    value: Option<String>,
}

pub fn add(routes: &mut Routes) {
    routes.add("GET /session", &[200], "Who the caller is", |call, ()| {
        Ok(Session { user: call.caller.name.clone(), role: call.caller.role, version: env!("CARGO_PKG_VERSION") })
    });
    routes.add("GET /pipelines/{name}/file", &[200], "The pipeline's file", |call, ()| {
        Ok(File { file: call.pipeline()?.definition().text().unwrap_or_default() })
    });
    routes.add("GET /pipelines/{name}/history", &[200], "A point for each 5 s of the last hour", |call, ()| {
        Ok(call.pipeline()?.trend().points())
    });
    routes.add("GET /pipelines/{name}/log", &[200], "Its latest lines of the log, and its plugins'", |call, ()| {
        let served = call.pipeline()?;
        let (lines, hide) = (journal::read(&served.name), served.hider());
        Ok(lines.into_iter().map(|line| Line { message: hide(line.message), ..line }).collect::<Vec<_>>())
    });
    routes.add(
        "GET /pipelines/{name}/sample",
        &[200],
        "Records before and after each operator. They are taken for 30 s from each call",
        |call, ()| {
            Ok(call.pipeline()?.handle().iter().flat_map(|handle| handle.sample()).map(sampled).collect::<Vec<_>>())
        },
    );
    routes.add(
        "GET /pipelines/{name}/state/{operator}?key&savepoint",
        &[200],
        "One key's state, in the last checkpoint or a savepoint. Give a `key` for each of the key's fields",
        key_state,
    );
}

fn sampled((operator, Glimpse { time, source, before, fate }): (Option<String>, Glimpse)) -> SampledRecord {
    let contents = |Shown { key, value }| Contents { key, value };
    let (after, dead_letter) = match fate {
        Fate::Passed(shown) => (Some(contents(shown)), None),
        Fate::Removed => (None, None),
        Fate::Dead(why) => (None, Some(why)),
    };
    SampledRecord { operator, time: time::display(time), source, before: before.map(contents), after, dead_letter }
}

fn key_state(call: &mut Call, (): ()) -> Result<state::KeyState> {
    let served = call.pipeline()?;
    let (stored, key) = (served.stored()?, call.query("key").map(str::to_owned).collect::<Vec<_>>());
    match call.query("savepoint").last() {
        Some(id) => state::saved(stored.host, &savepoints::find(&stored, id)?, call.part("operator"), &key),
        None => state::latest(&stored, || served.last_checkpoint(), call.part("operator"), &key),
    }
}
