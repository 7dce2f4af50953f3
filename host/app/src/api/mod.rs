//! The REST API: Kafka Connect's paths, and Weir's own beside them.

mod connect;
mod connect_offsets;
mod connect_plugins;
mod guard;
pub mod pipelines;
mod routes;
mod worker;

use std::sync::Arc;

use axum::Router;
use routes::Routes;

use crate::serve::Supervisor;

/// An error with a status of its own. Of the others, one that may pass is a 503, and the rest are 400s.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
}

pub fn router(supervisor: Arc<Supervisor>) -> Router {
    let mut routes = Routes::new(supervisor);
    for add in [worker::add, connect::add, connect_offsets::add, connect_plugins::add, pipelines::add] {
        add(&mut routes);
    }
    routes.finish()
}
