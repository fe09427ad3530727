//! What an image is for, and compiling for one that is not this machine's: [`Platform`].
//!
//! The Containerfile cross-compiles because rustc often crashes under QEMU, which is how engines run
//! another architecture's programs.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::shell::{Run, command, require};
use crate::workspace;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Platform {
    #[value(name = "linux/amd64", alias = "amd64")]
    Amd64,
    #[value(name = "linux/arm64", alias = "arm64")]
    Arm64,
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "linux/{}", self.architecture())
    }
}

impl Platform {
    /// The one with this machine's architecture.
    pub fn own() -> Result<Platform> {
        match std::env::consts::ARCH {
            "x86_64" => Ok(Platform::Amd64),
            "aarch64" => Ok(Platform::Arm64),
            other => bail!("images for {other} are not supported"),
        }
    }

    /// As registries name it.
    pub fn architecture(self) -> &'static str {
        match self {
            Platform::Amd64 => "amd64",
            Platform::Arm64 => "arm64",
        }
    }

    fn processor(self) -> &'static str {
        match self {
            Platform::Amd64 => "x86_64",
            Platform::Arm64 => "aarch64",
        }
    }

    fn loader(self) -> &'static Path {
        Path::new(match self {
            Platform::Amd64 => "/lib64/ld-linux-x86-64.so.2",
            Platform::Arm64 => "/lib/ld-linux-aarch64.so.1",
        })
    }

    /// As Debian names its cross compilers and its folders of libraries.
    fn triplet(self) -> String {
        format!("{}-linux-gnu", self.processor())
    }

    /// Builds packages with Debian's cross compiler, and returns the binaries that are named after them.
    pub fn cross_compile(self, profile: &str, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let (gcc, target) = (self.triplet() + "-gcc", format!("{}-unknown-linux-gnu", self.processor()));
        require(&[&gcc, "readelf"]).with_context(|| {
            format!(
                "{self} needs crossbuild-essential-{} and `rustup target add {target}`",
                self.architecture()
            )
        })?;
        command(
            env!("CARGO"),
            &["build", "--profile", profile, "--target", &target, "--target-dir", "target"],
        )
        .args(["--config", &format!("target.{target}.linker='{gcc}'")])
        .args(packages.iter().flat_map(|package| ["--package", package]))
        .run()?;
        let folder =
            workspace().join("target").join(target).join(if profile == "dev" { "debug" } else { profile });
        Ok(packages.iter().map(|package| folder.join(package)).collect())
    }

    /// What a cross-compiled program loads, which `ldd` cannot tell: where each file belongs, and where it is.
    pub fn cross_libraries(self, program: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
        let loader = self.loader().file_name().context("the loader has no name")?.to_string_lossy();
        let mut names = vec![loader.into_owned()];
        let mut libraries = vec![(self.loader().to_owned(), self.find_library(&names[0])?)];
        let mut unread = vec![program.to_owned()];
        while let Some(file) = unread.pop() {
            for name in needed(&file)? {
                if !names.contains(&name) {
                    let source = self.find_library(&name)?;
                    libraries.push((Path::new("/lib").join(self.triplet()).join(&name), source.clone()));
                    unread.push(source);
                    names.push(name);
                }
            }
        }
        Ok(libraries)
    }

    fn find_library(self, name: &str) -> Result<PathBuf> {
        let gcc = self.triplet() + "-gcc";
        let path = PathBuf::from(command(&gcc, &[&format!("-print-file-name={name}")]).read()?.trim());
        // It repeats a name that it cannot find.
        ensure!(path.is_absolute(), "{gcc} has no {name}");
        Ok(path)
    }
}

/// The libraries that a file names, in lines like `0x01 (NEEDED) Shared library: [libc.so.6]`.
fn needed(file: &Path) -> Result<Vec<String>> {
    let listing = command("readelf", &["--dynamic"]).arg(file).read()?;
    let lines = listing.lines().filter(|line| line.contains("(NEEDED)"));
    Ok(lines.filter_map(|line| line.split(['[', ']']).nth(1)).map(String::from).collect())
}
