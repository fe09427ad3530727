//! The HTTP API and the console: [`HttpServer`].
//!
//! `serving` reads a request. It passes the `guard` against other sites' pages, and then gets a file from `assets`, or goes
//! through `login` to its endpoint in `api`. An endpoint's `input` and `output` types also describe it
//! to `openapi`.

mod api;
mod assets;
mod connection;
mod guard;
mod input;
mod login;
mod metrics;
mod openapi;
mod output;
mod paging;
mod problem;
mod routes;
mod server;
mod serving;
mod turns;

pub use server::HttpServer;
