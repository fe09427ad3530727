//! Who the user is, and tokens.

use schemars::JsonSchema;
use serde::Serialize;

use crate::frontends::http::login::Call;
use crate::frontends::http::output::Answer;
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;
use crate::ops::Abilities;

pub fn add(routes: &mut Routes) {
    routes.add("GET /session", get_session, "Who the user is, what they may do, and which cluster this is");
    routes.add(
        "POST /session",
        create_token,
        "Exchange a password, sent with Basic, for a token that any broker takes",
    );
}

#[derive(Serialize, JsonSchema)]
struct Session {
    user: String,
    has_logins: bool,
    cluster_id: String,
    /// The one that answers, and its release.
    broker: i32,
    version: &'static str,
    /// By the Kubernetes operator.
    is_managed: bool,
    has_schema_registry: bool,
    /// The brokers have a bucket.
    has_backup: bool,
    #[serde(flatten)]
    abilities: Abilities,
}

#[derive(Serialize, JsonSchema)]
struct Token {
    /// For `Authorization: Bearer`. It ends sooner if the password changes.
    token: String,
    expires_ms: i64,
}

async fn get_session(call: Call) -> Answer<Session> {
    let broker = &call.running.services.broker;
    call.json(Session {
        user: call.principal().user().into(),
        has_logins: broker.node.options.authenticates(),
        cluster_id: broker.cluster.to_string(),
        broker: broker.id.0,
        version: env!("CARGO_PKG_VERSION"),
        is_managed: broker.node.options.managed,
        has_schema_registry: broker.env.schemas.is_enabled(),
        has_backup: broker.env.remote.own.is_some(),
        abilities: call.ops().abilities(call.principal()),
    })
    .await
}

async fn create_token(call: Call) -> Answer<Token> {
    let session = call.running.services.auth.begin_session(&call.admitted);
    let (token, expires_ms) = session
        .ok_or_else(|| Problem::refused("only a password gets a token, and only in a cluster with logins"))?;
    Ok(call.outcome(Token { token, expires_ms }))
}
