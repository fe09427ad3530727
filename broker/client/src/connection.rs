//! A blocking Kafka client for the commands that talk to a cluster: [`Client`].

mod credentials;
pub mod leaders;
pub mod reading;

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::Args;
use credentials::{Credentials, Password};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, FindCoordinatorRequest, MetadataRequest, MetadataResponse, RequestHeader,
    ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tailrace_metadata::Endpoint;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_rpc::admin::AdminCall;
use tailrace_security::{PLAIN, scram, tls};
use tailrace_wire::ADMIN_KEY;

use super::address::reachable;

/// What a request that has a timeout of its own should give the broker.
pub const REQUEST_TIMEOUT_MS: i32 = 30_000;
pub const WHERE_BROKERS_ARE: &str = "run this where the brokers' own addresses lead, as with kubectl exec";
const REPLY_TIMEOUT: Duration = Duration::from_millis(REQUEST_TIMEOUT_MS as u64 + 5000);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// More than a broker sends, and less than the first letters of any text protocol claim.
const MAX_REPLY_BYTES: u32 = 256 << 20;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Any of the cluster's brokers; the first that answers is used
    #[arg(short, long, global = true, default_value = "127.0.0.1:9092", value_name = "HOST:PORT,...")]
    #[arg(visible_alias = "bootstrap-server", value_delimiter = ',', value_parser = reachable)]
    #[arg(env = "TAILRACE_BOOTSTRAP")]
    bootstrap: Vec<Endpoint>,
    /// A Kafka client.properties, for a cluster with TLS or logins
    #[arg(long, global = true, value_name = "FILE", env = "TAILRACE_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("topic {0} does not exist")]
pub struct NoSuchTopic(String);

trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

/// One connection, to one broker.
pub struct Client {
    address: Endpoint,
    stream: Box<dyn Duplex>,
    served: Vec<ApiVersion>,
    correlation_id: i32,
}

impl Flags {
    pub fn connect(&self) -> Result<Client> {
        let (mut reasons, credentials) = (Vec::new(), self.credentials()?);
        for address in &self.bootstrap {
            match Client::open(address, &credentials) {
                Ok(client) => return Ok(client),
                Err(error) if error.is::<ResponseError>() => return Err(error),
                Err(error) => reasons.push(format!("{address}: {error:#}")),
            }
        }
        bail!(
            "cannot reach a broker ({}); name one with -b HOST:PORT, or see its /readyz if it runs",
            reasons.join("; ")
        )
    }

    pub fn open(&self, address: &Endpoint) -> Result<Client> {
        Client::open(address, &self.credentials()?)
    }

    fn credentials(&self) -> Result<Credentials> {
        self.command_config.as_deref().map_or_else(|| Ok(Credentials::default()), Credentials::read)
    }

    pub fn coordinator_of(&self, group: &str) -> Result<Client> {
        let request = FindCoordinatorRequest::default().with_key(StrBytes::from_string(group.into()));
        let found = self.connect()?.call(1..=3, &request)?;
        check_explained(found.error_code, found.error_message)
            .context("the group has no coordinator; try again")?;
        let address = Endpoint { host: found.host.to_string(), port: found.port as u16 };
        self.open(&address).with_context(|| {
            format!("cannot reach the group's coordinator at {address}; {WHERE_BROKERS_ARE}")
        })
    }
}

impl Client {
    fn open(address: &Endpoint, credentials: &Credentials) -> Result<Client> {
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for resolved in (&*address.host, address.port).to_socket_addrs()? {
            socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&resolved, CONNECT_TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        let stream: Box<dyn Duplex> = match &credentials.tls {
            Some(connector) => Box::new(
                tls::connect_blocking(connector, &address.host, socket.try_clone()?).context("TLS failed")?,
            ),
            None => Box::new(socket.try_clone()?),
        };
        let mut client = Client { address: address.clone(), stream, served: Vec::new(), correlation_id: 0 };
        let versions = client.exchange(0, &ApiVersionsRequest::default())?;
        check(versions.error_code)?;
        client.served = versions.api_keys;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        if let Some(password) = &credentials.password {
            client
                .log_in(password)
                .with_context(|| format!("cannot log in at {address} as {:?}", password.user))?;
        }
        Ok(client)
    }

    fn log_in(&mut self, Password { scram, user, secret }: &Password) -> Result<()> {
        let mechanism = scram.map_or(PLAIN, |mechanism| mechanism.name());
        let shaken = self.call(1..=1, &SaslHandshakeRequest::default().with_mechanism(mechanism.into()))?;
        check(shaken.error_code).with_context(|| format!("the port offers {:?}", shaken.mechanisms))?;
        let mut send = |token: Vec<u8>| {
            let reply =
                self.call(0..=2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()))?;
            check_explained(reply.error_code, reply.error_message).map(|()| reply.auth_bytes)
        };
        let Some(mechanism) = *scram else { return send(format!("\0{user}\0{secret}").into()).map(drop) };
        let nonce = format!("{:032x}", scram::random());
        let (mut exchange, hello) = scram::Client::new(mechanism, user, secret.as_bytes(), &nonce);
        let answer = exchange.answer(&send(hello)?)?;
        Ok(exchange.verify(&send(answer)?)?)
    }

    /// Sends the request at the highest of these versions that the broker serves.
    pub fn call<R: Request>(&mut self, versions: RangeInclusive<i16>, request: &R) -> Result<R::Response> {
        let name = ApiKey::try_from(R::KEY).map_or_else(|_| R::KEY.to_string(), |key| format!("{key:?}"));
        let served = self.served.iter().find(|api| api.api_key == R::KEY);
        let is_served =
            |version: &i16| served.is_some_and(|api| (api.min_version..=api.max_version).contains(version));
        let Some(version) = versions.rev().find(is_served) else {
            bail!("{} does not serve {name} in a version that this command can use", self.address)
        };
        self.exchange(version, request).with_context(|| format!("{} did not answer {name}", self.address))
    }

    /// The brokers and one topic, which is created only if `create` is set and the cluster does that.
    pub fn metadata(&mut self, name: &str, create: bool) -> Result<MetadataResponse> {
        let asked = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default().with_topics(Some(vec![asked]));
        let reply = self.call(4..=12, &request.with_allow_auto_topic_creation(create))?;
        let topic = reply.topics.first().context("the broker's answer leaves the topic out")?;
        ensure!(topic.error_code != ResponseError::UnknownTopicOrPartition.code(), NoSuchTopic(name.into()));
        let is_uncreated = create && topic.error_code == ResponseError::LeaderNotAvailable.code();
        check(topic.error_code).with_context(|| match is_uncreated {
            true => format!("the cluster did not create topic {name}; `tailrace topics create` says why"),
            false => format!("cannot look up topic {name}"),
        })?;
        Ok(reply)
    }

    /// Asks what Kafka's protocol has no call for.
    pub fn admin<Q: AdminCall>(&mut self, question: Q) -> Result<Q::Answer> {
        self.consult_or_why_not(question)?.map_err(|why| anyhow!(why))
    }

    /// Keeps the broker's refusal apart from a failure to reach it.
    pub fn consult_or_why_not<Q: AdminCall>(&mut self, question: Q) -> Result<Result<Q::Answer, String>> {
        let mut frame = self.begin(ADMIN_KEY, 0, 1)?;
        frame.extend(encode(&question.into_request()));
        let reply = self.round_trip(frame, 0).with_context(|| {
            format!(
                "{} did not answer; this command needs a Tailrace broker of release 0.3 or later",
                self.address
            )
        })?;
        Ok(decode(&reply)?)
    }

    fn exchange<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let mut frame = self.begin(R::KEY, version, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let reply = self.round_trip(frame, R::Response::header_version(version))?;
        tailrace_wire::decode(reply, version).context("cannot decode the reply")
    }

    fn begin(&mut self, key: i16, version: i16, header_version: i16) -> Result<Vec<u8>> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(key)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(StrBytes::from_static_str("tailrace")))
            .encode(&mut frame, header_version)?;
        Ok(frame)
    }

    fn round_trip(&mut self, mut frame: Vec<u8>, reply_header_version: i16) -> Result<Bytes> {
        let length = u32::try_from(frame.len() - 4)?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.write_all(&frame)?;
        self.stream.flush()?;
        let mut reply = self.read_frame().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => anyhow!("no reply came in time"),
            io::ErrorKind::UnexpectedEof => {
                anyhow!("the connection was closed; if the port needs TLS or a login, give --command-config")
            }
            _ => error.into(),
        })?;
        let header = ResponseHeader::decode(&mut reply, reply_header_version)?;
        ensure!(header.correlation_id == self.correlation_id, "the reply is to another request");
        Ok(reply)
    }

    fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length);
        if length > MAX_REPLY_BYTES {
            return Err(io::Error::other(
                "what answers there does not speak Kafka's protocol, or needs TLS from --command-config",
            ));
        }
        let mut frame = Vec::new();
        let whole = (&mut self.stream).take(length.into()).read_to_end(&mut frame)? == length as usize;
        if whole { Ok(frame.into()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.into()))
}

/// Turns an error code into an error.
pub fn check(code: i16) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(error.into()))
}

/// Like [`check`], with the broker's own words if it sent any.
pub fn check_explained(code: i16, message: Option<StrBytes>) -> Result<()> {
    check(code).map_err(|error| match message.filter(|message| !message.is_empty()) {
        Some(message) => error.context(message.to_string()),
        None => error,
    })
}
