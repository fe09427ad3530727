//! Lists the files under `site/` for the compiler to embed. They are served as they are written.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=site");
    let mut files = Vec::new();
    collect(Path::new("site"), &mut files)?;
    files.sort();
    let row = |file: &PathBuf| {
        let path = &file.to_string_lossy()["site".len()..];
        format!("({path:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/site\", {path:?}))),")
    };
    let table = format!("&[{}]", String::from_iter(files.iter().map(row)));
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("files.rs"), table)
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => collect(&path, files)?,
            path => files.push(path),
        }
    }
    Ok(())
}
