//! Reading a page from a metrics port.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};

use crate::transport::dial;
use crate::wait::DEADLINE;

/// The body of a page. Any status but 200 is an error.
pub fn get(address: &str, path: &str) -> Result<String> {
    let mut stream = dial(address)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    // HTTP/1.0 has no chunks: the body is all that comes before the close.
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no body")?;
    let status = head.split(' ').nth(1).unwrap_or_default();
    ensure!(status == "200", "{address}{path} answered {status}: {body}");
    Ok(body.to_owned())
}
