//! The cluster as a whole.

use crate::frontends::http::input::Query;
use crate::frontends::http::login::Call;
use crate::frontends::http::output::Answer;
use crate::frontends::http::paging::{List, Paging};
use crate::frontends::http::routes::Routes;
use crate::ops::{BrokerDetail, Overview, TrafficPoint};

pub fn add(routes: &mut Routes) {
    routes.add(
        "GET /overview",
        get_overview,
        "What is wrong, why, and what to do, with the cluster's main figures",
    );
    routes.add("GET /brokers", list_brokers, "The brokers, with their disks and rates");
    routes.add("GET /traffic", list_traffic, "The last hour's rates of all brokers, the oldest first");
}

async fn get_overview(call: Call) -> Answer<Overview> {
    call.json(call.ops().overview(call.principal()).await?).await
}

async fn list_brokers(call: Call, Query(paging): Query<Paging>) -> Answer<List<BrokerDetail>> {
    call.list(call.ops().inspect_brokers(call.principal()).await?, paging, |it| Some(it.report.id)).await
}

async fn list_traffic(call: Call) -> Answer<List<TrafficPoint>> {
    call.json(List::whole(call.ops().traffic_history(call.principal()).await?)).await
}
