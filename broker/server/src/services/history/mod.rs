//! The last hour of the groups' lag and of the brokers' traffic, for charts: [`History`].
//!
//! Each broker with an HTTP port samples the whole cluster into its own memory, so the charts outlast any one of
//! them. One that has just started asks the others for the time before.

mod series;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerEpoch, BrokerId, TopicId};
use tokio::time::{Instant, sleep};

use super::lag::{LagScope, LagService};
use super::relay::{Relayed, relay};
use super::vitals::{Vitals, VitalsService};
use crate::cluster::Broker;
use series::LagSeries;

pub use series::LagPoint;

const INTERVAL: Duration = Duration::from_secs(10);
const KEPT_MS: i64 = 3_600_000;
const MAX_SAMPLES: usize = 1 + KEPT_MS as usize / INTERVAL.as_millis() as usize;
/// The part of the broker's memory that the groups' series may take.
const MEMORY_SHARE: u64 = 64;
/// A chart is better short than late.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct History {
    broker: Arc<Broker>,
    lag: Arc<LagService>,
    vitals: Arc<VitalsService>,
    groups: Mutex<LagSeries>,
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    points: VecDeque<TrafficPoint>,
    /// The brokers' counters at the last two samples, the later one first.
    counted: [BTreeMap<BrokerId, Counted>; 2],
}

#[derive(Clone, Copy)]
struct Counted {
    at: Instant,
    epoch: BrokerEpoch,
    totals: [u64; 4],
}

/// Of clients' records. Copies between replicas do not count.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rates {
    pub written_per_second: f64,
    pub written_bytes_per_second: f64,
    pub read_per_second: f64,
    pub read_bytes_per_second: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct TrafficPoint {
    pub time_ms: i64,
    #[serde(flatten)]
    pub rates: Rates,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskLag {
    pub group: String,
    pub topics: Vec<TopicId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskTraffic {}

impl Relayed for AskLag {
    const NAME: &str = "lag-history";
    type Answer = Vec<LagPoint>;
}

impl Relayed for AskTraffic {
    const NAME: &str = "traffic-history";
    type Answer = Vec<TrafficPoint>;
}

impl History {
    pub fn new(broker: Arc<Broker>, lag: Arc<LagService>, vitals: Arc<VitalsService>) -> History {
        let groups = Mutex::new(LagSeries::new((broker.env.memory_bytes / MEMORY_SHARE) as usize));
        History { broker, lag, vitals, groups, traffic: Mutex::default() }
    }

    pub async fn sample(self: Arc<Self>) {
        loop {
            let (snapshot, vitals) =
                tokio::join!(biased; self.lag.snapshot(LagScope::groups(None)), self.vitals.of_all());
            let (this, now_ms) = (self.clone(), self.broker.env.now().0);
            self.traffic
                .lock()
                .add(vitals.iter().filter_map(|(id, it)| Some((*id, it.as_ref().ok()?))), now_ms);
            self.broker.env.host.blocking(move || this.groups.lock().add(&snapshot, now_ms)).await;
            sleep(INTERVAL).await;
        }
    }

    /// Over the last ten to twenty seconds. `None` until a sample has seen this run of the broker.
    pub fn rates_of(&self, id: BrokerId, vitals: &Vitals) -> Option<Rates> {
        self.traffic.lock().counted.iter().rev().find_map(|all| Counted::of(vitals).since(all.get(&id)?))
    }

    pub async fn lag(self: &Arc<Self>, asked: AskLag) -> Vec<LagPoint> {
        let own = self.lag_here(asked.clone()).await;
        let began_ms = self.groups.lock().began_ms();
        self.with_earlier(own, began_ms, asked, |point| point.time_ms).await
    }

    pub async fn lag_here(self: &Arc<Self>, AskLag { group, topics }: AskLag) -> Vec<LagPoint> {
        let this = self.clone();
        self.broker.env.host.blocking(move || this.groups.lock().points(&group, &topics)).await
    }

    pub async fn traffic(&self) -> Vec<TrafficPoint> {
        let own = self.traffic_here();
        let began_ms = own.first().map(|point| point.time_ms);
        self.with_earlier(own, began_ms, AskTraffic {}, |point| point.time_ms).await
    }

    pub fn traffic_here(&self) -> Vec<TrafficPoint> {
        self.traffic.lock().points.iter().copied().collect()
    }

    /// Puts before this broker's points those of the broker that reaches furthest back.
    async fn with_earlier<P, C: Relayed<Answer = Vec<P>> + Clone>(
        &self,
        own: Vec<P>,
        began_ms: Option<i64>,
        call: C,
        time_of: fn(&P) -> i64,
    ) -> Vec<P> {
        if began_ms.is_some_and(|began| self.broker.env.now().0 - began > KEPT_MS * 19 / 20) {
            return own;
        }
        let live = Vec::from_iter(self.broker.env.image().live_brokers().map(|it| it.id));
        let ask = |id| relay(&self.broker, id, call.clone(), PATIENCE, |_| async { Ok(Vec::new()) });
        let answers = join_all(live.into_iter().map(ask)).await.into_iter().flatten();
        let longest =
            answers.min_by_key(|points| points.first().map_or(i64::MAX, time_of)).unwrap_or_default();
        let first_ms = own.first().map_or(i64::MAX, time_of);
        longest.into_iter().take_while(|point| time_of(point) < first_ms).chain(own).collect()
    }
}

impl Traffic {
    fn add<'a>(&mut self, vitals: impl Iterator<Item = (BrokerId, &'a Vitals)>, now_ms: i64) {
        self.counted.swap(0, 1);
        self.counted[0] = vitals.map(|(id, vitals)| (id, Counted::of(vitals))).collect();
        let [now, before] = &self.counted;
        let rates = now.iter().filter_map(|(id, now)| now.since(before.get(id)?)).reduce(Rates::plus);
        self.points.extend(rates.map(|rates| TrafficPoint { time_ms: now_ms, rates }));
        self.points.retain(|point| (now_ms - KEPT_MS..=now_ms).contains(&point.time_ms));
    }
}

impl Counted {
    fn of(vitals: &Vitals) -> Counted {
        Counted { at: Instant::now(), epoch: vitals.epoch, totals: vitals.traffic }
    }

    fn since(self, earlier: &Counted) -> Option<Rates> {
        let seconds = self.at.saturating_duration_since(earlier.at).as_secs_f64();
        let rate = |which: usize| self.totals[which].saturating_sub(earlier.totals[which]) as f64 / seconds;
        (self.epoch == earlier.epoch && seconds >= 1.0).then(|| Rates {
            written_per_second: rate(0),
            written_bytes_per_second: rate(1),
            read_per_second: rate(2),
            read_bytes_per_second: rate(3),
        })
    }
}

impl Rates {
    pub fn plus(self, other: Rates) -> Rates {
        Rates {
            written_per_second: self.written_per_second + other.written_per_second,
            written_bytes_per_second: self.written_bytes_per_second + other.written_bytes_per_second,
            read_per_second: self.read_per_second + other.read_per_second,
            read_bytes_per_second: self.read_bytes_per_second + other.read_bytes_per_second,
        }
    }
}
