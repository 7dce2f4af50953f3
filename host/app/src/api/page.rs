//! The web page's files, from the binary.

use axum::{
    Router,
    extract::Path,
    http::header,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use include_dir::{Dir, include_dir};

use crate::http::Error;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/page");

pub fn router() -> Router {
    Router::new()
        .route("/ui", get(async || Redirect::to("ui/")))
        .route("/ui/", get(async || file("index.html")))
        .route("/ui/{*name}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    match FILES.get_file(name) {
        Some(file) => ([(header::CONTENT_TYPE, kind)], file.contents()).into_response(),
        None => Error::new(404, "the page has no such file").into_response(),
    }
}
