//! The chores that run Apache Kafka's and Apache RocketMQ's own programs, fetched by Maven.

use std::fs;

use anyhow::Result;

use crate::shell::{Run, Unshare, command, require};
use crate::{cargo, scratch, workspace};

pub fn bench(options: &[String]) -> Result<()> {
    let words: Vec<_> = options.iter().flat_map(|option| option.split('=')).collect();
    let given = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let profile = words.iter().skip_while(|word| **word != "--profile").nth(1).unwrap_or(&"release");
    let unshare =
        (given(&["failover", "rocketmq"]) && !given(&["--help", "-h"])).then(Unshare::check).transpose()?;
    let program = cargo::program(profile, "tailrace-bench")?;
    let mut bench = unshare.map_or_else(|| command(&program, &[]), |unshare| unshare.command(&program));
    if !given(&["--help", "-h", "kafka"]) {
        bench.env("TAILRACE_BIN", cargo::broker(profile)?);
    }
    if !given(&["--help", "-h", "tailrace", "backup", "console", "saturation", "scale", "timers"]) {
        require(&["java"])?;
        match given(&["rocketmq"]) {
            true => bench.env("ROCKETMQ_CLASSPATH", fetch("rocketmq")?),
            false => bench.env("KAFKA_CLASSPATH", classpath()?),
        };
    }
    bench.args(options).run()
}

pub fn classpath() -> Result<String> {
    fetch("kafka")
}

/// Returns the class path of what `tests/NAME/pom.xml` lists.
fn fetch(name: &str) -> Result<String> {
    let (folder, path) = (scratch(name)?, format!("tests/{name}/pom.xml"));
    let (pom, fetched) = (fs::read(workspace().join(&path))?, folder.join("fetched.xml"));
    if fs::read(&fetched).ok().as_ref() != Some(&pom) {
        require(&["mvn"])?;
        // Jars of another version must not stay on the class path.
        fs::remove_dir_all(&folder)?;
        let output = format!("-DoutputDirectory={}", folder.display());
        command(
            "mvn",
            &["--quiet", "--batch-mode", "--file", &path, "dependency:copy-dependencies", &output],
        )
        .run()?;
        fs::write(fetched, pom)?;
    }
    Ok(format!("{}/*", folder.display()))
}
