//! What the port's connections share: [`HttpServer`].

use std::net::SocketAddr;
use std::sync::Arc;

use super::{guard, metrics, turns};
use crate::frontends::FrontendContext;

pub struct HttpServer {
    pub(super) context: Arc<FrontendContext>,
    /// For people to open.
    pub url: String,
    pub(super) guard: guard::Guard,
    pub(super) turns: Arc<turns::Turns>,
    pub(super) metrics: metrics::Metrics,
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
}
