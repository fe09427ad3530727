//! The endpoints, a file for each subject.

mod acls;
mod backup;
mod cluster;
mod configs;
mod dead_letters;
mod export;
mod groups;
mod quotas;
mod records;
mod session;
mod timers;
mod topics;
mod users;

use std::sync::LazyLock;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, CONTENT_TYPE};
use http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_host::Host;
use tailrace_partition::ApiError;
use tower::ServiceExt;

use super::output::JSON;
use super::problem::Problem;
use super::routes::Routes;

pub async fn answer(request: Request) -> Response {
    static ROUTER: LazyLock<Router> = LazyLock::new(|| routes().into_router());
    ROUTER.clone().oneshot(request).await.unwrap_or_else(|never| match never {})
}

/// It needs no login, since it tells nothing of the cluster.
pub async fn describe(host: &Host, method: Method) -> Response {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", routes().document.finish()));
    match method {
        Method::GET | Method::HEAD => {
            ([(CONTENT_TYPE, JSON)], host.blocking(|| TEXT.as_str()).await).into_response()
        }
        _ => {
            ([(ALLOW, "GET, HEAD")], Problem::new(StatusCode::METHOD_NOT_ALLOWED, "use GET")).into_response()
        }
    }
}

fn routes() -> Routes {
    let mut routes = Routes::default();
    for add in [
        session::add,
        cluster::add,
        topics::add,
        configs::add,
        records::add,
        export::add,
        groups::add,
        dead_letters::add,
        timers::add,
        backup::add,
        users::add,
        acls::add,
        quotas::add,
    ] {
        add(&mut routes);
    }
    routes
}

#[derive(Deserialize, JsonSchema)]
struct OfTopic {
    topic: String,
}

#[derive(Deserialize, JsonSchema)]
struct OfGroup {
    group: String,
}

/// One for each that the request names, in its order.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Outcomes")]
struct Outcomes<T> {
    items: Vec<T>,
}

/// The answer to a change that names one thing.
fn only<T>(answers: impl IntoIterator<Item = (usize, Result<T, ApiError>)>) -> Result<T, Problem> {
    Ok(answers.into_iter().next().expect("each item is answered").1?)
}
