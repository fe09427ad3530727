//! A real S3 server on loopback, SeaweedFS, behind a relay that can fail in a store's ways: [`S3`].

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Ports, Process, http, tail, wait};

pub const BUCKET: &str = "backups";
pub const ACCESS_KEY: &str = "test";
pub const SECRET_KEY: &str = "testtest";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Healthy,
    /// Each request waits for this long.
    Slow(Duration),
    /// Connections are closed.
    Down,
    Throttling,
    RefusingKeys,
}

pub struct S3 {
    _server: Process,
    relay: String,
    mode: Arc<Mutex<Mode>>,
    ports: [Ports; 2],
    _data: TempDir,
}

/// `WEED` names another than the one that `.ci/common` installs.
pub fn program() -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/seaweedfs/bin/weed");
    std::env::var_os("WEED").map_or(installed, PathBuf::from)
}

impl S3 {
    pub fn start(logs: &Path) -> Result<S3> {
        let install = "micromamba create -p target/seaweedfs -c conda-forge seaweedfs";
        ensure!(program().exists(), "this needs SeaweedFS; run `{install}`, or set WEED");
        let (data, ports, log) =
            (TempDir::with_prefix("s3-")?, [Ports::reserve()?, Ports::reserve()?], logs.join("s3.log"));
        let credentials = serde_json::json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let identity = serde_json::json!({"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
        let reader = serde_json::json!({"name": "anonymous", "actions": ["Read", "List"]});
        fs::write(
            data.path().join("s3.json"),
            serde_json::json!({"identities": [identity, reader]}).to_string(),
        )?;
        let mut command = Command::new(program());
        command.current_dir(&data).args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-volume.max=0",
        ]);
        command.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.minFreeSpace=0"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        let addresses = ports.iter().flat_map(|it| [&it.kafka, &it.peer, &it.http, &it.api]);
        let flags = ["s3", "filer", "master", "volume"]
            .into_iter()
            .flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        for (flag, address) in flags.zip(addresses) {
            command.arg(format!("-{flag}={}", address.rsplit(':').next().unwrap_or_default()));
        }
        fs::create_dir_all(logs)?;
        fs::write(&log, "")?;
        let server = Process::spawn(&mut command, &log)?;
        let filer = &ports[0].http;
        wait::until("SeaweedFS", || {
            TcpStream::connect(&ports[0].kafka)?;
            // Its first write waits for the volumes.
            put_file(filer, &format!("/buckets/{BUCKET}/ready"))
        })
        .with_context(|| tail(&log))?;
        let (listener, mode) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(Mutex::default()));
        let (relay, target, weak) =
            (listener.local_addr()?.to_string(), ports[0].kafka.clone(), Arc::downgrade(&mode));
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| weak.strong_count() > 0) {
                let (target, mode) = (target.clone(), weak.clone());
                thread::spawn(move || pass_on(client, &target, &mode));
            }
        });
        Ok(S3 { _server: server, relay, mode, ports, _data: data })
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.relay)
    }

    /// Of the server itself.
    pub fn address(&self) -> &str {
        &self.ports[0].kafka
    }

    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{BUCKET}/{prefix}")
    }

    /// Of the first thousand objects.
    pub fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let listing = http::get(self.address(), &format!("/{BUCKET}?list-type=2&prefix={prefix}"))?;
        Ok(listing.split("<Key>").filter_map(|rest| Some(rest.split_once("</Key>")?.0.into())).collect())
    }

    /// Through the relay. Returns the answer's size.
    pub fn download(&self, key: &str, buffer: &mut Vec<u8>) -> Result<usize> {
        let mut stream = TcpStream::connect(&self.relay)?;
        stream
            .write_all(format!("GET /{BUCKET}/{key} HTTP/1.0\r\nHost: {}\r\n\r\n", self.relay).as_bytes())?;
        buffer.clear();
        stream.read_to_end(buffer)?;
        ensure!(buffer.get(9..12) == Some(b"200"), "cannot get {key}");
        Ok(buffer.len())
    }

    pub fn set(&self, mode: Mode) {
        *self.mode.lock().expect("nothing panics under it") = mode;
    }
}

fn put_file(filer: &str, path: &str) -> Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect(filer)?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    write!(stream, "PUT {path} HTTP/1.0\r\nHost: {filer}\r\nContent-Length: 1\r\n\r\n1")?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.split(' ').nth(1) == Some("201"), "{answer}");
    Ok(())
}

/// A request begins with the first bytes after an answer.
fn pass_on(mut client: TcpStream, target: &str, mode: &Weak<Mutex<Mode>>) -> std::io::Result<()> {
    let (mut server, was_answered) = (TcpStream::connect(target)?, Arc::new(AtomicBool::new(true)));
    [&client, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let (mut answers, mut back, answered) = (server.try_clone()?, client.try_clone()?, was_answered.clone());
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = answers.read(&mut buffer) {
            answered.store(true, SeqCst);
            if back.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        back.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 256 << 10];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let mode = mode.upgrade().map_or(Mode::Down, |mode| *mode.lock().expect("nothing panics under it"));
        let (status, code, message) =
            match if was_answered.swap(false, SeqCst) { mode } else { Mode::Healthy } {
                Mode::Down => break,
                Mode::Throttling => ("503 Slow Down", "SlowDown", "Please reduce your request rate."),
                Mode::RefusingKeys => {
                    ("403 Forbidden", "InvalidAccessKeyId", "The access key does not exist.")
                }
                mode => {
                    if let Mode::Slow(delay) = mode {
                        thread::sleep(delay);
                    }
                    server.write_all(&buffer[..count])?;
                    continue;
                }
            };
        let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        write!(
            client,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
        // Unread bytes would reset the connection before the answer is read.
        std::io::copy(&mut client, &mut std::io::sink())?;
    }
    server.shutdown(Shutdown::Both)
}
