//! Every decision about a User, without I/O: [`plan`], and [`revocation`] once it is gone.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tailrace_metadata::Command;
use tailrace_metadata::access_keys::ROCKETMQ_FORMAT;
use tailrace_metadata::acls::{ANONYMOUS, USER};
use tailrace_metadata::owners::Owner;
use tailrace_metadata::quotas::Flow;
use tailrace_metadata::users::Mechanism;
use tailrace_rpc::watch::{Mechanisms, RedactedImage};

use super::access::{self, Rates};
use super::access_key::{self, SECRET_KEY, SecretKey};
use super::owners::Entry;
use crate::cluster::{self, CLUSTER_LABEL};
use crate::conditions::{Condition, Event, READY};
use crate::context::OPERATOR;
use crate::login::{self, ADMIN, Login, PASSWORD};
use crate::resources::{Cluster, KafkaResource, Key, User, UserStatus};
use crate::secrets::{self, AUTHORITY};
use crate::tenants::Tenant;
use crate::{Environment, ownership};

const LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/managed-by", OPERATOR), ("app.kubernetes.io/component", "user")];

#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub cluster: &'a Cluster,
    pub image: &'a RedactedImage,
    /// The recorded owner of the user that the resource names.
    pub entry: Option<&'a Entry>,
    pub secrets: &'a Secrets,
    /// For each of [`Secrets::passwords`], the mechanisms by which the user logs in with it.
    pub matching: &'a BTreeMap<String, Mechanisms>,
    pub environment: &'a Environment,
}

impl Observed<'_> {
    /// A password that is in no Secret yet is new, and so matches nothing.
    fn matching(&self, password: &str) -> &Mechanisms {
        static NONE: Mechanisms = Mechanisms::new();
        self.matching.get(password).unwrap_or(&NONE)
    }
}

#[derive(Default)]
pub struct Secrets {
    /// The one that the User makes.
    pub own: Option<Secret>,
    /// The one that `passwordFrom` names.
    pub source: Option<Secret>,
    /// The Cluster's, with the authority that clients trust.
    pub trust: Option<Secret>,
    /// Why they could not be read.
    pub failure: Option<String>,
}

impl Secrets {
    /// Those that the plan may compare with the user's.
    pub fn passwords(&self, user: &User) -> BTreeSet<&str> {
        let given = self.source.as_ref().zip(user.spec.password_from.as_ref().map(|from| from.key.as_str()));
        let places = self.own.as_ref().map(|own| (own, PASSWORD)).into_iter().chain(given);
        places.filter_map(|(secret, key)| login::password_in(secret, key).ok()).collect()
    }
}

/// In the order in which it is carried out.
#[derive(Debug)]
pub struct Plan {
    pub entry: Option<Entry>,
    pub secret: Option<Secret>,
    /// ACLs, quotas and revoked keys, whatever becomes of the Secret.
    pub commands: Vec<(Command, Event)>,
    /// The password and the access key, only once the Secret holds them.
    pub credentials: Vec<(Command, Event)>,
    /// What holds afterwards.
    pub condition: Condition,
}

impl Plan {
    pub fn has_work(&self) -> bool {
        self.entry.is_some()
            || self.secret.is_some()
            || !self.credentials.is_empty()
            || !self.commands.is_empty()
    }
}

/// What to do, or else why nothing can be done.
pub fn plan(user: &User, observed: &Observed<'_>) -> Result<Plan, Condition> {
    let (Observed { cluster, image, entry: earlier, .. }, name) = (*observed, user.kafka_name());
    check_ownership(user, observed)?;
    // The first registration settles the format, and so where owners are kept.
    if image.brokers.is_empty() {
        return Err(Condition::no("WaitingForCluster", "no broker has registered yet"));
    }
    let ((acls, allowed), asked) = (access::acls(user, cluster, image), access::rates(user));
    let (login, live_rates) = (login(user, observed), access::live_rates(name, image));
    let mut rates = asked.clone().unwrap_or_else(|_| live_rates.clone());
    let limited = access::limit(&mut rates, user, cluster);
    let flaw = allowed.err().or(asked.err()).or(limited.err()).or(login.as_ref().err().cloned());
    // A flaw stops a newcomer. For an owner it must not keep access from being taken away.
    if let (None, Some(flaw)) = (earlier, &flaw) {
        return Err(flaw.clone());
    }
    let was_set = |flow: &Flow| {
        earlier.is_some_and(|it| it.owner.quotas.contains(flow)) && live_rates.contains_key(flow)
    };
    let Key { namespace, name: resource } = Key::of(user);
    let owner = Owner {
        namespace,
        name: resource,
        acls: user.spec.access.is_some()
            || earlier.is_some_and(|it| it.owner.acls) && !access::live_acls(name, image).is_empty(),
        quotas: [Flow::Produce, Flow::Fetch]
            .into_iter()
            .filter(|it| rates.contains_key(it) || was_set(it))
            .collect(),
    };
    let entry = Entry { user: name.into(), owner };
    // While the Secret cannot be had, nothing tells which key is in it.
    let knows_key = login.is_ok() || user.spec.rocketmq.is_none();
    let Credentials { password, key, secret } = login.unwrap_or_default();
    let revoked =
        access_key::obsolete(name, key.as_ref(), image).into_iter().filter(|_| knows_key).map(|id| {
            let event = Event::normal("AccessKeyRevoked", format!("revoked access key {id} of {name}"));
            (Command::SetAccessKey(id, None), event)
        });
    let changes = [
        (access::acl_change(name, &acls, image).filter(|_| entry.owner.acls), "AccessSet", "the ACLs"),
        (access::quota_change(name, &rates, &entry.owner.quotas, image), "QuotasSet", "the quotas"),
    ];
    let commands = changes.into_iter().filter_map(|(command, reason, what)| {
        Some((command?, Event::normal(reason, format!("set {what} of {name}"))))
    });
    let is_replaced = earlier.is_none()
        && password.as_ref().is_some_and(|it| login::has_another(name, observed.matching(it), image));
    let event = match is_replaced {
        true if !user.spec.replace_password => {
            let remedy = "keep it with passwordFrom, or set replacePassword: true and shut out its clients";
            return Err(Condition::no("Conflict", format!("{name} already has another password; {remedy}")));
        }
        true => Event::warning("PasswordReplaced", format!("replaced the password that {name} had")),
        false => Event::normal("PasswordSet", format!("set the password of {name}")),
    };
    let password = password.and_then(|it| login::credential_change(name, &it, observed.matching(&it)));
    let key = key.and_then(|key| key.registration(name, image));
    let key =
        key.map(|command| (command, Event::normal("AccessKeySet", format!("gave {name} an access key"))));
    let plan = Plan {
        commands: commands.chain(revoked).collect(),
        credentials: password.zip(Some(event)).into_iter().chain(key).collect(),
        entry: Some(entry).filter(|entry| Some(entry) != earlier),
        secret,
        condition: flaw.unwrap_or_else(|| readiness(user, cluster, image)),
    };
    if plan.has_work() {
        ownership::check_not_paused(cluster)?;
    }
    Ok(plan)
}

fn check_ownership(user: &User, observed: &Observed<'_>) -> Result<(), Condition> {
    let (Observed { cluster, image, entry, .. }, name) = (*observed, user.kafka_name());
    ownership::check_allowed(user, cluster)?;
    if [ADMIN, ANONYMOUS].contains(&name) {
        return Err(Condition::no("NotAllowed", format!("the name {name} is reserved")));
    }
    // Whoever sets the password of a name gets all that the name has been given, whatever its prefix.
    let is_in_use = || {
        let configured = cluster.spec.config.as_text().unwrap_or_default().remove(cluster::SUPER_USERS);
        let is_taken = image.users().contains_key(name)
            || image.access_keys_of(name).next().is_some()
            || !access::live_acls(name, image).is_empty();
        // This finds the owner again if its entry has been lost, as it can be before format 5.
        let kept = observed.secrets.own.as_ref().and_then(|own| login::password_in(own, PASSWORD).ok());
        configured.is_some_and(|all| all.split(';').any(|it| it.trim().strip_prefix(USER) == Some(name)))
            || is_taken && kept.is_none_or(|it| !login::is_set(observed.matching(it)))
    };
    match entry.map(Entry::resource) {
        Some(owner) if owner != Key::of(user) => {
            Err(Condition::no("Conflict", format!("User {owner} already manages {name}")))
        }
        None if ownership::is_guest(user) && is_in_use() => Err(Condition::no(
            "Conflict",
            format!("{name} already has a login or rights; only the Cluster's namespace can adopt it"),
        )),
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Credentials {
    password: Option<String>,
    key: Option<SecretKey>,
    /// If it has to be written.
    secret: Option<Secret>,
}

fn login(user: &User, observed: &Observed<'_>) -> Result<Credentials, Condition> {
    let (Secrets { own, source, trust, failure }, security) = (observed.secrets, observed.cluster.security());
    if let Some(why) = failure {
        return Err(Condition::no("ApplyFailed", why));
    }
    if own.as_ref().is_some_and(|own| !is_a_users(own)) {
        let message =
            format!("Secret {} exists and is not a User's; remove or rename it", user.secret_name());
        return Err(Condition::no("NameTaken", message));
    }
    let password = match (&user.spec.password_from, source) {
        _ if !user.has_password() => Ok(None),
        (None, _) => login::kept_password(own.as_ref()).map(Some),
        (Some(from), None) => {
            return Err(Condition::no("WaitingForSecret", format!("there is no Secret {}", from.name)));
        }
        (Some(from), Some(source)) if source.labels().contains_key(CLUSTER_LABEL) => {
            Err(anyhow::anyhow!("Secret {} belongs to a Cluster", from.name))
        }
        (Some(from), Some(source)) => login::password_in(source, &from.key).map(|it| Some(it.into())),
    };
    let password = password.map_err(|error| Condition::no("InvalidPassword", error.to_string()))?;
    let authority = security.tls.as_ref().map(|_| {
        let authority = trust.as_ref().and_then(|trust| secrets::file(trust, AUTHORITY).ok());
        authority
            .ok_or(Condition::no("WaitingForCluster", "the Cluster has no certificate yet; see its status"))
    });
    let login = Login {
        user: user.kafka_name(),
        password: password.as_deref(),
        bootstrap: &cluster::bootstrap(observed.cluster, observed.environment),
        security,
        authority: authority.transpose()?,
    };
    let key = (user.spec.rocketmq.is_some() && observed.image.format() >= ROCKETMQ_FORMAT)
        .then(|| SecretKey::kept(user.kafka_name(), own.as_ref(), observed.image));
    let mut files = login.files();
    files.extend(
        key.iter()
            .flat_map(|key| key.files(cluster::rocketmq_endpoint(observed.cluster, observed.environment))),
    );
    let files = Some(files).filter(|files| match own.as_ref().and_then(|own| own.data.as_ref()) {
        // Clients that already mount it are not sent to a port that is still closed.
        Some(held) if awaits_tls(observed.cluster, observed.image) => {
            [PASSWORD, SECRET_KEY].into_iter().any(|name| held.get(name) != files.get(name))
        }
        held => held != Some(files),
    });
    let labels = LABELS.map(|(name, value)| (name.into(), value.into())).into();
    let secret = files.map(|files| secrets::holding(files, own.as_ref(), user.secret_name(), labels));
    Ok(Credentials { password, key, secret })
}

fn is_a_users(secret: &Secret) -> bool {
    LABELS.iter().all(|(name, value)| secret.labels().get(*name).is_some_and(|it| it == value))
}

fn awaits_tls(cluster: &Cluster, image: &RedactedImage) -> bool {
    cluster.security().tls.is_some() && image.brokers.values().any(|broker| broker.tls_address.is_none())
}

/// The condition of a User that is applied.
fn readiness(user: &User, cluster: &Cluster, image: &RedactedImage) -> Condition {
    let security = cluster.security();
    if security.authentication.is_none() {
        let message = "the user is set up, but has no effect until the Cluster has security.authentication";
        Condition::no("AuthenticationOff", message)
    } else if awaits_tls(cluster, image) {
        Condition::no("WaitingForCluster", "not every broker serves TLS yet")
    } else {
        check_rocketmq(user, cluster, image).err().unwrap_or(Condition::yes("Applied", "the spec is applied"))
    }
}

fn check_rocketmq(user: &User, cluster: &Cluster, image: &RedactedImage) -> Result<(), Condition> {
    if user.spec.rocketmq.is_none() {
        return cluster::ROCKETMQ.check_not_bare(user);
    }
    let format = image.require_format(ROCKETMQ_FORMAT, "an access key");
    format.map_err(|refusal| Condition::no("NotFinalized", refusal.message))?;
    if cluster.spec.rocketmq.is_none() {
        let message = "the access key is set up, but has no effect until the Cluster has spec.rocketmq";
        Err(Condition::no("RocketMqOff", message))
    } else if cluster.status.as_ref().is_none_or(|status| status.rocketmq_endpoint.is_none()) {
        Err(Condition::no("WaitingForCluster", "no broker has the port for RocketMQ's clients yet"))
    } else {
        Ok(())
    }
}

/// `owns` says whether this resource is the recorded owner, if that could be read.
pub fn status(user: &User, condition: &Condition, owns: Option<bool>, now: Timestamp) -> UserStatus {
    let (earlier, generation) = (user.status.clone().unwrap_or_default(), user.metadata.generation);
    let owns = owns.unwrap_or(user.is_owner() && !ownership::is_turned_away(condition));
    UserStatus {
        observed_generation: generation,
        conditions: vec![condition.for_status(READY, &earlier.conditions, generation, now)],
        user_name: owns.then(|| user.kafka_name().into()),
        secret_name: owns.then(|| user.secret_name()),
    }
}

/// Whether an entry's resource, which exists, still has a right to it. `None` is one that is unreadable.
pub fn is_upheld(entry: &Entry, owner: Option<&User>, cluster: &Cluster) -> bool {
    Tenant { cluster, namespace: &entry.owner.namespace }.check_name(&entry.user).is_ok()
        && owner.is_none_or(|owner| owner.kafka_name() == entry.user && owner.cluster() == Key::of(cluster))
}

/// Takes away the password and every access key, and whatever else the resource had set.
pub fn revocation(entry: &Entry, cluster: &Key, image: &RedactedImage) -> Vec<Command> {
    let user = entry.user.as_str();
    // An ACL that stayed would keep another namespace from having the name again.
    let takes_acls = entry.owner.acls || entry.owner.namespace != cluster.namespace;
    let removal = Command::AlterUser(user.into(), Mechanism::ALL.map(|it| (it, None)).into());
    let commands = [
        image.users().contains_key(user).then_some(removal),
        access::acl_change(user, &BTreeSet::new(), image).filter(|_| takes_acls),
        access::quota_change(user, &Rates::new(), &entry.owner.quotas, image),
    ];
    let keys = image.access_keys_of(user).map(|id| Command::SetAccessKey(id.into(), None));
    keys.chain(commands.into_iter().flatten()).collect()
}
