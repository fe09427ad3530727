//! Which of a Cluster's Secrets to write, and whether its pods may take on `spec.security`: [`decide`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use tailrace_rpc::admin::parse_duration;

use super::certificates::{self, CERTIFICATE, Request, Side};
use super::external;
use super::names::{self, CLUSTER_LABEL};
use super::objects::{Kind, digest, targets};
use super::observe::Observed;
use super::plan::{Plan, Step};
use super::settings::MECHANISMS;
use crate::Environment;
use crate::conditions::{Condition, listed};
use crate::login::{self, ADMIN, Login};
use crate::resources::{Cluster, Key};
use crate::secrets::{self, AUTHORITY, Files, file};

/// A digest of a certificate's [`Request`].
const REQUEST_ANNOTATION: &str = "tailrace.dev/issued-for";
const DEFAULT_LIFETIME: Duration = Duration::from_hours(90 * 24);
const LIFETIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_hours(3650 * 24);

/// The Secrets that [`decide`] looks at.
pub fn secret_names(cluster: &Cluster) -> Vec<String> {
    let (key, security) = (Key::of(cluster), cluster.security());
    let mut all =
        vec![names::certificate_secret(&key, Side::Peer), names::authority_secret(&key, Side::Peer)];
    all.extend(security.is_on().then(|| names::admin_secret(&key)));
    if security.tls.is_some() {
        all.extend([names::trust_secret(&key), served_secret(cluster)]);
        all.extend(security.own_certificate().is_none().then(|| names::authority_secret(&key, Side::Client)));
    }
    all.extend(security.client_authority().map(Into::into));
    all
}

/// The Secret with the certificate that clients are shown.
pub fn served_secret(cluster: &Cluster) -> String {
    let issued = || names::certificate_secret(&Key::of(cluster), Side::Client);
    cluster.security().own_certificate().map_or_else(issued, Into::into)
}

/// The password in the super user's Secret, if the brokers are to have it.
pub fn admin_password<'a>(cluster: &Cluster, observed: &'a Observed) -> Option<&'a str> {
    cluster.security().authentication.as_ref()?;
    login::password_in(observed.secrets.get(&names::admin_secret(&Key::of(cluster)))?, login::PASSWORD).ok()
}

struct SecretPlanner<'a> {
    cluster: &'a Cluster,
    key: Key,
    observed: &'a Observed,
    now: Timestamp,
    plan: &'a mut Plan,
    writes: Vec<Secret>,
}

/// Returns the Secrets to write before any pod, and the reason to leave the pods as they are, if any.
/// Renewals go straight into the plan, since nothing may hold them up.
pub fn decide(
    cluster: &Cluster,
    observed: &Observed,
    environment: &Environment,
    now: Timestamp,
    plan: &mut Plan,
) -> (Vec<Secret>, Result<(), Condition>) {
    let mut planner =
        SecretPlanner { cluster, key: Key::of(cluster), observed, now, plan, writes: Vec::new() };
    let lifetime = lifetime(cluster);
    let usable = lifetime.clone().unwrap_or(DEFAULT_LIFETIME);
    let hosts = vec![format!("*.{}.svc", planner.key.namespace)];
    // Without security the peers' certificate is never renewed.
    let peer = Request { side: Side::Peer, hosts, lifetime: cluster.security().is_on().then_some(usable) };
    let peer = planner.keep_certificate(&peer);
    let clients = planner.serve_clients(environment, usable);
    (planner.writes, lifetime.and(peer).and(clients))
}

fn lifetime(cluster: &Cluster) -> Result<Duration, Condition> {
    let Some(text) = &cluster.security().certificate_lifetime else { return Ok(DEFAULT_LIFETIME) };
    let lifetime = parse_duration(text).ok().filter(|lifetime| LIFETIMES.contains(lifetime));
    lifetime
        .ok_or(Condition::no("InvalidSpec", "spec.security.certificateLifetime must be from 10s to 3650d"))
}

fn unusable(error: anyhow::Error) -> Condition {
    Condition::no("InvalidCertificate", format!("{error:#}"))
}

impl<'a> SecretPlanner<'a> {
    fn serve_clients(&mut self, environment: &Environment, lifetime: Duration) -> Result<(), Condition> {
        let security = self.cluster.security();
        let authority = security.tls.as_ref().map(|_| self.keep_served(environment, lifetime)).transpose()?;
        if let Some(name) = security.client_authority() {
            certificates::first(self.given(name)?, AUTHORITY).map_err(unusable)?;
        }
        if !security.is_on() {
            return Ok(());
        }
        let name = names::admin_secret(&self.key);
        let password = login::kept_password(self.ours(&name)?)
            .map_err(|error| Condition::no("InvalidPassword", error.to_string()))?;
        let (bootstrap, authority) = (&self.plan.bootstrap, authority.as_deref());
        let files = Login { user: ADMIN, password: Some(&password), bootstrap, security, authority }.files();
        let is_stored = self.keep(name, "admin", files)?;
        match security.authentication {
            Some(_) => self.admit_admin(is_stored.then_some(&password)),
            None => Ok(()),
        }
    }

    fn admit_admin(&mut self, stored_password: Option<&str>) -> Result<(), Condition> {
        let Some(metadata) = self.observed.metadata() else {
            let set = self.observed.object(Kind::StatefulSet, &self.key.name);
            let is_new = set.is_some_and(|set| !set["spec"]["template"].to_string().contains(MECHANISMS));
            return match is_new && self.observed.last_poll.is_some() {
                true => {
                    Err(Condition::no("WaitingForController", "turning authentication on needs a controller"))
                }
                false => Ok(()),
            };
        };
        // A controller of 0.5.0 takes no user before the first broker has registered.
        let stored_password = stored_password.filter(|_| !metadata.image.brokers.is_empty());
        let checked = stored_password.zip(self.observed.admin_logins.as_ref());
        let change =
            checked.and_then(|(password, matching)| login::credential_change(ADMIN, password, matching));
        if change.is_some() || checked.is_none() {
            self.plan
                .unapplied
                .push(Condition::no("WaitingForController", format!("{ADMIN} is being set up")));
        }
        self.plan.commands.extend(change);
        Ok(())
    }

    /// Returns the authority that clients must trust.
    fn keep_served(&mut self, environment: &Environment, lifetime: Duration) -> Result<Vec<u8>, Condition> {
        let domain = environment.domain.as_deref();
        let external = external::hosts(self.cluster, self.observed, self.plan.size);
        let served = match self.cluster.security().own_certificate() {
            Some(name) => self.check_given(name, domain, external)?.clone(),
            None => {
                let Key { namespace, name } = &self.key;
                // The wildcards let brokers be added with no new certificate.
                let zones = [domain, Some("cluster.local")].into_iter().flatten();
                let zones =
                    zones.map(|it| format!("{namespace}.svc.{it}")).chain([format!("{namespace}.svc")]);
                let hosts: BTreeSet<_> = zones
                    .flat_map(|zone| [format!("*.{zone}"), format!("{name}.{zone}")])
                    .chain([name.clone(), format!("{name}.{namespace}")])
                    .chain(external)
                    // `kubectl port-forward` shows the console at localhost.
                    .chain(
                        self.cluster
                            .spec
                            .console
                            .iter()
                            .flat_map(|it| it.hosts.iter().cloned().chain(["localhost".into()])),
                    )
                    .collect();
                let hosts = hosts.into_iter().collect();
                self.keep_certificate(&Request { side: Side::Client, hosts, lifetime: Some(lifetime) })?
            }
        };
        let authority = file(&served, AUTHORITY).map_err(unusable)?.to_vec();
        self.keep(names::trust_secret(&self.key), "ca", secrets::files([(AUTHORITY, authority.clone())]))?;
        Ok(authority)
    }

    /// What would stop a broker is an error. What stops only some clients is just reported.
    fn check_given(
        &mut self,
        name: &str,
        domain: Option<&str>,
        external: BTreeSet<String>,
    ) -> Result<&'a Secret, Condition> {
        let secret = self.given(name)?;
        let certificate =
            certificates::load(secret).and(certificates::first(secret, CERTIFICATE)).map_err(unusable)?;
        let services = targets(self.cluster, self.plan.size);
        let hosts = services.map(|(service, _)| names::client_host(&self.key, &service, domain));
        let lacking = listed(hosts.chain(external).filter(|host| !certificates::covers(&certificate, host)));
        let expired = certificates::expiry(secret).filter(|expiry| *expiry < self.now);
        let flaw =
            expired.map(|at| format!("expired at {at}")).or(lacking.map(|it| format!("does not name {it}")));
        self.plan.unapplied.extend(
            flaw.map(|flaw| Condition::no("InvalidCertificate", format!("the certificate in {name} {flaw}"))),
        );
        Ok(secret)
    }

    /// Returns the certificate's Secret as it will be.
    fn keep_certificate(&mut self, request: &Request) -> Result<Secret, Condition> {
        let name = names::certificate_secret(&self.key, request.side);
        let authority_name = names::authority_secret(&self.key, request.side);
        let component = if request.side == Side::Peer { "peer-tls" } else { "client-tls" };
        // A peer certificate that someone else supplies is theirs to renew.
        if let (Side::Peer, Err(_)) = (request.side, self.ours(&name)) {
            let given = self.given(&name)?;
            return certificates::load(given).map(|_| given.clone()).map_err(unusable);
        }
        let (live, authority) = (self.ours(&name)?, self.observed.secrets.get(&authority_name));
        let asked =
            request.lifetime.map(|it| digest(&format!("{} {}", it.as_secs(), request.hosts.join(" "))));
        let is_as_asked = live.is_some_and(|live| {
            let has_authority =
                authority.is_some_and(|it| file(it, AUTHORITY).ok() == file(live, AUTHORITY).ok());
            // Only clients' authority is replaced on sight. Brokers lose each other until all have a new one.
            live.annotations().get(REQUEST_ANNOTATION) == asked.as_ref()
                && (has_authority || request.side == Side::Peer)
        });
        let renewal = live.and_then(|live| {
            let early = request.lifetime.unwrap_or(DEFAULT_LIFETIME) / 2;
            let usable = certificates::load(live).ok().and(certificates::expiry(live));
            usable?.checked_sub(early).ok().filter(|at| *at > self.now)
        });
        if let (Some(live), Some(at), true) = (live, renewal, is_as_asked) {
            if authority.is_none() && request.lifetime.is_some() {
                let message =
                    format!("restore Secret {authority_name}, or delete {name} to have a new authority");
                self.plan.unapplied.push(Condition::no("AuthorityMissing", message));
            }
            self.renew_at(at);
            return Ok(live.clone());
        }
        let signer = match authority {
            Some(authority) => authority.clone(),
            None => {
                let files = certificates::new_authority(request.side).map_err(unusable)?;
                let new = secrets::holding(files, None, authority_name, self.labels(component));
                self.writes.push(new.clone());
                new
            }
        };
        let files = certificates::issue(request, &signer, self.now).map_err(unusable)?;
        let mut issued = secrets::holding(files, live, name, self.labels(component));
        issued.annotations_mut().remove(REQUEST_ANNOTATION);
        issued.annotations_mut().extend(asked.map(|asked| (REQUEST_ANNOTATION.into(), asked)));
        if let Some(at) = request.lifetime.and_then(|it| self.now.checked_add(it / 2).ok()) {
            self.renew_at(at);
        }
        match live.and(authority).is_some() && renewal.is_none() {
            true => self.plan.steps.push(Step::Renew(Box::new(issued.clone()))),
            false => self.writes.push(issued.clone()),
        }
        Ok(issued)
    }

    fn renew_at(&mut self, at: Timestamp) {
        self.plan.next_renewal = Some(self.plan.next_renewal.map_or(at, |other| other.min(at)));
    }

    /// Returns whether the Secret already holds these files.
    fn keep(&mut self, name: String, component: &str, files: Files) -> Result<bool, Condition> {
        let live = self.ours(&name)?;
        let is_stored = live.is_some_and(|live| live.data.as_ref() == Some(&files));
        if !is_stored {
            self.writes.push(secrets::holding(files, live, name, self.labels(component)));
        }
        Ok(is_stored)
    }

    fn ours(&self, name: &str) -> Result<Option<&'a Secret>, Condition> {
        match self.observed.secrets.get(name) {
            Some(live) if live.labels().get(CLUSTER_LABEL) != Some(&self.key.name) => {
                let message = format!("Secret {name} exists and is not this Cluster's; remove or rename it");
                Err(Condition::no("NameTaken", message))
            }
            live => Ok(live),
        }
    }

    fn given(&self, name: &str) -> Result<&'a Secret, Condition> {
        let missing = || Condition::no("WaitingForSecret", format!("there is no Secret {name}"));
        self.observed.secrets.get(name).ok_or_else(missing)
    }

    fn labels(&self, component: &str) -> BTreeMap<String, String> {
        names::kept_labels(&self.key, component)
    }
}
