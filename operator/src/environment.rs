//! How the operator was installed: [`Environment`].

use clap::Args;

#[derive(Args, Clone, Debug, Default)]
pub struct Environment {
    /// The image of brokers whose Cluster names none
    #[arg(long, value_name = "IMAGE")]
    pub broker_image: String,
    /// Manage only these namespaces
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Kubernetes' DNS domain, to add to the addresses that clients are told
    #[arg(long = "cluster-domain", value_name = "DOMAIN")]
    pub domain: Option<String>,
    /// The API server's Service address, which shows whether Kubernetes uses IPv6
    #[arg(long, env = "KUBERNETES_SERVICE_HOST", default_value = "", hide = true)]
    pub service_host: String,
    /// The namespace that the operator runs in
    #[arg(skip)]
    pub own_namespace: String,
    /// It gives each namespace's pods their user and group ids, and refuses others
    #[arg(skip)]
    pub is_openshift: bool,
}

impl Environment {
    pub fn manages(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|name| name == namespace)
    }

    /// What a pod listens on. `[::]` takes both families, but not every IPv4 node has it.
    pub fn any_address(&self) -> &'static str {
        if self.service_host.contains(':') { "[::]" } else { "0.0.0.0" }
    }
}
