//! Running the `tailrace` command: [`tailrace`].

use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tailrace_rig::Client;

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Arguments are split at spaces.
pub fn tailrace(arguments: &str) -> Result<Ran> {
    tailrace_reading(arguments, b"")
}

pub fn tailrace_reading(arguments: &str, input: &[u8]) -> Result<Ran> {
    let ran = tailrace_quietly(arguments, input)?;
    print!("$ tailrace {arguments}\n{:.4000}{}", ran.stdout, ran.stderr);
    Ok(ran)
}

pub fn tailrace_quietly(arguments: &str, input: &[u8]) -> Result<Ran> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input).and_then(|()| file.rewind())?;
    let output = Command::new(crate::program()?).args(arguments.split(' ')).stdin(file).output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Ran { status: output.status.code().context("a signal ended it")?, stdout, stderr })
}

/// The rows or records that a successful command prints as JSON.
pub fn rows(client: &Client, arguments: &str) -> Result<Vec<Value>> {
    let ran = tailrace(&format!("{arguments} -b {} -o json", client.bootstrap()))?;
    ensure!(ran.status == 0, "{}", ran.stderr);
    let documents =
        serde_json::Deserializer::from_str(&ran.stdout).into_iter().collect::<Result<Vec<Value>, _>>()?;
    Ok(documents.into_iter().flat_map(|it| it.as_array().cloned().unwrap_or_else(|| vec![it])).collect())
}

/// What a command says beside its output.
pub fn warnings(client: &Client, arguments: &str) -> Result<String> {
    Ok(tailrace(&format!("{arguments} -b {}", client.bootstrap()))?.stderr)
}

/// These fields of each row.
pub fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>()).collect()
}

/// Checks that a command ends with this status, and names the cause.
pub fn fails(client: &Client, arguments: &str, status: i32, cause: &str) -> Result<()> {
    let ran = tailrace(&format!("{arguments} -b {}", client.bootstrap()))?;
    ensure!(
        ran.status == status && ran.stderr.contains(cause),
        "`{arguments}` ended with {}: {}",
        ran.status,
        ran.stderr
    );
    Ok(())
}

/// An array's elements, or none if it is absent.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
