//! Logins and ACLs.

use std::collections::BTreeSet;

use super::*;
use crate::backups::Bucket;

fn secured(size: usize) -> Result<(Secured, Api)> {
    secured_with(size, &[])
}

fn secured_with(size: usize, flags: &[String]) -> Result<(Secured, Api)> {
    let mut cluster = Secured::plan(size, &[])?;
    cluster.add_flags(flags);
    cluster.secure(&[])?;
    cluster.use_api();
    cluster.access = cluster.access(CERTIFICATE, "admin")?;
    cluster.start()?;
    let admin = cluster[0].api().over(cluster.access.tls.clone());
    Ok((cluster, admin))
}

fn stranger(cluster: &Secured, broker: i32) -> Result<Api> {
    Ok(cluster[broker].api().over(Some(cluster.authority.trust(None)?)))
}

fn acl(operation: &str, kind: &str, name: &str, permission: &str) -> Value {
    json!({"principal": "User:shop", "kind": kind, "pattern": "Prefixed", "name": name, "host": "*", "operation": operation, "permission": permission})
}

#[test]
fn a_password_or_its_token_gets_in_at_any_broker_until_it_changes() -> Result<()> {
    let (cluster, admin) = secured(2)?;
    let (here, there) = (stranger(&cluster, 0)?, stranger(&cluster, 1)?);
    cluster[0].api().refuses("GET /", NONE, 400, "use https://")?;
    assert_eq!([here.send("GET /", b"")?.status, here.send("GET openapi.json", b"")?.status], [200; 2]);
    assert!(here.send("GET topics", b"")?.header("www-authenticate").starts_with("Basic"));
    assert!(
        here.with("Sec-Fetch-Mode", "cors")
            .send("GET topics", b"")?
            .header("www-authenticate")
            .starts_with("Bearer")
    );
    admin.call("PUT users/shop/password", json!({"password": "pä:ss word"}))?;
    cluster
        .client_with(Access {
            login: Some(Login::new(SCRAM_512, "shop", "pä:ss word")),
            ..cluster.access(PLAIN, "")?
        })
        .wait_for_brokers(2)?;
    for (user, password) in [("shop", "wrong"), ("nobody", "pä:ss word"), ("", "")] {
        here.logged_in(user, password).refuses("GET session", NONE, 401, "wrong user name or password")?;
    }

    let shop = here.logged_in("shop", "pä:ss word");
    let token = format!("Bearer {}", shop.call("POST session", NONE)?["token"].as_str().unwrap_or_default());
    let bearer = there.with("Authorization", &token);
    assert_eq!(wait::until("the other broker", || bearer.get("session"))?["user"], "shop");
    bearer.refuses("POST session", NONE, 422, "only a password")?;
    there.with("Authorization", &format!("{token}A")).refuses("GET session", NONE, 401, "not valid")?;

    // A connection that has logged in lends that to no later request.
    let mut socket = shop.connect()?;
    let mut status = |api: &Api| api.send_on(&mut socket, "GET session", b"").map(|reply| reply.status);
    assert_eq!([status(&shop)?, status(&here)?, status(&shop)?, status(&shop)?], [200, 401, 200, 200]);
    admin.call("PUT users/shop/password", json!({"password": "another"}))?;
    assert_eq!(status(&shop)?, 401);
    wait::until("the token to end", || bearer.refuses("GET session", NONE, 401, "not valid"))?;
    admin.call("DELETE users/shop", NONE)?;
    here.logged_in("shop", "another").refuses("GET session", NONE, 401, "wrong user")
}

#[test]
fn a_user_without_acls_learns_nothing_and_changes_nothing_at_any_endpoint() -> Result<()> {
    let (cluster, admin) = secured(1)?;
    let (client, anyone) = (cluster.client(), stranger(&cluster, 0)?);
    admin.call(
        "POST topics",
        json!({"name": "secret", "configs": {"tailrace.schedule.target": "secret-target"}}),
    )?;
    admin.call("POST topics/secret/records", json!({"records": [{"key": "k", "value": "v"}]}))?;
    Group::find(&client, "secret", "secret")?.commit(&Membership::outsider(), 0, 0)?;
    cluster.add_user("shop")?;
    let (shop, acls) =
        (anyone.logged_in("shop", PASSWORD), json!({"acls": [acl("All", "Topic", "s", "Allow")]}));
    let body = |name: &str| match name {
        "create_topic" => json!({"name": "mine"}),
        "restore_topic" => json!({"name": "mine"}),
        "change_topic" => json!({"partitions": 2}),
        "change_topic_configs" | "change_group_configs" => json!({"configs": {}}),
        "write_records" => json!({"records": [{"value": "x"}]}),
        "rewind_group" => json!({"to": "latest"}),
        "resend_dead_letters" | "discard_dead_letters" => json!({"ids": []}),
        "cancel_timers" => json!({"key": "k"}),
        "commit_half_messages" | "roll_back_half_messages" => json!({"message_ids": ["m"]}),
        "set_password" => json!({"password": "taken-over"}),
        "create_acls" | "delete_acls" => acls.clone(),
        "change_quota" => json!({"user": "default", "fetch_bytes_per_second": 1}),
        _ => NONE,
    };
    let (description, mut open) = (anyone.get("openapi.json")?, BTreeSet::new());
    for (path, methods) in description["paths"].as_object().into_iter().flatten() {
        let parts = path.split('/').map(|part| match part {
            "{broker}" | "{partition}" | "{offset}" => "0",
            "access" => "access?user=secret&operation=Read&kind=Cluster",
            _ if part.starts_with('{') => "secret",
            _ => part,
        });
        let path = Vec::from_iter(parts).join("/");
        for (method, operation) in methods.as_object().into_iter().flatten() {
            let (line, name) = (
                format!("{} {path}", method.to_uppercase()),
                operation["operationId"].as_str().unwrap_or_default(),
            );
            anyone.refuses(&line, body(name), 401, "log in")?;
            if shop.refuses(&line, body(name), 403, "not authorized").is_err() {
                let answer = shop.call(&line, body(name))?;
                ensure!(!answer.to_string().contains("secret"), "{line} tells {answer}");
                open.insert(name);
            }
        }
    }
    assert_eq!(
        Vec::from_iter(open),
        ["create_token", "get_overview", "get_session", "list_groups", "list_schedules", "list_topics"]
    );
    Ok(())
}

#[test]
fn looking_at_the_backup_shows_only_the_topics_in_sight_and_allows_no_restore() -> Result<()> {
    let bucket = Bucket::new()?;
    let (cluster, admin) =
        secured_with(1, &[bucket.setting(), "--set=tailrace.backup.interval.ms=200".into()])?;
    cluster.add_user("shop")?;
    let shop = stranger(&cluster, 0)?.logged_in("shop", PASSWORD);
    let backed_up = || {
        wait::until("the backup", || {
            let status = admin.get("backup")?;
            ensure!(status["state"] == "current" && status["age_seconds"] == 0.0, "{status}");
            Ok(())
        })
    };
    for name in ["shop.orders", "bank"] {
        admin.call("POST topics", json!({"name": name}))?;
        backed_up()?;
        admin.call(&format!("DELETE topics/{name}"), NONE)?;
    }
    let looks = [acl("Describe", "Cluster", "kafka-cluster", "Allow"), acl("All", "Topic", "shop.", "Allow")];
    admin.call("POST acls", json!({"acls": looks}))?;
    backed_up()?;

    let deleted = |api: &Api| {
        anyhow::Ok(Value::from_iter(
            items(&api.get("backup")?["deleted_topics"]).map(|it| it["name"].clone()),
        ))
    };
    assert_eq!([deleted(&admin)?, deleted(&shop)?], [json!(["bank", "shop.orders"]), json!(["shop.orders"])]);
    shop.refuses("POST backup/verify", NONE, 403, "Alter")?;
    let restore = |name: &str| json!({"name": name, "dry_run": true});
    shop.refuses("POST topics/shop.orders/restore", restore("shop.orders"), 403, "Alter")?;
    admin.call("POST acls", json!({"acls": [acl("Alter", "Cluster", "kafka-cluster", "Allow")]}))?;
    shop.refuses("POST topics/shop.orders/restore", restore("bank"), 403, "Create")?;
    shop.call("POST topics/shop.orders/restore", restore("shop.orders")).map(drop)
}

#[test]
fn a_tenant_sees_its_own_and_a_check_names_the_rule_that_decides() -> Result<()> {
    let (cluster, admin) = secured(1)?;
    cluster.add_user("shop")?;
    let shop = stranger(&cluster, 0)?.logged_in("shop", PASSWORD);
    for name in ["shop.orders", "shop.cards", "bank"] {
        admin.call("POST topics", json!({"name": name}))?;
        admin.call(&format!("POST topics/{name}/records"), json!({"records": [{"value": "x"}]}))?;
        for group in ["shop.app", "audit"] {
            Group::find(&cluster.client(), group, name)?.commit(&Membership::outsider(), 0, 0)?;
        }
    }
    let [reads, joins, denies] = [
        acl("Read", "Topic", "shop.", "Allow"),
        acl("Read", "Group", "shop.", "Allow"),
        acl("Read", "Topic", "shop.c", "Deny"),
    ];
    admin.refuses("POST acls", json!({"acls": [reads, acl("Read", "Topic", "", "Deny")]}), 422, "name")?;
    assert_eq!(each(&admin, "acls", "name")?, json!([]));
    admin.call("POST acls", json!({"acls": [reads, joins, denies]}))?;

    assert_eq!(
        columns(&shop.all("topics")?, &["name", "readers"]),
        json!([["shop.cards", 1], ["shop.orders", 1]])
    );
    assert_eq!(
        columns(&shop.all("groups")?, &["name", "lag", "topics"]),
        json!([["shop.app", 2, ["shop.cards", "shop.orders"]]])
    );
    assert_eq!(
        each(&shop, "topics/shop.orders/partitions/0/records/0/groups", "group")?,
        json!(["shop.app"])
    );
    assert_eq!(shop.get("topics/shop.orders")?["may"], json!(["Read", "Describe"]));
    shop.refuses("GET topics/shop.cards/records", NONE, 403, "Read")?;
    shop.refuses("GET topics/absent", NONE, 403, "Describe")?;
    shop.refuses("POST groups/shop.app/rewind", json!({"to": "latest"}), 403, "every topic")?;

    for (name, allowed, rules) in [
        ("shop.orders", true, json!([reads])),
        ("shop.cards", false, json!([denies])),
        ("bank", false, json!([])),
    ] {
        for (api, user) in [(&admin, "&user=shop"), (&shop, "")] {
            let check = api.get(&format!("access?operation=Read&kind=Topic&name={name}{user}"))?;
            assert_eq!((&check["allowed"], &check["rules"]), (&json!(allowed), &rules));
        }
    }
    assert_eq!(admin.call("POST acls/delete", json!({"acls": [denies]}))?["items"], json!([denies]));
    assert_eq!(each(&shop, "topics/shop.cards/records", "value")?, json!(["x"]));

    let key = admin.call("POST users/shop/access-keys", NONE)?;
    let users = admin.all("users?search=sho")?;
    assert_eq!(columns(&users, &["name", "acls", "access_keys"]), json!([["shop", 2, [key["access_key"]]]]));
    admin.call(
        &format!("DELETE users/shop/access-keys/{}", key["access_key"].as_str().unwrap_or_default()),
        NONE,
    )?;
    assert_eq!(each(&admin, "users?search=sho", "access_keys")?, json!([[]]));
    Ok(())
}
