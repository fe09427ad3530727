//! A rewind's id, quotas and backpressure.

use anyhow::{Context, Result};
use kafka_protocol::messages::DescribeClientQuotasRequest;
use tailrace_tests::*;

use crate::throttling::set_quota;

const REWIND: &str = "groups rewind rewound --topic history --partition 0 --id once";
const BACKPRESSURE: &str = "tailrace.backpressure.group";

pub fn write(client: &Client) -> Result<()> {
    rows(client, &format!("{REWIND} --to-offset 3"))?;
    client.set_config("codecs", BACKPRESSURE, Some("rewound"))?;
    check(
        client.connect()?.call(1, &set_quota(Some("loader"), "producer_byte_rate", Some(4321.0)))?.entries[0]
            .error_code,
    )
}

pub fn verify(client: &Client) -> Result<()> {
    assert!(rows(client, &format!("{REWIND} --to-latest"))?.is_empty());
    assert_eq!(Group::find(client, "rewound", "history")?.offsets()?, [(0, 3)].into());
    assert_eq!(client.config("codecs", BACKPRESSURE)?, "rewound");
    let quotas =
        client.connect()?.call(1, &DescribeClientQuotasRequest::default())?.entries.context("none")?;
    assert_eq!(
        (quotas[0].entity[0].entity_name.as_deref(), quotas[0].values[0].value),
        (Some("loader"), 4321.0)
    );
    Ok(())
}
