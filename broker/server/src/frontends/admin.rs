//! Tailrace's own requests, which the commands send to the Kafka port and the operator to the peer port.

use serde::Serialize;
use tailrace_host::Host;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_rpc::admin::{AdminRequest, SetReplicas};

use crate::ops::{Client, Connection, Ops, Report};
use crate::services::auth::Principal;

/// Answers an encoded [`AdminRequest`] with its encoded result. One that another broker has `forwarded` goes
/// no further.
pub async fn answer(
    host: &Host,
    ops: &Ops,
    principal: &Principal,
    request: &[u8],
    forwarded: bool,
) -> Vec<u8> {
    let request = match decode(request) {
        Ok(request) => request,
        Err(error) => {
            return encode(&Err::<(), _>(format!("this broker does not understand the question: {error}")));
        }
    };
    match request {
        AdminRequest::Brokers(_) => encode(&ops.report_brokers(principal).await),
        AdminRequest::Partitions(asked) => {
            encode_large(host, ops.report_partitions(principal, asked).await).await
        }
        AdminRequest::Groups(asked) => encode_large(host, ops.report_groups(principal, asked).await).await,
        AdminRequest::Rewind(asked) => {
            encode(&ops.rewind(principal, asked, forwarded).await.map_err(String::from))
        }
        AdminRequest::Settle(asked) => encode(&ops.settle_dead_letters(principal, asked).await),
        AdminRequest::Letters(asked) => {
            let client = Client { principal, id: b"tailrace", connection: &Connection::default() };
            encode_large(host, ops.find_dead_letters(client, asked).await).await
        }
        AdminRequest::SettleLetters(asked) => {
            encode(&ops.settle_letters(principal, asked).await.map_err(String::from))
        }
        AdminRequest::SetAside(asked) => {
            encode_large(host, ops.list_set_aside(principal, asked, forwarded).await).await
        }
        AdminRequest::TakeBack(asked) => encode_large(host, ops.take_back(principal, asked).await).await,
        AdminRequest::Claim(asked) => encode(&ops.claim_set_aside(principal, asked).await),
        AdminRequest::Discard(asked) => encode(&ops.discard_set_aside(principal, asked).await),
        AdminRequest::Damage(_) => encode(&ops.list_damage(principal, forwarded).await),
        AdminRequest::DropDamage(asked) => encode(&ops.drop_damage(principal, asked, forwarded).await),
        AdminRequest::Timers(asked) => {
            encode_large(host, ops.report_timers(principal, asked, forwarded).await).await
        }
        AdminRequest::Schema(asked) => encode(&ops.find_schema(principal, asked).await),
        AdminRequest::Moves(_) => encode_large(host, ops.report_moves(principal).await).await,
        AdminRequest::SetReplicas(SetReplicas { topic, count, validate_only }) => {
            let moves = ops.set_replication_factor(principal, &topic, count, validate_only).await;
            encode(&moves.map_err(|why| why.to_string()))
        }
        AdminRequest::MoveTopic(asked) => {
            encode(&ops.move_topic(principal, asked).await.map_err(|why| why.to_string()))
        }
        AdminRequest::Rebalance(asked) => encode(&ops.rebalance(principal, asked).await),
        AdminRequest::RemoveBroker(asked) => encode(&ops.remove_broker(principal, asked).await),
        AdminRequest::ConfigsOf(asked) => {
            encode(&ops.report_configs(principal, asked, forwarded).await.map_err(String::from))
        }
        AdminRequest::OwnerOf(asked) => encode(&ops.report_owner(principal, &asked)),
        AdminRequest::DeleteGroup(asked) => {
            encode(&ops.delete_group(principal, asked).await.map_err(String::from))
        }
        AdminRequest::Transactions(_) => {
            encode_large(host, ops.report_transactions(principal, forwarded).await).await
        }
        AdminRequest::AbortTransaction(asked) => {
            encode(&ops.abort_transaction(principal, asked, forwarded).await)
        }
        AdminRequest::BackupStatus(_) => encode(&ops.backup_status(principal).await.map_err(String::from)),
        AdminRequest::VerifyBackup(asked) => {
            encode(&ops.verify_backup(principal, asked).await.map_err(String::from))
        }
        AdminRequest::RestoreTopic(asked) => {
            encode(&ops.restore_topic(principal, asked).await.map_err(String::from))
        }
        AdminRequest::Decide(asked) => {
            encode(&ops.decide_half_messages(principal, asked).await.map_err(|it| it.message))
        }
    }
}

/// It takes too long for a thread that serves sockets.
async fn encode_large<T: Serialize + Send + 'static>(
    host: &Host,
    report: Result<Report<T>, impl Into<String>>,
) -> Vec<u8> {
    let report: Result<_, String> = report.map_err(Into::into);
    host.blocking(move || encode(&report.as_ref().map(|report| &report.answer))).await
}
