//! What machines ask of a host: liveness, readiness and metrics. `weir run` has these too.

use std::{future::ready, sync::Arc};

use anyhow::Result;
use axum::{
    Json, Router,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use serde_json::json;

use crate::{http::Error, watch::metrics};

/// `unready` says why the host should get no requests now.
pub fn router(
    unready: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
    render: impl Fn() -> Result<String> + Send + Sync + 'static,
) -> Router {
    let answer = |status: StatusCode, message| {
        let word = if status.is_success() { "healthy" } else { "unhealthy" };
        ready((status, Json(json!({"status": word, "message": message}))))
    };
    let readiness = get(move || match unready() {
        Some(why) => answer(StatusCode::SERVICE_UNAVAILABLE, why),
        None => answer(StatusCode::OK, "The host is ready for requests."),
    });
    let render = Arc::new(render);
    let scrape = async move || match tokio::task::spawn_blocking(move || render()).await.map_err(Into::into).flatten() {
        Ok(text) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(error) => Error::new(500, error).into_response(),
    };
    // The first two are Connect's.
    let router = ["/health", "/health/", "/health/ready"]
        .iter()
        .fold(Router::new(), |all, path| all.route(path, readiness.clone()));
    router
        .route("/health/live", get(move || answer(StatusCode::OK, "The host is alive.")))
        .route("/metrics", get(scrape))
}
