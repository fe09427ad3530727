//! A cluster loses its namespace and its volumes, and comes back from the bucket by the commands of its page.

use std::collections::BTreeSet;
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::s3::{ACCESS_KEY, S3, SECRET_KEY};
use tailrace_tests::{log_dir, wait, workspace};

use super::kcat::Kcat;
use super::*;
use crate::manual::Terminal;
use crate::manual::plan::Step::Run;

const PAGE: &str = "docs/kubernetes-backups.md";
const ORDERS: &str = "shop.orders";
const PARTITIONS: usize = 3;

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn a_cluster_comes_back_from_its_bucket_and_git() -> Result<()> {
    println!();
    let store = S3::start(&log_dir()?)?;
    let profile = format!(
        "export KUBECONFIG=$PWD/kubeconfig AWS_ACCESS_KEY_ID={ACCESS_KEY} AWS_SECRET_ACCESS_KEY={SECRET_KEY}"
    );
    let (mut terminal, mut manifest) = (Terminal::open(&profile)?, manifest(&expose(&store)?)?);
    fs::write(terminal.folder().join("kubeconfig"), DEMO.as_default()?)?;
    fs::write(terminal.folder().join("cluster.yaml"), manifest.to_string())?;

    terminal.follow(&[Run(PAGE, "create secret"), Run(PAGE, "condition=BackedUp")])?;
    let old_login = apply_tenant()?;
    write(&old_login, 0..60)?;
    assert_eq!(read_in_group(&old_login, 60)?, BTreeSet::from_iter(0..60));
    write(&old_login, 60..90)?;
    let (before, old_status) = (records(&old_login)?, DEMO.wait_ready(CLUSTER)?);
    assert_eq!(before.len(), 90);
    step("the backup catches up", await_point)?;
    step("the namespaces and the volumes are deleted", lose_everything)?;

    terminal.follow(&[Run(PAGE, "create secret")])?;
    step("a time before the backup founds nothing", || {
        manifest["spec"]["restore"] = json!({"url": "s3://backups/demo", "time": "2001-01-01T00:00:00Z"});
        DEMO.pipe("apply -f -", &manifest)?;
        let status = DEMO.wait_reason(CLUSTER, "Restored", "RestoreFailed", "did not accept the founding")?;
        ensure!(status["clusterId"].is_null(), "{status}");
        Ok(())
    })?;
    terminal.follow(&[Run(PAGE, "condition=Ready")])?;
    let login = apply_tenant()?;
    let status = DEMO.wait_ready(CLUSTER)?;
    assert!(
        status["clusterId"] != old_status["clusterId"] && status["restore"]["takesOver"] == true,
        "{status}"
    );
    assert_eq!(records(&login)?, before);
    assert_eq!(read_in_group(&login, 30)?, BTreeSet::from_iter(60..90));

    terminal.follow(&[Run(PAGE, "condition=Restored trc/demo")])?;
    let status = DEMO.wait_ready(CLUSTER)?;
    assert!(status["restoreSource"].is_null(), "{status}");
    write(&login, 90..93)?;
    let after = records(&login)?;
    assert_eq!(Vec::from_iter(after.difference(&before)), ["0:30:90", "1:30:91", "2:30:92"]);
    step("the backup goes on", await_point)?;

    terminal.follow(&[Run(PAGE, "rehearsal")])?;
    assert_eq!(DEMO.get("trc/rehearsal")?["status"]["restore"]["takesOver"], false);
    assert_eq!(records(&Kcat::from_secret(DEMO, "rehearsal-admin")?)?, after);
    step("the copy has left the source's bucket to it", await_point)
}

/// Returns an endpoint for the pods. The store itself is on loopback, and so outlives any namespace.
fn expose(store: &S3) -> Result<String> {
    let (listener, target) = (TcpListener::bind((own_address()?, 0))?, store.address().to_owned());
    let endpoint = format!("http://{}", listener.local_addr()?);
    let relay = move |pod: TcpStream| -> io::Result<()> {
        let server = TcpStream::connect(&target)?;
        for (mut from, mut to) in [(pod.try_clone()?, server.try_clone()?), (server, pod)] {
            to.set_nodelay(true)?;
            thread::spawn(move || {
                io::copy(&mut from, &mut to).ok();
                to.shutdown(Shutdown::Both)
            });
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().for_each(|pod| _ = pod.and_then(&relay)));
    Ok(endpoint)
}

/// The address by which the nodes reach this test. Connecting a UDP socket sends nothing.
fn own_address() -> Result<IpAddr> {
    let nodes = DEMO.get("nodes")?;
    let internal = items(&nodes["items"][0]["status"]["addresses"]).find(|it| it["type"] == "InternalIP");
    let node = internal.and_then(|it| it["address"].as_str()).context("the node has no address")?;
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.connect((node, 9))?;
    Ok(socket.local_addr()?.ip())
}

fn manifest(endpoint: &str) -> Result<Value> {
    let example = fs::read_to_string(workspace().join("examples/backed-up-cluster.yaml"))?;
    let mut cluster: Value = serde_saphyr::from_str(&example)?;
    cluster["spec"]["objectStorage"]["endpoint"] = endpoint.into();
    cluster["spec"]["security"] = json!({"tls": {}, "authentication": {}});
    cluster["spec"]["allowedNamespaces"] = json!([{"name": OTHER.0, "prefix": "shop."}]);
    Ok(cluster)
}

/// What the tenant has in Git. Returns its User's login.
fn apply_tenant() -> Result<Kcat> {
    let cluster = format!("{}/demo", DEMO.0);
    let access =
        json!([{"topicPrefix": "shop.", "allow": ["All"]}, {"groupPrefix": "shop.", "allow": ["Read"]}]);
    OTHER.apply("Topic", ORDERS, json!({"cluster": cluster, "partitions": PARTITIONS}))?;
    OTHER.apply("ConsumerGroup", "shop.billing", json!({"cluster": cluster}))?;
    OTHER.apply("User", "shop.app", json!({"cluster": cluster, "access": access}))?;
    OTHER.run("wait tailrace --all --for=condition=Ready --timeout=120s")?;
    let login = Kcat::from_secret(OTHER, "shop.app-tailrace")?;
    wait::until("the login to work", || login.connects()).map(|()| login)
}

fn write(login: &Kcat, values: Range<usize>) -> Result<()> {
    (0..PARTITIONS).try_for_each(|partition| {
        let own = values.clone().filter(|value| value % PARTITIONS == partition);
        let lines: String = own.map(|value| value.to_string() + "\n").collect();
        login.run(&format!("-P -t {ORDERS} -p {partition}"), &lines).map(drop)
    })
}

/// Each as PARTITION:OFFSET:VALUE.
fn records(login: &Kcat) -> Result<BTreeSet<String>> {
    let read = wait::until("the records", || login.run(&format!(r"-C -e -t {ORDERS} -f %p:%o:%s\n"), ""))?;
    Ok(read.lines().map(String::from).collect())
}

/// Without its commit, the group would begin again with the first record.
fn read_in_group(login: &Kcat, count: usize) -> Result<BTreeSet<usize>> {
    let consumer = login.with("auto.offset.reset", "earliest");
    consumer
        .run(&format!("-G shop.billing -c {count} {ORDERS}"), "")?
        .lines()
        .map(|it| Ok(it.parse()?))
        .collect()
}

/// Until a backup point has all that has happened so far.
fn await_point() -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    // A cluster at rest makes no point.
    DEMO.run(&format!("exec demo-0 -- tailrace topics create marker-{now}"))?;
    wait::within(Duration::from_secs(90), "a newer backup point", || {
        let report: Value =
            serde_json::from_str(&DEMO.run("exec demo-0 -- tailrace backup status -o json")?)?;
        ensure!(report["newest_point_ms"].as_u64() > Some(now) && report["pending_records"] == 0, "{report}");
        Ok(())
    })?;
    DEMO.wait_for(CLUSTER, "backed up", |status| {
        kubectl::condition(status, "BackedUp")["status"] == "True"
            && status["backup"]["newestPoint"].is_string()
    })
    .map(drop)
}

fn lose_everything() -> Result<()> {
    let claims = DEMO.get("pvc")?;
    let volumes = Vec::from_iter(items(&claims["items"]).filter_map(|it| it["spec"]["volumeName"].as_str()));
    assert_eq!(volumes.len(), 3);
    // The Cluster's goes first, or the operator would revoke the tenant's user in time for the backup.
    for namespace in [DEMO, OTHER] {
        namespace.run(&format!("delete namespace {} --timeout=180s", namespace.0))?;
        namespace.run(&format!("create namespace {}", namespace.0))?;
        namespace
            .run(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", namespace.0))?;
    }
    DEMO.run(&format!("delete pv --ignore-not-found --timeout=60s {}", volumes.join(" "))).map(drop)
}
