//! The little of Confluent's REST API that a reader needs: [`Client`].
//!
//! A failure's words never quote a reply, which might repeat the request's credentials.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use http::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tailrace_host::Host;
use tailrace_schema::{Format, MAX_REFERENCES, MAX_SOURCE_BYTES, SchemaId, Source};
use tailrace_settings::schema_registry::{RegistryUrl, SchemaRegistry};
use tokio::time::{Instant, timeout};

use super::connection::{Connection, Reply};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// While it denies schemas. What stands behind a URL can change.
const CHECK_EVERY: Duration = Duration::from_secs(1);
const SCHEMA_NOT_FOUND: i64 = 40403;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Client {
    host: Host,
    /// The first is in use.
    urls: Vec<RegistryUrl>,
    secret_dir: Option<PathBuf>,
    connection: Option<Connection>,
    /// When it last showed that it is a registry.
    checked_at: Option<Instant>,
    /// The path of a schema that it has given.
    last_found: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    subject: String,
    version: i64,
}

impl Client {
    /// `None` without a URL.
    pub fn new(host: Host, settings: &SchemaRegistry) -> Option<Client> {
        let SchemaRegistry { urls, secret_dir } = settings.clone();
        (!urls.is_empty()).then_some(Client {
            host,
            urls,
            secret_dir,
            connection: None,
            checked_at: None,
            last_found: None,
        })
    }

    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    /// `None` if the registry has no such schema. After a failure, the next call tries the next URL.
    pub async fn source(&mut self, id: SchemaId) -> Result<Option<Source>, String> {
        self.ask(id).await.map_err(|why| {
            let why = format!("the schema registry at {} {why}", self.urls[0]);
            // A new connection reads the credentials anew.
            (self.connection, self.checked_at) = (None, None);
            self.urls.rotate_left(1);
            why
        })
    }

    async fn ask(&mut self, id: SchemaId) -> Result<Option<Source>, String> {
        let (path, is_guid) = match id {
            SchemaId::Number(_) => (format!("/schemas/ids/{id}"), false),
            SchemaId::Guid(_) => (format!("/schemas/guids/{id}"), true),
        };
        let reply = self.get(&path).await?;
        // A registry from before GUIDs has no such path, and no such schema either.
        if reply.status == StatusCode::NOT_FOUND && (is_guid || error_code(&reply) == Some(SCHEMA_NOT_FOUND))
        {
            return self.check_is_registry().await.map(|()| None);
        }
        let Some(Registered { schema, schema_type, references }) = registered(&reply, &path)? else {
            return Ok(Some(Source::too_large()));
        };
        self.last_found = Some(path);
        let (format, references) = match schema_type.as_deref().unwrap_or("AVRO") {
            "AVRO" => (Format::Avro, references),
            "PROTOBUF" => (Format::Protobuf, references),
            // Its documents are read without it.
            "JSON" => {
                return Ok(Some(Source::Text {
                    format: Format::Json,
                    schema: "".into(),
                    references: vec![],
                }));
            }
            _ => return Ok(Some(Source::Unusable("it is neither Avro, Protobuf nor JSON Schema".into()))),
        };
        let references = self.all_of(references.unwrap_or_default(), schema.len()).await?;
        Ok(Some(references.map_or_else(Source::too_large, |references| Source::Text {
            format,
            schema,
            references,
        })))
    }

    /// Their texts, and those of all that they refer to. `None` if those are too many, or too large.
    async fn all_of(
        &mut self,
        mut due: Vec<Reference>,
        mut bytes: usize,
    ) -> Result<Option<Vec<String>>, String> {
        let (mut seen, mut texts) = (BTreeSet::new(), Vec::new());
        loop {
            due.retain(|reference| seen.insert(reference.clone()));
            if seen.len() > MAX_REFERENCES
                || seen.iter().map(|it| it.subject.len()).sum::<usize>() > MAX_SOURCE_BYTES
            {
                return Ok(None);
            } else if due.is_empty() {
                return Ok(Some(texts));
            }
            let mut further = Vec::new();
            for Reference { subject, version } in due {
                let path = format!("/subjects/{}/versions/{version}", utf8_percent_encode(&subject, ESCAPED));
                let mut reply = self.get(&path).await?;
                if reply.status == StatusCode::NOT_FOUND {
                    reply = self.get(&format!("{path}?deleted=true")).await?;
                }
                let Some(Registered { schema, references, .. }) = registered(&reply, &path)? else {
                    return Ok(None);
                };
                let references = references.unwrap_or_default();
                bytes += schema.len() + references.iter().map(|it| it.subject.len()).sum::<usize>();
                if bytes > MAX_SOURCE_BYTES || references.len() > MAX_REFERENCES {
                    return Ok(None);
                }
                texts.push(schema);
                further.extend(references);
            }
            due = further;
        }
    }

    /// A wrong URL answers 404 too, and its word must not let a view pass records.
    async fn check_is_registry(&mut self) -> Result<(), String> {
        if self.checked_at.is_some_and(|at| at.elapsed() < CHECK_EVERY) {
            return Ok(());
        }
        for path in [Some("/schemas/types".into()), self.last_found.clone(), Some("/subjects".into())] {
            let Some(path) = path else { continue };
            let Reply { status, body } = self.get(&path).await?;
            let is_json = |body: &[u8]| serde_json::from_slice::<IgnoredAny>(body).is_ok();
            if status.is_success() && body.as_deref().is_none_or(is_json) {
                self.checked_at = Some(Instant::now());
                return Ok(());
            }
        }
        Err("answers 404, and lists no subjects; check its URL".into())
    }

    async fn get(&mut self, path: &str) -> Result<Reply, String> {
        let attempt = async {
            // The registry may have closed it meanwhile.
            if let Some(connection) = &mut self.connection
                && let Ok(reply) = connection.get(path).await
            {
                return Ok(reply);
            }
            let new = Connection::open(&self.host, &self.urls[0], self.secret_dir.clone()).await?;
            self.connection.insert(new).get(path).await
        };
        let timed_out = |_| Err(format!("has not answered in {} seconds", REQUEST_TIMEOUT.as_secs()));
        timeout(REQUEST_TIMEOUT, attempt).await.unwrap_or_else(timed_out)
    }
}

/// `None` if it is too large.
fn registered(reply: &Reply, path: &str) -> Result<Option<Registered>, String> {
    let (status, path) = (reply.status, &path[..path.floor_char_boundary(300)]);
    match (status, &reply.body) {
        (StatusCode::OK, None) => Ok(None),
        (StatusCode::OK, Some(body)) => serde_json::from_slice(body)
            .map(Some)
            .map_err(|_| format!("answers {path} with no schema; check its URL")),
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Err(format!(
            "answers {path} with {status}; check the broker's credentials, and what they may read"
        )),
        _ if status.is_server_error() || error_code(reply).is_some_and(|code| code > 999) => {
            Err(format!("answers {path} with {status}"))
        }
        _ => Err(format!("answers {path} with {status}; check its URL")),
    }
}

fn error_code(reply: &Reply) -> Option<i64> {
    #[derive(Deserialize)]
    struct Refusal {
        error_code: i64,
    }
    serde_json::from_slice::<Refusal>(reply.body.as_ref()?).ok().map(|it| it.error_code)
}
