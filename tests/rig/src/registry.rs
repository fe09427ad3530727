//! A schema registry with as much of Confluent's API as readers and serializers use, and with faults: [`Registry`].

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tailrace_host::os::OsNetwork;
use tailrace_host::{Listener, Network};
use tailrace_security::tls::{ClientCertificates, Identity, ServerTls};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Well,
    /// It closes each connection unanswered.
    Away,
    Slow(Duration),
    Failing,
    Refusing,
    /// Whatever the path, it says that there is no such schema.
    WrongUrl,
    /// It does not know a schema until this long after its registration.
    Behind(Duration),
}

#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A schema's id is its place here, plus 1.
    schemas: Vec<(Value, Instant)>,
    health: Health,
    authorization: Option<String>,
    requests: usize,
}

/// A registry on loopback, for as long as this lasts.
pub struct Served {
    pub address: String,
    _stop: oneshot::Sender<()>,
}

/// The bytes behind a schema's id.
pub fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], payload].concat()
}

impl Registry {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the body of a registration, and returns its id.
    pub fn register(&self, subject: &str, mut body: Value) -> u32 {
        let schemas = &mut self.state().schemas;
        let versions = || schemas.iter().map(|(it, _)| it).filter(|it| it["subject"] == subject);
        if let Some(same) = versions().find(|it| it["schema"] == body["schema"]) {
            return same["id"].as_u64().unwrap_or_default() as u32;
        }
        let id = schemas.len() as u32 + 1;
        (body["subject"], body["version"]) = (subject.into(), (versions().count() + 1).into());
        (body["id"], body["guid"]) = (id.into(), Uuid::from_u128(id.into()).to_string().into());
        schemas.push((body, Instant::now()));
        id
    }

    pub fn set_health(&self, health: Health) {
        self.state().health = health;
    }

    /// The header that each request must have from now on.
    pub fn require(&self, authorization: &str) {
        self.state().authorization = Some(authorization.into());
    }

    pub fn requests(&self) -> usize {
        self.state().requests
    }

    pub fn on_loopback(&self, identity: Option<&crate::Identity>) -> Result<Served> {
        let tls = identity.map(|it| {
            let identity = Identity { certificate: it.certificate.as_bytes(), key: it.key.as_bytes() };
            ServerTls::new(identity, ClientCertificates::Unwanted, &[])
        });
        let (tls, runtime) =
            (tls.transpose()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let listener = runtime.block_on(OsNetwork.listen("127.0.0.1:0"))?;
        let (address, (stop, stopped)) = (listener.local_address()?.to_string(), oneshot::channel());
        runtime.spawn(self.clone().serve(listener, tls));
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(Served { address, _stop: stop })
    }

    pub async fn serve(self, listener: Box<dyn Listener>, tls: Option<ServerTls>) {
        while let Ok((stream, _)) = listener.accept().await {
            let (this, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                let stream = match tls {
                    Some(tls) => tls.accept(&[], stream).await?.0,
                    None => stream,
                };
                let service = service_fn(|request| this.clone().respond(request));
                anyhow::Ok(
                    http1::Builder::new()
                        .auto_date_header(false)
                        .serve_connection(TokioIo::new(stream), service)
                        .await?,
                )
            });
        }
    }

    async fn respond(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        self.state().requests += 1;
        let (health, required) = {
            let state = self.state();
            (state.health, state.authorization.clone())
        };
        let is_stranger =
            required.is_some_and(|it| head.headers.get("authorization").is_none_or(|own| *own != it));
        if let Health::Slow(delay) = health {
            sleep(delay).await;
        }
        let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let outcome = match health {
            Health::Away => anyhow::bail!("it is away"),
            Health::Failing => Err(50001),
            Health::WrongUrl => Err(40403),
            _ if is_stranger || health == Health::Refusing => Err(40101),
            _ if head.method == Method::POST => {
                let id = self.register(path.get(1).context("no subject")?, serde_json::from_slice(&body)?);
                Ok(self.state().schemas[id as usize - 1].0.clone())
            }
            Health::Behind(lag) => self.find(&path, lag),
            _ => self.find(&path, Duration::ZERO),
        };
        let (status, body) = match outcome {
            Ok(found) => (200, found),
            Err(code) => (code / 100, json!({"error_code": code, "message": "refused"})),
        };
        Ok(Response::builder().status(status).body(body.to_string().into())?)
    }

    fn find(&self, path: &[&str], lag: Duration) -> Result<Value, u16> {
        let state = self.state();
        let mut known = state.schemas.iter().filter(|(_, at)| at.elapsed() >= lag).map(|(it, _)| it);
        let number = |text: &str| text.parse::<u64>().unwrap_or(0);
        match *path {
            ["schemas", "types"] => Ok(json!(["JSON", "PROTOBUF", "AVRO"])),
            ["schemas", "ids", id] => known.find(|it| it["id"] == number(id)).cloned().ok_or(40403),
            ["schemas", "guids", guid] => known.find(|it| it["guid"] == guid).cloned().ok_or(40403),
            ["subjects", subject, "versions", version] => known
                .find(|it| it["subject"] == subject && it["version"] == number(version))
                .cloned()
                .ok_or(40402),
            _ => Err(40400),
        }
    }
}
