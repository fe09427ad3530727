//! The console: a browser's client of the HTTP API. Its source is `site/`, which needs no build.

/// Each file's path on the HTTP port, and its content.
pub static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
