//! `cargo xtask image`, and container images made without a container engine: [`Image`].
//!
//! An image holds the ordinary binaries and the few libraries that they load. Static linking would
//! cost a second build, and a static glibc can crash when it resolves names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use clap::Args;
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::engine::Engine;
use crate::platform::Platform;
use crate::shell::{Run, command};
use crate::{Build, cargo};

/// What Kubernetes makes of `tailrace:dev`. Podman would put a bare name under `localhost/`.
pub const NAME: &str = "docker.io/library/tailrace:dev";
const USER: u64 = 65532;
const BIN: &str = "usr/local/bin";
/// Where a broker looks for the authorities that vouch for an object store.
const AUTHORITIES: &str = "etc/ssl/certs/ca-certificates.crt";

#[derive(Args)]
pub struct Options {
    #[arg(long, value_name = "FILE.tar")]
    out: PathBuf,
    /// What the nodes run. Left out, it has this machine's architecture
    #[arg(long)]
    platform: Option<Platform>,
    /// Never use Docker or Podman. Another platform then needs Debian's cross compiler
    #[arg(long)]
    no_engine: bool,
    #[command(flatten)]
    build: Build,
}

pub struct Image {
    name: String,
    platform: Platform,
    entrypoint: String,
    /// Paths have no leading slash.
    files: BTreeMap<PathBuf, Vec<u8>>,
}

pub fn run(options: &Options) -> Result<()> {
    let (out, profile) = (absolute(&options.out)?, &options.build.profile);
    ensure!(
        !out.is_dir() && out.parent().is_some_and(Path::is_dir),
        "--out must name a file in a folder that exists, which {} does not",
        out.display()
    );
    let platform = options.platform.map_or_else(Platform::own, Ok)?;
    let is_own = Platform::own().is_ok_and(|own| own == platform);
    if is_own && has_recent_glibc() {
        tailrace(profile)?.write_archive(&out)
    } else if options.no_engine {
        cross_compiled(platform, profile)?.write_archive(&out)
    } else {
        let engine =
            Engine::find().with_context(|| format!("this machine cannot build for {platform} itself"))?;
        engine.build_archive(Some(platform), profile, &out)?;
        eprintln!("Wrote {NAME} for {platform} to {}", out.display());
        Ok(())
    }
}

pub fn tailrace(profile: &str) -> Result<Image> {
    require_recent_glibc()?;
    Image::of(NAME, &cargo::product(profile)?)
}

fn cross_compiled(platform: Platform, profile: &str) -> Result<Image> {
    require_recent_glibc()?;
    let programs = platform.cross_compile(profile, &["tailrace", "tailrace-operator"])?;
    Image::assemble(NAME, platform, &programs, |program| platform.cross_libraries(program))
}

/// From 2.34 on, glibc needs no further libraries to resolve names.
fn has_recent_glibc() -> bool {
    let Ok(output) = command("getconf", &["GNU_LIBC_VERSION"]).output() else { return false };
    let version = String::from_utf8_lossy(&output.stdout);
    version.trim().strip_prefix("glibc 2.").and_then(|minor| minor.parse::<u32>().ok()) >= Some(34)
}

/// Fails before any work is done.
pub fn require_recent_glibc() -> Result<()> {
    ensure!(
        has_recent_glibc(),
        "this needs Linux with glibc 2.34 or later; elsewhere, `cargo xtask image --out FILE.tar` builds the \
         image with Docker or Podman"
    );
    Ok(())
}

impl Image {
    /// An image of this machine's `programs`, of which the first is the entrypoint.
    pub fn of(name: &str, programs: &[PathBuf]) -> Result<Image> {
        require_recent_glibc()?;
        Image::assemble(name, Platform::own()?, programs, own_libraries)
    }

    /// `libraries` says where each file that a program loads belongs, and where it is now.
    fn assemble(
        name: &str,
        platform: Platform,
        programs: &[PathBuf],
        libraries: impl Fn(&Path) -> Result<Vec<(PathBuf, PathBuf)>>,
    ) -> Result<Image> {
        let mut files = BTreeMap::from([
            ("etc/nsswitch.conf".into(), b"hosts: files dns\n".to_vec()),
            (AUTHORITIES.into(), public_authorities().into_bytes()),
        ]);
        let mut installed = Vec::new();
        for program in programs {
            let path = Path::new(BIN).join(program.file_name().context("a program has no name")?);
            installed.push(format!("/{}", path.display()));
            files.insert(path, fs::read(program)?);
            for (library, source) in libraries(program)? {
                files.insert(library.strip_prefix("/")?.into(), fs::read(source)?);
            }
        }
        Ok(Image { name: name.into(), platform, entrypoint: installed.remove(0), files })
    }

    pub fn named(self, name: &str) -> Image {
        Image { name: name.into(), ..self }
    }

    /// In the format of `docker save`, which containerd and kind import too.
    pub fn write_archive(&self, out: &Path) -> Result<()> {
        let layer = self.layer()?;
        let config = json!({
            "architecture": self.platform.architecture(),
            "os": "linux",
            "config": {
                "Entrypoint": [self.entrypoint],
                "Env": [format!("PATH=/{BIN}")],
                "User": format!("{USER}:{USER}"),
                "WorkingDir": "/",
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{:x}", Sha256::digest(&layer))]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]);

        let mut archive =
            Builder::new(File::create(out).with_context(|| format!("cannot write {}", out.display()))?);
        append(&mut archive, "layer.tar".as_ref(), Some(&layer), 0)?;
        append(&mut archive, "config.json".as_ref(), Some(config.to_string().as_bytes()), 0)?;
        append(&mut archive, "manifest.json".as_ref(), Some(manifest.to_string().as_bytes()), 0)?;
        archive.finish()?;
        eprintln!("Wrote {} to {} ({} MB)", self.name, out.display(), layer.len() / 1_000_000);
        Ok(())
    }

    fn layer(&self) -> Result<Vec<u8>> {
        let mut layer = Builder::new(Vec::new());
        // The broker's default data folder.
        append(&mut layer, "data".as_ref(), None, USER)?;
        let folders: BTreeSet<_> = self.files.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in folders.into_iter().filter(|folder| *folder != Path::new("")) {
            append(&mut layer, folder, None, 0)?;
        }
        for (path, content) in &self.files {
            append(&mut layer, path, Some(content), 0)?;
        }
        Ok(layer.into_inner()?)
    }
}

/// Mozilla's, in PEM. The building machine's own may include one that no user should trust.
fn public_authorities() -> String {
    let mut pem = String::new();
    for certificate in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
        let lines = Vec::from_iter(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
        pem += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    pem
}

/// Adds a file, or without content a folder. It has no date, so equal binaries give equal images.
fn append(archive: &mut Builder<impl Write>, path: &Path, content: Option<&[u8]>, owner: u64) -> Result<()> {
    let mut header = Header::new_gnu();
    header.set_entry_type(if content.is_some() { EntryType::Regular } else { EntryType::Directory });
    header.set_size(content.map_or(0, <[u8]>::len) as u64);
    header.set_mode(0o755);
    header.set_uid(owner);
    header.set_gid(owner);
    header.set_mtime(0);
    Ok(archive.append_data(&mut header, path, content.unwrap_or_default())?)
}

/// The loader and the libraries, which belong where they are.
fn own_libraries(program: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let listing = command("ldd", &[]).arg(program).env_remove("LD_LIBRARY_PATH").read()?;
    ensure!(!listing.contains("not found"), "{} lacks a library:\n{listing}", program.display());
    let paths = listing.split_whitespace().filter(|word| word.starts_with('/'));
    Ok(paths.map(|path| (path.into(), path.into())).collect())
}
