//! The project's chores: `cargo xtask --help`.

mod cargo;
mod chart;
mod clients;
mod deploy;
mod e2e;
mod earlier;
mod engine;
mod faults;
mod fuzz;
mod image;
mod kafka;
mod kind;
mod package;
mod platform;
mod power;
mod shell;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Parser};

use crate::shell::{Run, command};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build the image tailrace:dev as an archive
    ///
    /// Linux with glibc 2.34 or later builds for its own architecture by itself. Anything else, such as
    /// macOS or another --platform, needs Docker or Podman.
    Image(image::Options),
    /// Make what a release holds: the chart, the image and their checksums. Needs Linux and helm
    Package(package::Options),
    /// Generate crds/ and docs/resources.md from the operator's types, and the chart's copies of the CRDs and runbooks
    Crds,
    /// Generate docs/openapi.json from the HTTP API's types
    Openapi,
    /// Start a kind cluster with Tailrace and an example in it
    ///
    /// Needs Docker or Podman, kind, kubectl and helm. KIND_EXPERIMENTAL_PROVIDER chooses between the two.
    Kind,
    /// Run the cluster tests on the throwaway cluster that KUBECONFIG names
    ///
    /// Needs three nodes in three zones, kubectl, helm and prometheus. If that lacks Kubernetes
    /// discovery, as Debian's does, set PROMETHEUS_WITH_KUBERNETES to the path of a build that has it.
    E2e(e2e::Options),
    /// Test with Kafka's own tools and frameworks, with clients in other languages, and against Kafka
    ///
    /// Needs kcat, a JDK, Maven, Go 1.26, Python 3.11 with venv, Node 20 with npm, Chromium, curl, OpenSSL 3 and make.
    /// Debezium's test also needs PostgreSQL's server, where pg_config finds it.
    /// The clients themselves are fetched into target/.
    Clients {
        /// Run only the tests that have one of these in their names
        #[arg(value_name = "FILTER", default_values = clients::MODULES)]
        filters: Vec<String>,
    },
    /// Run the same programs and calls against a real RocketMQ 5.5.1 and against Tailrace
    ///
    /// RocketMQ must have one broker in DefaultCluster, with enablePropertyFilter and recallMessageEnable.
    /// The test leaves its topics and groups there. Needs a JDK, Maven, Go, Python and Node, as `clients` does.
    Rocketmq(clients::RocketMq),
    /// Test real brokers under kills, pauses, dropped packets, full volumes and damaged folders
    ///
    /// Needs Linux, root, iproute2 and nftables. It works in namespaces of its own, and leaves the
    /// machine's network and mounts alone.
    Faults(faults::Options),
    /// Upgrade running brokers from an earlier commit to this one, roll back, and finalize
    Upgrade {
        #[arg(long, value_name = "COMMIT")]
        from: String,
    },
    /// Fuzz what a broker parses, with libFuzzer. Needs a C++ compiler
    ///
    /// The corpus grows in target/fuzz/corpus, and an input that fails is kept in target/fuzz/findings.
    Fuzz {
        #[arg(value_name = "TARGET", value_parser = fuzz::TARGETS, default_values = fuzz::TARGETS)]
        targets: Vec<String>,
        /// For each target. With 0, only the corpus is run
        #[arg(long, default_value_t = 10)]
        minutes: u64,
        /// Run this one input instead
        #[arg(long, value_name = "FILE")]
        replay: Option<PathBuf>,
    },
    /// Run whole brokers under faults in a seeded simulation
    #[command(disable_help_flag = true)]
    Simulate {
        /// See `cargo xtask simulate --help`
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Measure Tailrace and Apache Kafka side by side. Needs Linux, Java and Maven
    #[command(disable_help_flag = true)]
    Bench {
        /// See `cargo xtask bench --help`
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
}

#[derive(Args)]
struct Build {
    /// Cargo's profile for Tailrace's binaries. `dev` builds fastest
    #[arg(long, default_value = "release")]
    profile: String,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Image(options) => image::run(&options),
        Task::Package(options) => package::run(&options),
        Task::Crds => {
            let operator = cargo::program("dev", "tailrace-operator")?;
            std::fs::write(
                workspace().join("docs/resources.md"),
                command(&operator, &["reference"]).read()?,
            )?;
            std::fs::copy(
                workspace().join("docs/runbooks.md"),
                workspace().join("charts/tailrace/runbooks.md"),
            )?;
            let mut folders = ["crds", "charts/tailrace/crds"].into_iter();
            folders.try_for_each(|folder| command(&operator, &["crds", "--out", folder]).run())
        }
        Task::Openapi => command(cargo::blackbox_tests()?, &["api::the_committed_description"])
            .env("WRITE_OPENAPI", "1")
            .run(),
        Task::Kind => kind::up(),
        Task::E2e(options) => e2e::run(&options),
        Task::Faults(options) => faults::run(&options),
        Task::Upgrade { from } => earlier::test_upgrade(&from),
        Task::Fuzz { targets, minutes, replay } => fuzz::run(&targets, minutes, replay),
        Task::Simulate { options } => {
            command(cargo::build("simulation", &["tailrace-simulation"])?.remove(0), &[]).args(options).run()
        }
        Task::Clients { filters } => clients::run(&filters),
        Task::Rocketmq(rocketmq) => clients::compare(&rocketmq),
        Task::Bench { options } => kafka::bench(&options),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A folder for what a chore fetches or makes.
fn scratch(name: &str) -> Result<PathBuf> {
    let folder = workspace().join("target").join(name);
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}
