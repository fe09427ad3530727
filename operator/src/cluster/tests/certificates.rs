//! Issued certificates, in real handshakes over loopback.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use tailrace_host::os::OsNetwork;
use tailrace_host::{BoxFuture, Listener, Network, Stream};
use tailrace_rpc::Peers;

use crate::cluster::certificates::{Request, Side, issue, load, new_authority};
use crate::secrets::Files;

/// Every name leads to this one address.
struct Funnel(String);

impl Network for Funnel {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        OsNetwork.listen(address)
    }

    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        OsNetwork.connect(&self.0)
    }
}

async fn shakes_hands(server: &Secret, client: &Secret, address: &str) -> bool {
    let listener = OsNetwork.listen("127.0.0.1:0").await.unwrap();
    let network = Funnel(listener.local_address().unwrap().to_string());
    let client = Peers::new(Arc::new(network), Some(load(client).unwrap())).client(address, None);
    let accept = async {
        let (stream, _) = listener.accept().await.unwrap();
        load(server).unwrap().server.acceptor().accept(stream).await.is_ok()
    };
    tokio::join!(accept, client.identify()).0
}

fn secret(files: Files) -> Secret {
    Secret { data: Some(files), ..Secret::default() }
}

#[tokio::test]
async fn a_certificate_serves_its_own_cluster_and_no_other() {
    let (now, day) = (Timestamp::now(), Duration::from_hours(24));
    let authority = |side| secret(new_authority(side).unwrap());
    let issued = |side, authority: &Secret, lifetime, at| {
        secret(issue(&Request { side, hosts: vec!["*.data.svc".into()], lifetime }, authority, at).unwrap())
    };
    let ours = authority(Side::Peer);
    let (first, reissued) = (issued(Side::Peer, &ours, None, now), issued(Side::Peer, &ours, Some(day), now));

    assert!(shakes_hands(&first, &reissued, "demo-0.data.svc:9093").await);
    assert!(shakes_hands(&first, &first, "demo.data.svc:9093").await);
    assert!(!shakes_hands(&first, &first, "demo-0.other.svc:9093").await);
    let strangers = [Side::Peer, Side::Client].map(|side| issued(side, &authority(side), None, now));
    for mut refused in strangers.into_iter().chain([issued(Side::Peer, &ours, Some(day), now - 2 * day)]) {
        // It trusts the server, so that the refusal is the server's.
        refused
            .data
            .as_mut()
            .unwrap()
            .insert("ca.crt".into(), first.data.as_ref().unwrap()["ca.crt"].clone());
        assert!(!shakes_hands(&first, &refused, "demo-0.data.svc:9093").await);
    }
    assert!(!first.data.unwrap().contains_key("ca.key"), "pods must not get the authority's key");
}
