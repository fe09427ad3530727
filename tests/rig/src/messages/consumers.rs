//! Simple and push consumers, which acknowledge most messages, and put off, give up or leave behind the others.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use super::{ATTEMPTS, Delivery, Ending, GROUPS, TOPIC, Workload, is_refused};
use crate::rocketmq::proto::Message;
use crate::rocketmq::{Ask, Caller, Code, MessageExt};

/// The least that a receive may ask for.
const INVISIBLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(2);
/// A handle runs out, and an attempt whose answer was lost has used it up.
const STALE: &[Code] = &[Code::InvalidReceiptHandle];

struct Consumer<'a> {
    workload: &'a Workload,
    caller: Caller,
    group: usize,
    ask: &'a Ask,
}

/// With its index among the history's deliveries.
type Held = (usize, Message);

impl Workload {
    /// One consumer after another.
    pub(super) async fn consume(self: Rc<Self>, group: usize, is_push: bool) {
        let (kind, filter) = GROUPS[group].filter;
        let ask = Ask {
            messages: 8,
            invisible: (!is_push).then_some(INVISIBLE),
            wait: POLL,
            ..Ask::new(GROUPS[group].name, TOPIC).by(kind, filter)
        };
        let mut farewells = JoinSet::new();
        loop {
            let (broker, client) = (self.below(u32::MAX.into()) as usize, self.clients.get());
            self.clients.set(client + 1);
            let consumer =
                Consumer { workload: &self, caller: self.connect_as(broker, client), group, ask: &ask };
            if let Err(error) = consumer.live().await {
                self.site.failed(error);
                if is_push {
                    farewells.spawn_local(self.clone().leave(broker, client, ask.clone()));
                }
            }
            while farewells.try_join_next().is_some() {}
            self.pause(300).await;
        }
    }

    /// Otherwise a broker that has missed the end of the connection would keep its messages invisible for half a minute.
    async fn leave(self: Rc<Self>, broker: usize, client: u64, ask: Ask) {
        for _ in 0..ATTEMPTS {
            if self.call(&[], self.connect_as(broker, client).leave(&ask)).await.is_ok() {
                return;
            }
            self.pause(1000).await;
        }
    }
}

impl Consumer<'_> {
    /// Until it fails or is killed.
    async fn live(self) -> Result<()> {
        let (workload, site) = (self.workload, &self.workload.site);
        let _session = workload.call(&[], self.caller.subscribe(self.ask)).await?;
        loop {
            let (held, mut done) = (self.receive().await?, Vec::new());
            if held.is_empty() {
                continue;
            } else if !site.ends_soon() && workload.one_in(40) {
                return Ok(());
            } else if !site.ends_soon() && self.ask.invisible.is_none() && workload.one_in(40) {
                // Long enough for the broker to renew them.
                workload.pause(6000).await;
            }
            for one in held {
                done.extend(self.work(one).await?);
            }
            if !done.is_empty() {
                self.end(&done, Ending::Acknowledged).await?;
            }
            site.progressed(GROUPS[self.group].name);
            if !site.is_stopping() {
                workload.pause(workload.pace_ms).await;
            }
        }
    }

    async fn receive(&self) -> Result<Vec<Held>> {
        let asked = self.workload.now();
        let messages = self.workload.call(&[], self.caller.receive(self.ask)).await?;
        let deliveries = &mut self.workload.history.borrow_mut().deliveries;
        let note = |message: Message| {
            let system = message.system();
            deliveries.push(Delivery {
                group: self.group,
                place: (system.queue_id, system.queue_offset()),
                body: message.text(),
                attempt: system.delivery_attempt(),
                asked,
                arrived: self.workload.now(),
                invisible_until: asked + self.ask.invisible.unwrap_or_default().as_millis() as i64,
                ending: None,
                is_confirmed: false,
                took_old_handle: false,
            });
            (deliveries.len() - 1, message)
        };
        Ok(messages.into_iter().map(note).collect())
    }

    fn change(&self, index: usize, change: impl FnOnce(&mut Delivery)) {
        change(&mut self.workload.history.borrow_mut().deliveries[index]);
    }

    /// Returns the message if it is to be acknowledged.
    async fn work(&self, held: Held) -> Result<Option<Held>> {
        let (workload, is_push) = (self.workload, self.ask.invisible.is_none());
        let always_fails = held.1.system().queue_offset() % 17 == 7;
        if always_fails && is_push && GROUPS[self.group].is_fifo {
            // Such a consumer retries by itself.
            self.end(&[held], Ending::GivenUp).await.map(|()| None)
        } else if always_fails || workload.one_in(15) {
            self.postpone(&held, workload.below(900)).await.map(|_| None)
        } else if !is_push && workload.one_in(10) {
            let Some(renewed) = self.postpone(&held, 3000).await? else { return Ok(None) };
            let old = workload.call(STALE, self.caller.acknowledge(self.ask, &[held.1])).await;
            self.change(held.0, |it| it.took_old_handle = old.is_ok());
            Ok(Some((held.0, renewed)))
        } else {
            Ok(Some(held))
        }
    }

    /// `None` if the handle is stale.
    async fn postpone(&self, (index, message): &Held, by_ms: u64) -> Result<Option<Message>> {
        let (until, by) = (self.workload.now() + by_ms as i64, Duration::from_millis(by_ms));
        self.change(*index, |it| it.invisible_until = it.invisible_until.min(until));
        let outcome = self.settle(async |it| it.postpone(self.ask, message, by).await).await?;
        Ok(outcome.inspect(|_| self.change(*index, |it| it.invisible_until = until)))
    }

    async fn end(&self, all: &[Held], ending: Ending) -> Result<()> {
        let (now, messages) = (self.workload.now(), Vec::from_iter(all.iter().map(|it| it.1.clone())));
        all.iter().for_each(|(index, _)| self.change(*index, |it| it.ending = Some((ending, now))));
        let outcome = self.settle(async |it| match ending {
            Ending::Acknowledged => it.acknowledge(self.ask, &messages).await,
            Ending::GivenUp => it.give_up(self.ask, &messages[0]).await,
        });
        let is_confirmed = outcome.await?.is_some();
        all.iter().for_each(|(index, _)| self.change(*index, |it| it.is_confirmed = is_confirmed));
        Ok(())
    }

    /// A handle is good at any broker. `None` if it is stale.
    async fn settle<T>(&self, attempt: impl AsyncFn(&Caller) -> Result<T>) -> Result<Option<T>> {
        let outcome = self.workload.persist(&self.caller, STALE, attempt).await;
        if is_refused(&outcome) { Ok(None) } else { outcome.map(Some) }
    }
}
