//! The chores that run Apache Kafka's own programs, fetched by Maven.

use std::fs;

use anyhow::Result;

use crate::shell::{Run, Unshare, command, require};
use crate::{cargo, scratch, workspace};

const POM: &str = "tests/kafka/pom.xml";

pub fn bench(options: &[String]) -> Result<()> {
    let words: Vec<_> = options.iter().flat_map(|option| option.split('=')).collect();
    let given = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let profile = words.iter().skip_while(|word| **word != "--profile").nth(1).unwrap_or(&"release");
    let unshare = (given(&["failover"]) && !given(&["--help", "-h"])).then(Unshare::check).transpose()?;
    let program = cargo::program(profile, "tailrace-bench")?;
    let mut bench = unshare.map_or_else(|| command(&program, &[]), |unshare| unshare.command(&program));
    if !given(&["--help", "-h", "kafka"]) {
        bench.env("TAILRACE_BIN", cargo::broker(profile)?);
    }
    if !given(&["--help", "-h", "tailrace", "saturation", "scale", "timers"]) {
        require(&["java"])?;
        bench.env("KAFKA_CLASSPATH", classpath()?);
    }
    bench.args(options).run()
}

pub fn classpath() -> Result<String> {
    let folder = scratch("kafka")?;
    let (pom, fetched) = (fs::read(workspace().join(POM))?, folder.join("fetched.xml"));
    if fs::read(&fetched).ok().as_ref() != Some(&pom) {
        require(&["mvn"])?;
        // Jars of another version must not stay on the class path.
        fs::remove_dir_all(&folder)?;
        let output = format!("-DoutputDirectory={}", folder.display());
        command("mvn", &["--quiet", "--batch-mode", "--file", POM, "dependency:copy-dependencies", &output])
            .run()?;
        fs::write(fetched, pom)?;
    }
    Ok(format!("{}/*", folder.display()))
}
