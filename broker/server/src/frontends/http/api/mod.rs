//! The endpoints, a file for each subject.

mod acls;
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

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_partition::ApiError;

use super::problem::Problem;
use super::routes::Routes;

pub fn routes() -> Routes {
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
