//! The console's files.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::{Method, StatusCode};
use tailrace_console::FILES;

use super::problem::Problem;

/// One for all, since they change together.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
});

/// Any other path is one of the console's views.
pub fn answer(request: &Request) -> Response {
    if request.method() != Method::GET && request.method() != Method::HEAD {
        let problem = Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "the console's pages take GET; the API is under /api/v1",
        );
        return ([(ALLOW, "GET, HEAD")], problem).into_response();
    }
    let (path, file) = (request.uri().path(), |path: &str| FILES.iter().find(|(own, _)| *own == path));
    let Some((path, content)) =
        file(path).or_else(|| file("/index.html").filter(|_| !path.starts_with("/assets/")))
    else {
        return Problem::new(StatusCode::NOT_FOUND, "the console has no such file").into_response();
    };
    let headers = [(ETAG, VERSION.as_str()), (CACHE_CONTROL, "no-cache")];
    if request.headers().get(IF_NONE_MATCH).is_some_and(|known| known == VERSION.as_str()) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    (headers, [(CONTENT_TYPE, media_type)], *content).into_response()
}
