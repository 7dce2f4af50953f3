//! What Connect says of a worker itself: its version and its loggers.

use std::{collections::BTreeMap, sync::OnceLock};

use anyhow::{Context, Result};
use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_io::kafka::Cluster;
use weir_io::kafka::Kafka;

use super::{
    Refusal,
    routes::{Call, Routes},
};
use crate::log;

/// Weir's only logger.
const ROOT: &str = "root";

#[derive(Serialize, JsonSchema)]
struct ServerInfo {
    /// The version of Connect's API, by which clients choose their calls, and then Weir's.
    version: &'static str,
    commit: &'static str,
    /// Null while Kafka cannot be reached.
    kafka_cluster_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Logger {
    level: String,
    last_modified: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct SetLevel {
    level: Option<String>,
}

pub fn add(routes: &mut Routes) {
    routes.add("GET /", &[200], "The versions, and the Kafka cluster's id", |call, ()| {
        static CLUSTER_ID: OnceLock<String> = OnceLock::new();
        let ask = || Cluster::connect(&call.supervisor.surroundings.host.kafka, "weir").ok()?.id();
        let kafka_cluster_id = CLUSTER_ID.get().or_else(|| ask().map(|id| CLUSTER_ID.get_or_init(|| id))).cloned();
        Ok(ServerInfo {
            version: concat!("4.2.0-weir-", env!("CARGO_PKG_VERSION")),
            commit: "unknown",
            kafka_cluster_id,
        })
    });
    routes.add("GET /admin/loggers", &[200], "The loggers", |_, ()| Ok(BTreeMap::from([(ROOT, root())])));
    routes.add("GET /admin/loggers/{logger}", &[200], "One logger", |call, ()| {
        let unknown = || Refusal::NotFound(format!("the only logger is `{ROOT}`"));
        Ok(call.part("logger").eq_ignore_ascii_case(ROOT).then(root).ok_or_else(unknown)?)
    });
    routes.add(
        "PUT /admin/loggers/{logger}?scope",
        &[200, 204],
        "Set a logger's level, and list those that it affects",
        set_level,
    );
}

fn root() -> Logger {
    let (level, last_modified) = log::level();
    Logger { level: level.to_string().to_uppercase(), last_modified }
}

fn set_level(call: &mut Call, Json(request): Json<SetLevel>) -> Result<Option<Vec<&'static str>>> {
    let level = request.level.filter(|level| !level.is_empty()).context("the body has no `level`")?;
    let unknown = |_| Refusal::NotFound("expected the level OFF, FATAL, ERROR, WARN, INFO, DEBUG or TRACE".into());
    let level_name = level.to_uppercase();
    let level = level.to_lowercase().replace("fatal", "error").parse().map_err(unknown)?;
    let affected = Vec::from_iter(call.part("logger").eq_ignore_ascii_case(ROOT).then_some(ROOT));
    call.note = level_name;
    affected.iter().for_each(|_| log::set_level(level));
    if call.query("scope").any(|scope| scope.eq_ignore_ascii_case("cluster")) {
        call.status = 204;
        return Ok(None);
    }
    Ok(Some(affected))
}
