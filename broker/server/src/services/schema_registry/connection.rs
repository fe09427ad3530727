//! One HTTP connection to a registry, with its TLS and its login: [`Connection`].

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{ACCEPT, AUTHORIZATION, HOST};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tailrace_host::{BoxFuture, Host, Open};
use tailrace_schema::MAX_SOURCE_BYTES;
use tailrace_security::tls::{self, TlsConnector};
use tailrace_settings::schema_registry::RegistryUrl;

/// Escapes make a schema longer.
const MAX_BODY_BYTES: usize = 2 * MAX_SOURCE_BYTES;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Connection {
    url: RegistryUrl,
    sender: SendRequest<Empty<Bytes>>,
    /// It runs only during a request, and never ends.
    driver: BoxFuture<'static, ()>,
}

pub struct Reply {
    pub status: StatusCode,
    /// `None` if it is too large.
    pub body: Option<Bytes>,
}

impl Connection {
    pub async fn open(
        host: &Host,
        url: &RegistryUrl,
        secret_dir: Option<PathBuf>,
    ) -> Result<Connection, String> {
        let (this, url) = (host.clone(), url.clone());
        let prepared = host.blocking(move || with_secrets(&this, url, secret_dir.as_deref())).await;
        let (url, connector) = prepared.map_err(|why| format!("cannot be asked: {why}"))?;
        let connect = async {
            let stream = host.network.connect(&format!("{}:{}", url.host, url.port)).await?;
            match &connector {
                Some(connector) => tls::connect(connector, &url.host, stream).await,
                None => Ok(stream),
            }
        };
        let stream = connect.await.map_err(|why| format!("cannot be reached: {why}"))?;
        let (sender, driver) = handshake(TokioIo::new(stream)).await.map_err(broken)?;
        Ok(Connection { url, sender, driver: Box::pin(driver.then(|_| std::future::pending())) })
    }

    pub async fn get(&mut self, path: &str) -> Result<Reply, String> {
        let mut request = Request::get(format!("{}{path}", self.url.path))
            .header(HOST, &self.url.authority)
            .header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(login) = &self.url.login {
            request = request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        let exchange = async {
            self.sender.ready().await.map_err(broken)?;
            let request = request.body(Empty::new()).map_err(broken)?;
            let (head, body) = self.sender.send_request(request).await.map_err(broken)?.into_parts();
            let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
                Ok(body) => Some(body.to_bytes()),
                Err(why) if why.is::<LengthLimitError>() => None,
                Err(why) => return Err(broken(why)),
            };
            Ok(Reply { status: head.status, body })
        };
        tokio::select! {
            biased;
            reply = exchange => reply,
            () = &mut self.driver => Err(broken("its connection has ended")),
        }
    }
}

fn broken(why: impl std::fmt::Display) -> String {
    format!("gives no answer in HTTP: {why}")
}

/// The folder's login wins over the URL's. It may wait for the disk.
fn with_secrets(
    host: &Host,
    mut url: RegistryUrl,
    dir: Option<&Path>,
) -> Result<(RegistryUrl, Option<TlsConnector>), String> {
    if let Some(dir) = dir {
        // Each of its files may be absent, so a wrong name would otherwise pass for an empty folder.
        host.disk.list(dir).map_err(|why| format!("cannot read {}: {why}", dir.display()))?;
    }
    let read = |name| dir.map_or(Ok(None), |dir| read(host, &dir.join(name)));
    match [read("username")?, read("password")?] {
        [Some(user), Some(password)] => url.login = Some([line(&user), b":", line(&password)].concat()),
        [None, None] => {}
        _ => return Err("its secret has only one of username and password".into()),
    }
    let connector = url.is_tls.then(|| match read("ca.crt")? {
        Some(authority) => tls::connector(&authority, None, &[]).map_err(|why| format!("in ca.crt, {why}")),
        None => tls::system_connector().map_err(|why| format!("{why}; put a ca.crt in its secret")),
    });
    Ok((url, connector.transpose()?))
}

/// Without what editors put around it.
fn line(file: &[u8]) -> &[u8] {
    file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii()
}

fn read(host: &Host, path: &Path) -> Result<Option<Vec<u8>>, String> {
    let content = host.disk.open(path, Open::Read).and_then(|file| {
        let mut content = vec![0; file.size()?.min(MAX_FILE_BYTES) as usize];
        file.read_exact_at(&mut content, 0).map(|()| content)
    });
    match content {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        content => content.map(Some).map_err(|why| format!("cannot read {}: {why}", path.display())),
    }
}
