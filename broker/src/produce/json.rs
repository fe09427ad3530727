//! Reading the records that `consume -o json` prints.

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Value;
use tailrace_rpc::record::Field;
use tailrace_schema::present;

use super::Entry;

/// Other fields are passed over.
#[derive(Deserialize)]
struct Printed {
    #[serde(default)]
    key: Value,
    /// Were it optional, any other JSON document would pass for a tombstone.
    #[serde(default, deserialize_with = "present")]
    value: Option<Value>,
    headers: Option<Vec<Header>>,
    #[serde(default)]
    partition: Value,
    #[serde(default)]
    timestamp: Value,
}

#[derive(Deserialize)]
#[serde(expecting = r#"a header such as {"key": "region", "value": "eu"}"#)]
struct Header {
    key: Value,
    #[serde(default)]
    value: Value,
}

/// `None` while the lines so far are only the beginning of a record, as jq prints one.
pub fn parse(lines: &[u8]) -> Result<Option<Entry>> {
    match lines.trim_ascii() {
        [b'{', .., b'}'] => {}
        [b'{', ..] => return Ok(None),
        [b'[', ..] => bail!("it is an array; `jq '.[]'` gives its records one by one"),
        _ => bail!("it is no JSON object; without --input json, each line is a value"),
    }
    let printed: Printed = match serde_json::from_slice(lines) {
        Err(error) if error.is_eof() => return Ok(None),
        parsed => parsed.context("within the record that begins there")?,
    };
    let value = printed.value.context(
        r#"it has no "value", as what `consume -o json` prints has; without --input json, each line is a value"#,
    )?;
    let header = |Header { key, value }| {
        let key = bytes(key, "a header's key")?.context("a header's key is null")?;
        Ok((key, bytes(value, "a header's value")?))
    };
    let partition = whole(&printed.partition, "partition")?
        .map(|it| i32::try_from(it).ok().filter(|it| *it >= 0).context("its partition is out of range"));
    Ok(Some(Entry {
        key: bytes(printed.key, "its key")?,
        value: bytes(value, "its value")?,
        headers: printed.headers.into_iter().flatten().map(header).collect::<Result<_>>()?,
        partition: partition.transpose()?,
        timestamp_ms: whole(&printed.timestamp, "timestamp")?.filter(|ms| *ms >= 0),
    }))
}

/// For lines that [`parse`] still waits to see the end of.
pub fn fault(lines: &[u8]) -> anyhow::Error {
    let error = serde_json::from_slice::<Value>(lines).err().map(anyhow::Error::from);
    error.unwrap_or_else(|| anyhow!("it does not end")).context("within the record that begins there")
}

/// Spreadsheets and pandas write a whole number as "7" or 7.0.
fn whole(field: &Value, name: &str) -> Result<Option<i64>> {
    let from_float = || field.as_f64().filter(|it| it.fract() == 0.0).map(|it| it as i64);
    match field.as_i64().or_else(from_float).or_else(|| field.as_str()?.parse().ok()) {
        None if !field.is_null() => bail!("its {name} is no whole number"),
        number => Ok(number),
    }
}

fn bytes(field: Value, what: &str) -> Result<Option<Vec<u8>>> {
    let Ok(field) = serde_json::from_value::<Option<Field>>(field) else {
        bail!(r#"{what} must be a string, null or {{"base64": "..."}}; jq's tojson makes a string of JSON"#)
    };
    field.map(Field::into_bytes).transpose().map_err(|why| anyhow!("{what}: {why}"))
}
