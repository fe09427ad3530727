//! The whole cluster's groups and logs, as any one broker finds them out.
//!
//! `gather` asks the brokers, which reply from `answers`, and `reading` works out the backlogs.
//! The cluster's metrics and backpressure build on that, and so do `reports` and `rewind`, which
//! answer the `tailrace` command and the operator.

pub mod answers;
mod damage;
mod gather;
mod guard;
mod reading;
mod reports;
pub mod rewind;

use std::sync::Arc;

pub use gather::{Gathered, Log, Scope, gather};
pub use reading::{Position, Reading};
pub use reports::group_reports;
use serde::Serialize;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_rpc::admin::{AdminRequest, Rewound};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::access::Access;
use crate::broker::Broker;
use crate::queues::letters;
use crate::replica::Searches;
use crate::set_aside;

/// Each may hold a survey of the whole cluster.
const MAX_QUESTIONS: usize = 8;
/// Apart from the questions, since each may wait for a transaction.
const MAX_REWINDS: usize = 64;

pub struct Consultations {
    questions: Semaphore,
    rewinds: Semaphore,
    searches: Searches,
}

impl Default for Consultations {
    fn default() -> Self {
        Consultations {
            questions: Semaphore::new(MAX_QUESTIONS),
            rewinds: Semaphore::new(MAX_REWINDS),
            searches: Searches::default(),
        }
    }
}

/// Answers an encoded [`AdminRequest`] with its encoded result.
pub async fn consult(broker: &Arc<Broker>, access: &Access, ask: &[u8], forwarded: bool) -> Vec<u8> {
    let refuse = |why: String| encode(&Err::<(), _>(why));
    let ask = match decode(ask) {
        Ok(ask) => ask,
        Err(error) => return refuse(format!("this broker does not understand the question: {error}")),
    };
    let guard = guard::Guard { broker, access };
    if let Err(why) = guard.admit(&ask) {
        return refuse(why);
    }
    let Consultations { questions, rewinds, .. } = &broker.consultations;
    let turns = if matches!(ask, AdminRequest::Rewind(_)) { rewinds } else { questions };
    let Ok(_turn) = timeout(gather::ROUND_TIMEOUT, turns.acquire()).await else {
        let why = String::from("the broker is busy with other questions; try again");
        return if matches!(ask, AdminRequest::Rewind(_)) {
            encode(&Ok::<_, String>(Rewound::NotNow(why)))
        } else {
            refuse(why)
        };
    };
    match ask {
        AdminRequest::Brokers(_) => encode(&Ok::<_, String>(reports::brokers(broker))),
        AdminRequest::Partitions(asked) => {
            encode_aside(broker, reports::partitions(broker, asked).await.map(|all| guard.partitions(all)))
                .await
        }
        AdminRequest::Groups(asked) => {
            encode_aside(broker, reports::groups(broker, asked).await.map(|all| guard.groups(all))).await
        }
        AdminRequest::Rewind(rewind) => encode(&guard.rewind(rewind, forwarded).await),
        AdminRequest::DeadLetters(asked) => {
            encode_aside(broker, letters::list(broker, asked).await.map(|all| guard.letters(all))).await
        }
        AdminRequest::Settle(asked) => encode(&letters::settle(broker, asked).await),
        AdminRequest::SetAside(asked) => {
            let listing = set_aside::list(broker, asked, forwarded).await;
            encode_aside(broker, listing.map(|all| guard.set_aside(all))).await
        }
        AdminRequest::TakeBack(asked) => {
            encode_aside(broker, set_aside::take_back(broker, asked).await).await
        }
        AdminRequest::Damage(_) => {
            encode(&Ok::<_, String>(guard.damage(damage::list(broker, forwarded).await)))
        }
        AdminRequest::DropDamage(asked) => encode(&damage::drop_damage(broker, asked, forwarded).await),
        AdminRequest::Claim(asked) => encode(&set_aside::claim(broker, asked).await),
        AdminRequest::Discard(asked) => encode(&set_aside::discard(broker, asked).await),
    }
}

/// A large answer takes too long for a thread that serves sockets.
async fn encode_aside<T: Serialize + Send + 'static>(broker: &Broker, answer: Result<T, String>) -> Vec<u8> {
    broker.node.host.blocking(move || encode(&answer)).await
}
