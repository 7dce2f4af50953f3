//! The REST API: Kafka Connect's paths, and Weir's own beside them. Also the web page, which is one more client of it.

mod connect;
mod connect_offsets;
mod connect_plugins;
mod forward;
mod insight;
mod page;
pub mod pipelines;
pub mod probes;
mod routes;
mod worker;

use std::sync::Arc;

use axum::Router;
use routes::Routes;

use crate::{serve::Supervisor, watch::metrics};

/// An error with a status of its own. Of the others, one that may pass is a 503, and the rest are 400s.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Busy(&'static str),
}

pub fn router(supervisor: Arc<Supervisor>) -> Router {
    let mut routes = Routes::new(supervisor.clone());
    for add in [worker::add, connect::add, connect_offsets::add, connect_plugins::add, pipelines::add, insight::add] {
        add(&mut routes);
    }
    let surroundings = supervisor.surroundings.clone();
    let probes = probes::router(
        move || surroundings.is_closing().then_some("The host is stopping."),
        move || {
            metrics::render(&supervisor.surroundings.host.library, supervisor.own().iter().map(|own| own.metrics()))
        },
    );
    routes.finish().merge(probes).merge(page::router())
}
