//! Finds out who is asking: [`Call`].

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use subtle::ConstantTimeEq;
use tokio::time::Instant;

use super::connection::{Connection, Working};
use super::problem::Problem;
use super::turns::Turn;
use crate::frontends::{FrontendContext, Running};
use crate::ops::{ChangeOptions, Client, Ops};
use crate::services::auth::{Admitted, Principal, Proof};

/// For quotas.
const CLIENT_ID: &[u8] = b"tailrace-http";
/// For the controller to decide a change.
const CHANGE_TIME: Duration = Duration::from_secs(15);

/// A request whose sender is known.
#[derive(Clone)]
pub struct Call {
    pub connection: Arc<Connection>,
    pub running: Running,
    pub admitted: Arc<Admitted>,
    _working: Arc<Working>,
}

/// A connection's last login, which spares its next requests the hashing of the password.
pub struct Login {
    header: Vec<u8>,
    admitted: Arc<Admitted>,
}

impl Call {
    pub async fn begin(connection: &Arc<Connection>, headers: &HeaderMap) -> Result<Call, Problem> {
        let context = &connection.server.context;
        let Some(running) = context.serving().await else {
            return Err(Problem::not_now(why_not_serving(context).await));
        };
        let (auth, header) =
            (&running.services.auth, headers.get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes));
        let known = connection
            .login
            .lock()
            .take()
            .filter(|it| it.header.ct_eq(header).into() && auth.still_admits(&it.admitted));
        let admitted = match known {
            Some(login) => login.admitted,
            None => {
                let (scheme, rest) =
                    str::from_utf8(header).ok().and_then(|it| it.split_once(' ')).unwrap_or_default();
                let pair = BASE64_STANDARD.decode(rest.trim()).ok().and_then(|it| String::from_utf8(it).ok());
                let proof = match &*scheme.to_ascii_lowercase() {
                    "bearer" => Some(Proof::Token(rest.trim())),
                    "basic" => pair
                        .as_deref()
                        .and_then(|it| it.split_once(':'))
                        .map(|(user, password)| Proof::Password { user, password }),
                    _ => None,
                };
                let admitted = auth.admit_http(&connection.visitor, proof).await;
                Arc::new(admitted.map_err(|why| Problem::new(StatusCode::UNAUTHORIZED, why))?)
            }
        };
        *connection.login.lock() = Some(Login { header: header.into(), admitted: admitted.clone() });
        Ok(Call { _working: Arc::new(connection.work()), connection: connection.clone(), running, admitted })
    }

    pub fn ops(&self) -> &Ops {
        &self.running.ops
    }

    pub fn principal(&self) -> &Principal {
        &self.admitted.principal
    }

    pub fn client(&self) -> Client<'_> {
        Client { principal: self.principal(), id: CLIENT_ID, connection: &self.connection.remembered }
    }

    pub fn change(&self, dry_run: bool) -> ChangeOptions {
        ChangeOptions { validate_only: dry_run, deadline: Instant::now() + CHANGE_TIME }
    }

    /// For a page of records, or a large body.
    pub fn take_turn(&self) -> Result<Turn, Problem> {
        self.connection.server.turns.take(self.principal().user())
    }
}

/// A browser is not offered Basic. It would open a dialog of its own, and send that password ever after.
pub fn challenge(problem: Problem, asked: &HeaderMap) -> Response {
    let mut response = problem.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        if !asked.contains_key("sec-fetch-mode") {
            response.headers_mut().append(
                WWW_AUTHENTICATE,
                HeaderValue::from_static(r#"Basic realm="tailrace", charset="UTF-8""#),
            );
        }
        response
            .headers_mut()
            .append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="tailrace""#));
    }
    response
}

async fn why_not_serving(context: &FrontendContext) -> String {
    let Some(running) = context.running().filter(|it| it.services.broker.env.image().is_restoring()) else {
        return format!("the broker is starting: {}", context.node.why_unregistered());
    };
    // No one can log in before the users are back, and the cause names the bucket.
    let causes = match context.node.options.authenticates() {
        true => vec!["if this lasts, the brokers' logs say why".into()],
        false => running.services.backup.status().await.problems,
    };
    let state = "the cluster is being restored, and serves no client yet".to_owned();
    [vec![state], causes].concat().join("; ")
}
