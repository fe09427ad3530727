//! The listener and its four paths. Each connection serves one request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tailrace_host::{Listener, Stream};
use tailrace_rpc::admin::Timers;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::page::MAX_SERIES;
use super::{cluster, own};
use crate::frontends::context::FrontendContext;
use crate::frontends::limits::{Accepted, Activity, Service, Slot, accept};
use crate::ops::group_reports;
use crate::services::lag::{LagScope, ROUND_TIMEOUT};

const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Scrapes of each kind at a time: enough for a pair of Prometheus servers. The cluster's take
/// memory, and the broker's own would pile up behind a stalled disk.
const SCRAPES: usize = 2;
const TURN_TIMEOUT: Duration = Duration::from_secs(5);

type Answer = Response<Full<Bytes>>;

struct Site {
    context: Arc<FrontendContext>,
    own_turns: Arc<Semaphore>,
    cluster_turns: Arc<Semaphore>,
}

/// A scrape keeps its turn until its text has been sent.
struct Scrape {
    text: String,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Scrape {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

pub async fn serve(context: Arc<FrontendContext>, listener: Box<dyn Listener>) {
    #[cfg(target_os = "linux")]
    context
        .node
        .env
        .registry
        .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
        .expect("the names are unique");
    let turns = || Arc::new(Semaphore::new(SCRAPES));
    let site = Arc::new(Site { context, own_turns: turns(), cluster_turns: turns() });
    loop {
        let Accepted { stream, slot, eviction, .. } =
            accept(&site.context.limits, &*listener, Service::Metrics).await;
        site.context.node.env.spawn(eviction.or(connection(site.clone(), stream, slot)));
    }
}

async fn connection(site: Arc<Site>, stream: Box<dyn Stream>, slot: Slot) {
    let slot = Mutex::new(slot);
    let service = service_fn(|request: Request<Incoming>| {
        // Never busy, so that not even slow scrapes can lock a liveness probe out.
        slot.lock().set(Activity::Idle);
        let site = site.clone();
        async move { Ok::<_, Infallible>(site.answer(request.method(), request.uri().path()).await) }
    });
    // Hyper's own deadline and its Date header would read the machine's clock.
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).auto_date_header(false).max_buf_size(MAX_HEADER_BYTES);
    let overdue = async {
        sleep(HEADER_TIMEOUT).await;
        if slot.lock().activity() != Activity::New {
            sleep(CONNECTION_TIMEOUT - HEADER_TIMEOUT).await;
        }
    };
    tokio::select! {
        biased;
        _ = server.serve_connection(TokioIo::new(stream), service) => {}
        () = overdue => {}
    }
}

impl Site {
    async fn answer(&self, method: &Method, path: &str) -> Answer {
        if method != Method::GET && method != Method::HEAD {
            let mut answer = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
            answer.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return answer;
        }
        let answer = match path {
            "/healthz" => Ok(plain(StatusCode::OK, "ok")),
            "/readyz" => Ok(match self.context.node.readiness() {
                Ok(()) => plain(StatusCode::OK, "ready"),
                Err(why) => plain(StatusCode::SERVICE_UNAVAILABLE, &why),
            }),
            "/metrics" => self.own().await.map(metrics),
            "/metrics/cluster" => self.cluster().await.map(metrics),
            _ => Ok(plain(StatusCode::NOT_FOUND, "try /metrics, /metrics/cluster, /healthz or /readyz")),
        };
        answer.unwrap_or_else(|why| plain(StatusCode::SERVICE_UNAVAILABLE, why))
    }

    async fn own(&self) -> Result<Scrape, &'static str> {
        let (turn, context) = (take_turn(&self.own_turns).await?, self.context.clone());
        Ok(self
            .context
            .node
            .env
            .host
            .blocking(move || Scrape { text: own::render(&context), _turn: turn })
            .await)
    }

    async fn cluster(&self) -> Result<Scrape, &'static str> {
        let services = self.context.running().ok_or_else(|| self.context.node.why_unregistered())?.services;
        let turn = take_turn(&self.cluster_turns).await?;
        let (snapshot, schedules, backup) = tokio::join!(
            biased;
            services.lag.snapshot(LagScope::default()),
            services.timers.report(Timers::default(), 2 * ROUND_TIMEOUT),
            services.backup.status(),
        );
        let metadata = services.broker.metadata();
        let render = move || {
            let topic_lags: Vec<_> = snapshot.topic_lags().collect();
            cluster::render(
                &snapshot,
                &topic_lags,
                group_reports(&snapshot, &topic_lags, &metadata),
                &schedules,
                &backup,
                MAX_SERIES,
            )
        };
        // A large page takes too long for a thread that serves sockets.
        Ok(self.context.node.env.host.blocking(move || Scrape { text: render(), _turn: turn }).await)
    }
}

async fn take_turn(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, &'static str> {
    let turn = timeout(TURN_TIMEOUT, turns.clone().acquire_owned()).await;
    turn.ok().and_then(Result::ok).ok_or("earlier scrapes have not finished; try again")
}

fn metrics(scrape: Scrape) -> Answer {
    with_body(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", Bytes::from_owner(scrape))
}

fn plain(status: StatusCode, line: &str) -> Answer {
    with_body(status, "text/plain; charset=utf-8", format!("{line}\n").into())
}

fn with_body(status: StatusCode, content_type: &'static str, body: Bytes) -> Answer {
    let mut answer = Response::new(Full::new(body));
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}
