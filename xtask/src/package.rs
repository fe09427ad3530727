//! `cargo xtask package`: what a release holds, for this machine's architecture.

use std::fs;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use clap::Args;
use sha2::{Digest, Sha256};

use crate::chart::{self, ImageName};
use crate::platform::Platform;
use crate::shell::{Run, command, is_installed, require};
use crate::{Build, cargo, image};

#[derive(Args)]
pub struct Options {
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The image's name, in its archive and as the chart's default. Left out, it is tailrace:dev
    #[arg(long, value_name = "REPOSITORY:TAG")]
    image: Option<ImageName>,
    /// Where this release's docs/runbooks.md can be read, for the alerts to link to
    #[arg(long, value_name = "URL")]
    runbook_url: Option<String>,
    /// Add a static broker. Needs musl-gcc, and Rust's musl target
    #[arg(long = "static")]
    with_static_broker: bool,
    #[command(flatten)]
    build: Build,
}

pub fn run(options: &Options) -> Result<()> {
    image::require_recent_glibc()?;
    require(&["helm"])?;
    let musl = options.with_static_broker.then(musl_target).transpose()?;
    let (out, architecture) = (absolute(&options.out)?, Platform::own()?.architecture());
    fs::create_dir_all(&out).with_context(|| format!("cannot make the folder {}", out.display()))?;

    let mut files = vec![chart::package(&out, options.image.as_ref(), options.runbook_url.as_deref())?];
    let name = options.image.as_ref().map(|image| format!("{}:{}", image.repository, image.tag));
    let archive = out.join(format!("tailrace-image-{architecture}.tar"));
    image::tailrace(&options.build.profile)?
        .named(name.as_deref().unwrap_or(image::NAME))
        .write_archive(&archive)?;
    files.push(archive);
    if let Some(target) = musl {
        let broker = out.join(format!("tailrace-linux-{architecture}"));
        fs::copy(cargo::broker_for(&target, &options.build.profile)?, &broker)
            .with_context(|| format!("cannot write {}", broker.display()))?;
        files.push(broker);
    }
    let checksums = files.iter().map(|file| checksum_line(file)).collect::<Result<String>>()?;
    print!("{checksums}");
    Ok(fs::write(out.join("SHA256SUMS"), checksums)?)
}

/// musl, because a static glibc can crash when it resolves names. Fails before any work is done.
fn musl_target() -> Result<String> {
    let target = format!("{}-unknown-linux-musl", std::env::consts::ARCH);
    ensure!(is_installed("musl-gcc"), "--static needs musl-gcc, which Debian and Ubuntu have in musl-tools");
    let libraries = command("rustc", &["--print", "target-libdir", "--target", &target]).read()?;
    ensure!(Path::new(libraries.trim()).is_dir(), "--static needs `rustup target add {target}`");
    Ok(target)
}

/// As `sha256sum --check` reads it.
fn checksum_line(file: &Path) -> Result<String> {
    let name = file.file_name().context("a file has no name")?;
    Ok(format!("{:x}  {}\n", Sha256::digest(fs::read(file)?), name.display()))
}
