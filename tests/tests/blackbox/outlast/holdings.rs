//! What a broker's process really holds, by the kernel's word.

use std::fs;

#[cfg(target_os = "linux")]
use anyhow::Context;
use anyhow::Result;
use tailrace_tests::*;

/// What each of its descriptors names.
pub fn descriptors(broker: &Broker) -> Result<Vec<String>> {
    let entries = fs::read_dir(format!("/proc/{}/fd", broker.process()?.id()))?;
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    Ok(targets.map(|target| target.display().to_string()).collect())
}

pub fn deleted_segments(broker: &Broker) -> Result<usize> {
    Ok(descriptors(broker)?.iter().filter(|target| target.ends_with(".log (deleted)")).count())
}

#[cfg(target_os = "linux")]
pub fn peak_memory_bytes(process: &Process) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("the kernel names no peak")?.trim().parse::<u64>()? << 10)
}

/// What waits in the kernel to be sent from its client port, also on sockets that it has closed.
#[cfg(target_os = "linux")]
pub fn unsent_bytes(broker: &Broker) -> Result<u64> {
    let port: u16 = broker.ports.kafka.rsplit(':').next().context("it has no port")?.parse()?;
    let table = fs::read_to_string(format!("/proc/{}/net/tcp", broker.process()?.id()))?;
    let rows = table.lines().skip(1).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let own = rows.filter(|row| row[1].ends_with(&format!(":{port:04X}")));
    own.map(|row| Ok(u64::from_str_radix(&row[4][..8], 16)?)).sum()
}

/// How many connections it says that it has closed for this reason.
pub fn evicted(broker: &Broker, reason: &str) -> Result<f64> {
    broker.metric(&format!("tailrace_connections_evicted_total{{reason=\"{reason}\"}}"))
}
