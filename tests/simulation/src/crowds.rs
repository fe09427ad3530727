//! Clients that take a broker's connections or files, and do nothing with them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tailrace_host::Network;
use tailrace_rig::{fetch_request, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use turmoil::net::TcpStream;

use crate::clients::{PLACES, Place};
use crate::machine::{CLIENT_PORT, HTTP_PORT, METRICS_PORT, PEER_PORT, ROCKETMQ_PORT, name};
use crate::network::Sockets;
use crate::world::World;

/// More than any port of a simulated broker takes.
const FLOOD: usize = 90;

/// Silent connections to every port.
pub fn flood(world: &mut World, id: usize, time: Duration) {
    for port in [CLIENT_PORT, ROCKETMQ_PORT, HTTP_PORT, PEER_PORT, METRICS_PORT].repeat(FLOOD) {
        world.start(async move |stage| {
            let address = format!("{}:{port}", name(id));
            let hold = async {
                let _held = stage.network.connect(&address).await;
                std::future::pending::<()>().await
            };
            timeout(time, hold).await.ok();
        });
    }
    // The cluster is not calm until they have gone.
    world.later(time, |_| {});
}

/// They stay long enough for retention to pass them, and for the broker to lose patience.
pub fn stuck_consumers(world: &mut World, id: usize, time: Duration) {
    for place in PLACES {
        let sockets = world.machines[id].sockets.clone();
        world.start(async move |stage| {
            if let Ok(Ok(true)) = timeout(time * 3, stick(sockets, id, place)).await {
                stage.history.lock().count("stuck consumers that were hung up on");
            }
        });
    }
}

/// Fetches without ever making room for the reply. Returns whether the broker hung up without sending any.
pub async fn stick(sockets: Arc<Sockets>, id: usize, place: Place) -> Result<bool> {
    let mut stream = TcpStream::connect(format!("{}:{CLIENT_PORT}", name(id))).await?;
    let _clog = sockets.clog(stream.local_addr()?);
    // Retention moves the log's start, so only some of these find records.
    for offset in [0, 50, 100, 200, 400] {
        stream.write_all(&frame(12, &fetch_request(place.topic, [(place.index, offset)], 0))?).await?;
        sleep(Duration::from_millis(1)).await;
    }
    Ok(!matches!(stream.read(&mut [0]).await, Ok(1)))
}
