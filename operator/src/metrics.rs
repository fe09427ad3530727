//! The operator's own series, and the port that serves them: [`Metrics`].

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::conditions::{READY, find};
use crate::context::Context;
use crate::resources::Key;

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    durations: HistogramVec,
    failures: IntCounterVec,
    ready: IntGaugeVec,
    conditions: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> Result<Metrics> {
        let durations =
            HistogramOpts::new("tailrace_operator_reconcile_seconds", "How long reconciles take.");
        let failures =
            Opts::new("tailrace_operator_reconcile_failures_total", "Reconciles that failed or timed out.");
        let ready =
            Opts::new("tailrace_operator_resource_ready", "1 if the resource's Ready condition is true.");
        let conditions =
            Opts::new("tailrace_operator_cluster_condition", "1 if the Cluster's condition is true.");
        let metrics = Metrics {
            registry: Registry::new(),
            leader: IntGauge::new("tailrace_operator_leader", "1 while this operator holds the Lease.")?,
            durations: HistogramVec::new(
                durations.buckets(vec![0.01, 0.1, 0.5, 2.0, 10.0, 60.0]),
                &["kind"],
            )?,
            failures: IntCounterVec::new(failures, &["kind"])?,
            ready: IntGaugeVec::new(ready, &["kind", "resource_namespace", "name"])?,
            conditions: IntGaugeVec::new(conditions, &["resource_namespace", "name", "condition", "reason"])?,
        };
        metrics.registry.register(Box::new(metrics.leader.clone()))?;
        metrics.registry.register(Box::new(metrics.durations.clone()))?;
        metrics.registry.register(Box::new(metrics.failures.clone()))?;
        metrics.registry.register(Box::new(metrics.ready.clone()))?;
        metrics.registry.register(Box::new(metrics.conditions.clone()))?;
        #[cfg(target_os = "linux")]
        metrics.registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(metrics)
    }

    pub fn reconciled(&self, kind: &str, took: Duration, failed: bool) {
        self.durations.with_label_values(&[kind]).observe(took.as_secs_f64());
        self.failures.with_label_values(&[kind]).inc_by(failed.into());
    }

    fn page(&self, context: &Context) -> String {
        self.ready.reset();
        self.conditions.reset();
        for cluster in context.clusters.state() {
            let conditions = cluster.0.iter().flat_map(|it| &it.status).map(|it| &*it.conditions).next();
            self.show(&*cluster, conditions);
            let Key { namespace, name } = Key::of(&*cluster);
            for Condition { type_, reason, status, .. } in conditions.unwrap_or_default() {
                self.conditions
                    .with_label_values(&[&namespace, &name, type_, reason])
                    .set((status == "True").into());
            }
        }
        for topic in context.topics.state() {
            self.show(&*topic, topic.0.iter().flat_map(|it| &it.status).map(|it| &*it.conditions).next());
        }
        for group in context.groups.state() {
            self.show(&*group, group.0.iter().flat_map(|it| &it.status).map(|it| &*it.conditions).next());
        }
        for user in context.users.state() {
            self.show(&*user, user.0.iter().flat_map(|it| &it.status).map(|it| &*it.conditions).next());
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    fn show<K: Resource<DynamicType = ()>>(&self, resource: &K, conditions: Option<&[Condition]>) {
        let is_ready = conditions.and_then(|all| find(all, READY)).is_some_and(|it| it.status == "True");
        let Key { namespace, name } = Key::of(resource);
        self.ready.with_label_values(&[&*K::kind(&()), &namespace, &name]).set(is_ready.into());
    }
}

/// Serves `/metrics` and `/healthz`. Both run on the thread that reconciles, so a stuck one fails its probe.
pub async fn serve(listener: TcpListener, context: Arc<Context>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let context = context.clone();
        let service =
            service_fn(move |request| std::future::ready(Ok::<_, Infallible>(answer(&request, &context))));
        let served = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(async { drop(tokio::time::timeout(CONNECTION_DEADLINE, served).await) });
    }
}

fn answer(request: &Request<Incoming>, context: &Context) -> Response<String> {
    let mut response = Response::default();
    (*response.status_mut(), *response.body_mut()) = match request.uri().path() {
        "/metrics" => (StatusCode::OK, context.metrics.page(context)),
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "use /metrics or /healthz\n".into()),
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
