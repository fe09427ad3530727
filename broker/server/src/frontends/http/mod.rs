//! The HTTP API and the console: [`HttpServer`].
//!
//! A request passes the `guard` against other sites' pages, and then gets a file from `assets`, or goes through
//! `login` to its endpoint in `api`. An endpoint's `input` and `output` types also describe it to `openapi`.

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
mod turns;

use std::net::SocketAddr;
use std::sync::Arc;

use tailrace_host::Listener;

use super::context::FrontendContext;
use super::limits::{Accepted, Service, accept};

pub struct HttpServer {
    context: Arc<FrontendContext>,
    /// For people to open.
    pub url: String,
    guard: guard::Guard,
    turns: Arc<turns::Turns>,
    metrics: metrics::Metrics,
}

impl HttpServer {
    pub fn new(context: Arc<FrontendContext>, address: SocketAddr) -> HttpServer {
        let (options, env) = (&context.node.options, &context.node.env);
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let advertised = options.http.iter().flat_map(|http| &http.advertise).next();
        let address = match advertised {
            Some(advertised) => advertised.to_string(),
            None if address.ip().is_unspecified() => format!("localhost:{}", address.port()),
            None => address.to_string(),
        };
        HttpServer {
            url: format!("{scheme}://{address}"),
            guard: guard::Guard::new(options),
            turns: Arc::new(turns::Turns::new(options)),
            metrics: metrics::Metrics::new(&env.registry),
            context,
        }
    }

    pub async fn serve(self: Arc<Self>, listener: Box<dyn Listener>) {
        loop {
            let Accepted { stream, peer, slot, eviction } =
                accept(&self.context.limits, &*listener, Service::Http).await;
            self.context.node.env.spawn(eviction.or(connection::serve(self.clone(), stream, peer, slot)));
        }
    }
}
