//! Access keys, and the ACLs of each call.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tailrace_rig::acl::{self, Kind, Operation};
use tailrace_rig::rocketmq::{Ask, Caller, Code, MessageExt, code_of, run};
use tailrace_rig::{NewTopic, wait};
use tailrace_tests::tailrace;
use tailrace_tests::{CERTIFICATE, Secured};

use super::*;

const MINUTE_MS: i64 = 60_000;

fn secured(settings: &[&str], flags: &[&str]) -> Result<Secured> {
    let mut cluster = Secured::plan(1, settings)?;
    cluster.secure(flags)?;
    cluster.use_rocketmq();
    cluster.access = cluster.access(CERTIFICATE, "admin")?;
    cluster.start()?;
    cluster.client().create(NewTopic::new(TOPIC, 1))?;
    Ok(cluster)
}

fn users(cluster: &Secured, arguments: &str) -> Result<String> {
    let ran = tailrace(&format!("users {arguments} {}", cluster.peer_flags()))?;
    ensure!(ran.status == 0, "{}", ran.stderr);
    Ok(ran.stdout)
}

fn log_in(cluster: &Secured, user: &str) -> Result<Caller> {
    let made: Value = serde_json::from_str(&users(cluster, &format!("add-key {user} -o json"))?)?;
    let field = |name| made[0][name].as_str().map(String::from).context("a field is missing");
    Ok(Caller {
        key: Some((field("access_key")?, field("secret_key")?)),
        ..Caller::new(&cluster[0].ports.rocketmq)
    })
}

#[test]
fn only_a_fresh_signature_of_a_live_key_gets_in() -> Result<()> {
    let cluster = secured(&["tailrace.rocketmq.client.utc.offsets=+08:00"], &["--allow-plaintext"])?;
    let (admin, second) = (log_in(&cluster, "admin")?, log_in(&cluster, "admin")?);
    let (id, secret) = admin.key.clone().unwrap();
    for minutes in [0, -14, 14, 8 * 60 + 14] {
        run(Caller { skew_ms: minutes * MINUTE_MS, ..admin.clone() }.route(TOPIC))?;
    }
    let with_key = |id: &str, secret: &str| Caller { key: Some((id.into(), secret.into())), ..admin.clone() };
    for (caller, cause) in [
        (Caller { key: None, ..admin.clone() }, "needs a login"),
        (with_key(&id, "guess"), "the secret is wrong"),
        (with_key(&secret, &id), "is not known"),
        (with_key("other", ""), "is not known"),
        (Caller { skew_ms: 16 * MINUTE_MS, ..admin.clone() }, "16 minutes ahead of"),
        (Caller { skew_ms: -16 * MINUTE_MS, ..admin.clone() }, "16 minutes behind"),
    ] {
        assert_refused(caller.send(message("a")), Code::Unauthorized, cause);
        assert!(format!("{:?}", run(caller.produce(&[TOPIC])).err()).contains(cause));
    }
    let failures = metrics::values(
        &cluster[0].get("/metrics")?,
        "tailrace_authentication_failures_total",
        &[("mechanism", "access_key")],
    )?;
    assert_eq!((failures, cluster.client().values(TOPIC, 0)?), (vec![12.0], vec![]));
    let listed = users(&cluster, "list -o json")?;
    assert!(listed.contains(&id) && !(listed + &std::fs::read_to_string(&cluster[0].log)?).contains(&secret));

    let mut session = run(admin.produce(&[TOPIC]))?;
    users(&cluster, &format!("delete-key {id} --yes"))?;
    assert_refused(admin.route(TOPIC), Code::Unauthorized, "is not known");
    assert!(format!("{:?}", run(session.next())).contains("has been deleted"));
    run(second.route(TOPIC))?;
    users(&cluster, "delete admin")?;
    assert_refused(second.route(TOPIC), Code::Unauthorized, "is not known");
    Ok(())
}

#[test]
fn each_call_needs_exactly_its_rights() -> Result<()> {
    let cluster = secured(&[], &[])?;
    let (admin, user) = (&log_in(&cluster, "admin")?, &log_in(&cluster, "shop")?);
    let ask = &join(admin, Ask::new(GROUP, TOPIC))?;
    let [describe, write, read] = [Operation::Describe, Operation::Write, Operation::Read]
        .map(|it| acl::allow("shop", it, Kind::Topic, TOPIC));
    let consume = &[read, acl::allow("shop", Operation::Read, Kind::Group, GROUP)][..];
    let taken = || send(admin, [message("a")]).and_then(|()| Ok(receive(admin, ask, 1)?.remove(0)));
    let delayed = run(admin.send(message("delayed").due_at(tailrace_rig::batch::now_ms() + 600_000)))?;
    send(admin, [message("half").half()])?;
    type Call<'a> = &'a dyn Fn() -> Result<()>;
    let (describe, write) = (&[describe][..], &[write][..]);
    let calls: [(&[acl::Acl], Call); 9] = [
        (describe, &|| run(user.route(TOPIC)).map(drop)),
        (write, &|| send(user, [message("b")]).and_then(|()| receive(admin, ask, 1)).map(drop)),
        (write, &|| run(user.decide(TOPIC, "half", "half", false))),
        (write, &|| run(user.recall(TOPIC, &delayed.recall_handle)).map(drop)),
        (consume, &|| run(user.assignments(ask)).map(drop)),
        (consume, &|| run(user.receive(ask)).map(drop)),
        (consume, &|| run(user.acknowledge(ask, &[taken()?]))),
        (consume, &|| run(user.postpone(ask, &taken()?, 600 * SECOND)).map(drop)),
        (consume, &|| run(user.give_up(ask, &taken()?))),
    ];
    for (row, (needs, call)) in calls.into_iter().enumerate() {
        for missing in 0..needs.len() {
            cluster.client().set_acls(&[&needs[..missing], &needs[missing + 1..]].concat())?;
            let outcome = call();
            assert_eq!(
                code_of(&outcome),
                Some(Code::Forbidden),
                "row {row} without right {missing}: {outcome:?}"
            );
        }
        cluster.client().set_acls(needs)?;
        call().with_context(|| format!("row {row}"))?;
    }
    cluster.client().set_acls(&[])?;
    assert!(format!("{:?}", run(user.subscribe(ask)).err()).contains("Read on Group"));
    assert_refused(user.route("missing"), Code::Forbidden, "Describe");
    Ok(())
}

#[test]
fn only_those_who_may_write_to_a_topic_are_shown_its_half_messages() -> Result<()> {
    let cluster = secured(&["tailrace.rocketmq.transaction.timeout.ms=1000"], &[])?;
    let (admin, never, former) =
        (log_in(&cluster, "admin")?, log_in(&cluster, "never")?, log_in(&cluster, "former")?);
    cluster.client().set_acls(&[acl::allow("former", Operation::Write, Kind::Topic, TOPIC)])?;
    let mut outsiders = [run(never.produce(&[TOPIC]))?, run(former.produce(&[TOPIC]))?];
    cluster.client().set_acls(&[])?;
    send(&admin, [message("secret").half()])?;
    wait::until("a check that finds nobody", || {
        let waited = metrics::values(
            &cluster[0].get("/metrics/cluster")?,
            "tailrace_half_messages_unchecked_seconds",
            &[],
        )?;
        ensure!(waited.iter().any(|seconds| *seconds > 2.0));
        Ok(())
    })?;
    for session in &mut outsiders {
        assert!(run(async { tokio::time::timeout(SECOND / 10, session.next()).await }).is_err());
    }
    Ok(())
}
