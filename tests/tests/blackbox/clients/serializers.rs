//! Records from Confluent's own serializers, in views and in `consume`.

use anyhow::Result;
use serde_json::{Value, json};
use tailrace_tests::registry::Registry;
use tailrace_tests::*;

use super::programs::{install, printed, with_deadline};

#[test]
#[ignore = "needs Python; run `cargo xtask clients`"]
fn avro_protobuf_and_json_are_decoded_with_ids_in_the_bytes_or_guids_in_headers() -> Result<()> {
    let python = install("confluent-serializers")?.join("confluent-serializers/bin/python");
    let served = Registry::default().on_loopback(None)?;
    let url = format!("http://{}", served.address);
    let cluster = TestCluster::running(1, &[&format!("tailrace.schema.registry.url={url}")])?;
    let client = cluster.client();
    let run = |arguments: &[&str]| {
        let program = workspace().join("tests/clients/python/serializers.py");
        printed(with_deadline(&python).arg(program).args([&client.bootstrap(), &url]).args(arguments))
    };
    let own = [
        (
            "avro",
            json!({"paid": "2026-01-31", "note": null, "token": "AP8=", "id": "00000000-0000-0000-0000-000000000007"}),
        ),
        ("protobuf", json!({"count": 0, "sizes": [-1, 300], "note": "gift", "extra": {"a": [true, null]}})),
        ("json", json!({})),
    ];
    for (format, own) in own {
        let view = format!("{format}-eu");
        client.create(NewTopic::new(format, 1))?;
        let filter = "value.buyer.region = 'eu' AND value.total > 100 AND value.placed >= '2026-01-31T09:30' \
            AND value.state = 'PAID' AND value.labels.tier = 'gold' AND key LIKE 'order-%'";
        client.create(NewTopic::view(&view, format, filter))?;
        run(&[format, "prefix"])?;
        run(&[format, "header"])?;

        let mut expected = json!({
            "buyer": {"region": "eu"}, "total": 100.25, "placed": "2026-01-31T09:30:00.250Z",
            "state": "PAID", "labels": {"tier": "gold"},
        });
        own.as_object().into_iter().flatten().for_each(|(name, value)| expected[name] = value.clone());
        let matches = rows(&client, &format!("consume {view}"))?;
        assert_eq!(columns(&matches, &["offset"]), json!([[1], [4]]), "{format}");
        for (record, id_length) in matches.iter().zip([1..3, 36..37]) {
            let Value::String(schema) = &record["decoded_value"]["schema"] else { panic!("{record}") };
            assert!(id_length.contains(&schema.len()), "{record}");
            assert_eq!(
                record["decoded_value"],
                json!({"format": format, "schema": schema, "value": expected})
            );
            assert_eq!(record["decoded_key"]["value"], "order-1");
        }
        let by_key = rows(&client, &format!("consume {format} --key order-2"))?;
        assert_eq!(columns(&by_key, &["offset"]), json!([[2], [5]]));
    }
    assert_eq!(cluster[0].metric("tailrace_view_unreadable_records_total")?, 0.0);
    Ok(())
}
