//! A client of the HTTP API that sends exactly what a test gives it: [`Api`].

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;
use tailrace_host::Network;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::transport::dial;
use crate::wait::DEADLINE;

#[derive(Clone)]
pub struct Api {
    address: String,
    tls: Option<Arc<ClientConfig>>,
    headers: Vec<(String, String)>,
}

pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub trait Socket: Read + Write + Send {}
impl<T: Read + Write + Send> Socket for T {}

impl Api {
    pub fn at(address: &str) -> Api {
        let api = Api { address: address.into(), tls: None, headers: Vec::new() };
        api.with("Host", address).with("Content-Type", "application/json")
    }

    /// In place of any such header that it had.
    pub fn with(&self, name: &str, value: &str) -> Api {
        let mut api = self.clone();
        api.headers.retain(|(own, _)| own != name);
        api.headers.push((name.into(), value.into()));
        api
    }

    pub fn over(self, tls: Option<Arc<ClientConfig>>) -> Api {
        Api { tls, ..self }
    }

    pub fn logged_in(&self, user: &str, password: &str) -> Api {
        self.with("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn connect(&self) -> Result<BufReader<Box<dyn Socket>>> {
        let stream = dial(&self.address)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        let host = self.address.rsplit_once(':').context("no port")?.0.to_owned();
        Ok(BufReader::new(match &self.tls {
            Some(tls) => {
                Box::new(StreamOwned::new(ClientConnection::new(tls.clone(), host.try_into()?)?, stream))
            }
            None => Box::new(stream),
        }))
    }

    /// `line` is a method and a path. One that does not begin with a slash is under `/api/v1/`.
    pub fn request(&self, line: &str, body: &[u8]) -> Vec<u8> {
        let (method, path) = line.split_once(' ').expect("it has both");
        let (base, path) = (
            if path.starts_with('/') { "" } else { "/api/v1/" },
            path.replace(' ', "%20").replace('>', "%3E"),
        );
        let headers =
            String::from_iter(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        [
            format!("{method} {base}{path} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len())
                .as_bytes(),
            body,
        ]
        .concat()
    }

    pub fn send_on(&self, socket: &mut BufReader<Box<dyn Socket>>, line: &str, body: &[u8]) -> Result<Reply> {
        socket.get_mut().write_all(&self.request(line, body))?;
        Reply::read(socket).with_context(|| line.to_owned())
    }

    pub fn send(&self, line: &str, body: &[u8]) -> Result<Reply> {
        self.send_on(&mut self.connect()?, line, body)
    }

    /// Any status but 2xx is an error. A null is sent as no body, and no body comes as a null.
    pub fn call(&self, line: &str, body: Value) -> Result<Value> {
        self.send(line, &encoded(&body))?.json().with_context(|| line.to_owned())
    }

    /// The same over a simulated network.
    pub async fn call_over(&self, network: &dyn Network, line: &str, body: Value) -> Result<Value> {
        let (mut stream, mut reply) = (network.connect(&self.address).await?, Vec::new());
        stream.write_all(&self.with("Connection", "close").request(line, &encoded(&body))).await?;
        stream.read_to_end(&mut reply).await?;
        Reply::read(&mut &reply[..])?.json().with_context(|| line.to_owned())
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// The items of all pages.
    pub fn all(&self, path: &str) -> Result<Vec<Value>> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}{cursor}"))?;
            items.extend(page["items"].as_array().context("it is no list")?.iter().cloned());
            let Some(next) = page["next"].as_str() else { return Ok(items) };
            cursor = format!("{}cursor={next}", if path.contains('?') { '&' } else { '?' });
        }
    }

    /// The request must fail with this status, as a problem whose detail has these words.
    pub fn refuses(&self, line: &str, body: Value, status: u16, cause: &str) -> Result<()> {
        self.send(line, &encoded(&body))?.is_problem(status, cause).with_context(|| format!("{line} {body}"))
    }
}

fn encoded(body: &Value) -> Vec<u8> {
    if body.is_null() { Vec::new() } else { body.to_string().into() }
}

impl Reply {
    pub fn read(from: &mut impl BufRead) -> Result<Reply> {
        let status = line(from)?.split(' ').nth(1).context("it has no status")?.parse()?;
        let mut reply = Reply { status, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = line(from)?.split_once(": ") {
            reply.headers.push((name.into(), value.into()));
        }
        reply.body.resize(reply.header("content-length").parse().unwrap_or(0), 0);
        from.read_exact(&mut reply.body)?;
        while reply.header("transfer-encoding") == "chunked" {
            let bytes = u64::from_str_radix(&line(from)?, 16)?;
            from.take(bytes).read_to_end(&mut reply.body)?;
            if line(from).map(|_| bytes == 0)? {
                break;
            }
        }
        Ok(reply)
    }

    /// All of that name, joined.
    pub fn header(&self, name: &str) -> String {
        Vec::from_iter(self.headers.iter().filter(|(own, _)| own == name).map(|(_, value)| &**value))
            .join(", ")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Result<Value> {
        ensure!(self.status / 100 == 2, "it answered {}: {}", self.status, self.text());
        Ok(if self.body.is_empty() { Value::Null } else { serde_json::from_slice(&self.body)? })
    }

    pub fn is_problem(&self, status: u16, cause: &str) -> Result<()> {
        let problem: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let is_right = (self.status, &*self.header("content-type")) == (status, "application/problem+json")
            && problem["status"] == status
            && problem["detail"].as_str().is_some_and(|detail| detail.contains(cause));
        ensure!(is_right, "expected {status} with {cause:?}, and got {}: {}", self.status, self.text());
        Ok(())
    }
}

fn line(from: &mut impl BufRead) -> Result<String> {
    let mut line = String::new();
    ensure!(from.read_line(&mut line)? > 0, "the reply broke off");
    Ok(line.trim_end().into())
}
