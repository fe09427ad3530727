//! The process that a broker runs in: its threads, signals and limits.

use tailrace_host::os;
use tailrace_server::{Ending, Options};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

/// Threads that wait for the disk. More would only queue inside the device.
const DISK_THREADS: usize = 32;
/// Where no container sets a limit.
const ASSUMED_MEMORY_BYTES: u64 = 2 << 30;
/// The allocator keeps freed memory for some seconds, which a broker this small cannot spare.
const SMALL_MEMORY_BYTES: u64 = 512 << 20;

pub fn run(mut options: Options) -> anyhow::Result<()> {
    if options.memory_bytes <= SMALL_MEMORY_BYTES {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    }
    // Release builds abort on a panic; others must not limp on without the task that panicked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    if let ignored @ [_, ..] = options.settings.ignored() {
        tracing::warn!(settings = ignored.join(", "), "these Kafka settings have no effect here");
    }
    loop {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let data = runtime("data", options.settings.num_network_threads.unwrap_or(cores))?;
        let control = runtime("control", 1)?;
        let remote = runtime("remote", cores.div_ceil(4))?;
        let ending = data.block_on(async {
            let (mut term, mut interrupt) =
                (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let stop = async move {
                tokio::select! {
                    _ = term.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            tailrace_server::serve(
                os::host_with_remote(
                    data.handle().clone(),
                    control.handle().clone(),
                    remote.handle().clone(),
                ),
                options.clone(),
                Box::pin(stop),
            )
            .await
        });
        options.recover_quorum = matches!(ending, Ok(Ending::RecoverQuorum));
        if !matches!(ending, Ok(Ending::StartOver | Ending::RecoverQuorum)) {
            // Dropping them would wait for their disk threads, which a failed disk may never release.
            std::mem::forget((data, control, remote));
            return ending.map(drop);
        }
    }
}

fn runtime(name: &str, threads: usize) -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .thread_name(name)
        .worker_threads(threads)
        .max_blocking_threads(DISK_THREADS)
        .enable_all()
        .build()
}

/// The container's limit, under either version of cgroups.
pub fn memory_limit() -> u64 {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit = files.into_iter().find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    // Version 1 writes "no limit" as a huge number.
    limit.filter(|bytes| *bytes < 1 << 60).unwrap_or(ASSUMED_MEMORY_BYTES)
}

/// Raises the limit on open files as far as the process may.
pub fn file_limit() -> usize {
    os::raise_open_file_limit().unwrap_or(1024).min(1 << 30) as usize
}
