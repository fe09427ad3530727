//! A broker's pod template.
//!
//! The template holds neither the number of brokers nor their addresses, so scaling restarts nothing.

use std::time::Duration;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::certificates::{CERTIFICATE, KEY, Side};
use super::names::{
    self, CLIENT_PORT, CLUSTER_LABEL, EXTERNAL_PORT, METRICS_PORT, PEER_PORT, RESTART_ANNOTATION, TLS_PORT,
};
use super::objects::digest;
use super::optional_ports::{CONSOLE, console_addresses};
use super::plan::Plan;
use super::security::served_secret;
use super::settings::Settings;
use crate::Environment;
use crate::login::PROPERTIES;
use crate::resources::{Cluster, Key};
use crate::secrets::AUTHORITY;

pub const SETTINGS_FILE: &str = "server.properties";
const SETTINGS_FOLDER: &str = "/etc/tailrace";
const TLS_FOLDER: &str = "/etc/tailrace-peer";
const SERVED_FOLDER: &str = "/etc/tailrace-tls";
const CLIENT_AUTHORITY_FOLDER: &str = "/etc/tailrace-client-ca";
pub const REGISTRY_FOLDER: &str = "/etc/tailrace-schema-registry";
const ADMIN_FOLDER: &str = "/etc/tailrace-admin";
/// What `cargo xtask image` builds. No registry has it, so no node should ask one for it.
const LOCAL_IMAGE: &str = "tailrace:dev";
const USER: u32 = 65532;

const LEAST_GRACE: Duration = Duration::from_secs(30);
/// For syncing the logs after the hand-over has run out of time.
const SYNC_ALLOWANCE: Duration = Duration::from_secs(15);

/// Fails if `spec.podTemplate` is no pod template. `live` is the StatefulSet.
pub fn template(
    cluster: &Cluster,
    settings: &Settings,
    plan: &Plan,
    environment: &Environment,
    live: Option<&Value>,
) -> Result<Value, String> {
    let mut own = own_template(cluster, settings, plan, environment);
    if let Some(digest) = &plan.buckets.keys_digest {
        own["metadata"]["annotations"]["tailrace.dev/bucket-keys"] = json!(digest);
    }
    // Removing the annotation orders nothing.
    let earlier =
        live.and_then(|set| set["spec"]["template"]["metadata"]["annotations"][RESTART_ANNOTATION].as_str());
    if let Some(order) = cluster.annotations().get(RESTART_ANNOTATION).map(String::as_str).or(earlier) {
        own["metadata"]["annotations"][RESTART_ANNOTATION] = order.into();
    }
    let Some(given) = &cluster.spec.pod_template else { return Ok(own) };
    let parse = |template: &Value| {
        serde_json::from_value::<PodTemplateSpec>(template.clone()).map_err(|error| error.to_string())
    };
    let overrides = parse(given)?;
    if let Some(path) = dropped_field(given, &json!(overrides)) {
        return Err(format!("a pod template has no field {path:?}"));
    }
    let mut merged = parse(&own)?;
    merged.merge_from(overrides);
    // Services and the scrape configuration select by these.
    merged.merge_from(parse(&json!({"metadata": own["metadata"]}))?);
    Ok(json!(merged))
}

/// Parsing passes over unknown fields, which would hide a typing mistake.
fn dropped_field(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match kept.get(name) {
            Some(kept) => dropped_field(value, kept).map(|path| format!("{name}.{path}")),
            None => (!value.is_null()).then(|| name.clone()),
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(n, item)| dropped_field(item, &kept[n])),
        _ => None,
    }
}

/// Each Secret's volume, and the folder where it is mounted. With `subPath` it would never be refreshed.
fn secret_volumes(cluster: &Cluster, key: &Key) -> Vec<(Value, &'static str)> {
    let volume = |name: &str, secret: &str| {
        let secret = json!({"secretName": secret, "defaultMode": 0o440});
        json!({"name": name, "secret": secret})
    };
    let security = cluster.security();
    let mut all = vec![(volume("peer-tls", &names::certificate_secret(key, Side::Peer)), TLS_FOLDER)];
    all.extend(security.tls.as_ref().map(|_| (volume("client-tls", &served_secret(cluster)), SERVED_FOLDER)));
    all.extend(security.client_authority().map(|name| {
        // That Secret may also hold the authority's key.
        let mut volume = volume("client-ca", name);
        volume["secret"]["items"] = json!([{"key": AUTHORITY, "path": AUTHORITY}]);
        (volume, CLIENT_AUTHORITY_FOLDER)
    }));
    all.extend(cluster.spec.schema_registry.as_ref().and_then(|it| it.secret_name.as_ref()).map(|name| {
        // It may lack any of these keys, and brokers must start even without it.
        let mut volume = volume("schema-registry", name);
        volume["secret"]["items"] =
            json!(["username", "password", AUTHORITY].map(|key| json!({"key": key, "path": key})));
        volume["secret"]["optional"] = true.into();
        (volume, REGISTRY_FOLDER)
    }));
    all.extend(security.is_on().then(|| (volume("admin", &names::admin_secret(key)), ADMIN_FOLDER)));
    all
}

fn own_template(cluster: &Cluster, settings: &Settings, plan: &Plan, environment: &Environment) -> Value {
    let key = Key::of(cluster);
    let brokers = json!({"matchLabels": {CLUSTER_LABEL: key.name}});
    let apart = |label: &str| json!({"weight": 100, "podAffinityTerm": {"topologyKey": label, "labelSelector": brokers}});
    let grace = LEAST_GRACE.max(settings.checked.shutdown_timeout + SYNC_ALLOWANCE);
    let mut volumes = vec![json!({"name": "settings", "configMap": {"name": names::config_map(&key)}})];
    volumes.extend(secret_volumes(cluster, &key).into_iter().map(|(volume, _)| volume));
    let mut security = json!({
        "runAsNonRoot": true,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    for id in ["runAsUser", "runAsGroup", "fsGroup"].into_iter().filter(|_| !environment.is_openshift) {
        security[id] = USER.into();
    }
    json!({
        "metadata": {
            "labels": names::labels(&key, "broker"),
            // A broker reads its file once, so a new one makes its pod outdated.
            "annotations": {"tailrace.dev/settings": digest(&settings.file)},
        },
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": grace.as_secs(),
            "securityContext": security,
            // Preferences only: a rule could strand a pod whose volume is tied to one node.
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
                apart(&cluster.spec.rack_label),
                apart("kubernetes.io/hostname"),
            ]}},
            "topologySpreadConstraints": [{
                "topologyKey": cluster.spec.rack_label,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": brokers,
            }],
            "containers": [container(cluster, &key, settings, plan, environment)],
            "volumes": volumes,
        },
    })
}

fn container(
    cluster: &Cluster,
    key: &Key,
    settings: &Settings,
    plan: &Plan,
    environment: &Environment,
) -> Value {
    let (any, security, optional) = (environment.any_address(), cluster.security(), &plan.optional_ports);
    let host = names::client_host(key, "$(POD_NAME)", environment.domain.as_deref());
    let mut flags = vec![
        ("--id", "$(ORDINAL)".to_string()),
        ("--data-dir", "/data".into()),
        ("--listen", format!("{any}:{CLIENT_PORT}")),
        ("--advertise", format!("{host}:{CLIENT_PORT}")),
        ("--peer-listen", format!("{any}:{PEER_PORT}")),
        ("--peer-advertise", names::address(key, "$(POD_NAME)", PEER_PORT)),
        ("--metrics-listen", format!("{any}:{METRICS_PORT}")),
        ("--peers", names::address(key, &key.name, PEER_PORT)),
        ("--peer-cert", format!("{TLS_FOLDER}/{CERTIFICATE}")),
        ("--peer-key", format!("{TLS_FOLDER}/{KEY}")),
        ("--peer-ca", format!("{TLS_FOLDER}/{AUTHORITY}")),
        ("--config", format!("{SETTINGS_FOLDER}/{SETTINGS_FILE}")),
    ];
    let mut ports = vec![("kafka", CLIENT_PORT), ("peer", PEER_PORT), ("metrics", METRICS_PORT)];
    if cluster.spec.external.is_some() {
        flags.push(("--external-listen", format!("{any}:{EXTERNAL_PORT}")));
        ports.push(("external", EXTERNAL_PORT));
    }
    // RocketMQ's port advertises nothing, so each client is sent back to the address that it came by.
    for port in optional {
        flags.push((port.flag, format!("{any}:{}", port.number)));
        ports.push((port.name, port.number));
    }
    flags.extend(
        optional.contains(&CONSOLE).then(|| ("--http-advertise", console_addresses(cluster, environment))),
    );
    if security.tls.is_some() {
        flags.extend([
            ("--tls-listen", format!("{any}:{TLS_PORT}")),
            ("--tls-advertise", format!("{host}:{TLS_PORT}")),
            ("--tls-cert", format!("{SERVED_FOLDER}/{CERTIFICATE}")),
            ("--tls-key", format!("{SERVED_FOLDER}/{KEY}")),
        ]);
        ports.push(("kafka-tls", TLS_PORT));
    }
    if security.client_authority().is_some() {
        flags.push(("--tls-client-ca", format!("{CLIENT_AUTHORITY_FOLDER}/{AUTHORITY}")));
    }
    let given = settings.arguments.iter().map(|(name, value)| ("--set", format!("{name}={value}")));
    // Kubernetes would expand $(NAME).
    flags.extend(given.chain(plan.buckets.flags()).map(|(flag, value)| (flag, value.replace('$', "$$"))));
    if let Some(logging) = &cluster.spec.logging {
        flags.push(("--log-level", format!("{:?}", logging.level).to_lowercase()));
        flags.push(("--log-format", format!("{:?}", logging.format).to_lowercase()));
    }
    let mut args = vec!["serve", "--managed"];
    args.extend(flags.iter().flat_map(|(flag, value)| [*flag, value.as_str()]));
    let ports = ports.iter().map(|(name, port)| json!({"name": name, "containerPort": port}));
    let resources = match &cluster.spec.resources {
        Some(resources) => json!(resources),
        None => json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}}),
    };
    let field =
        |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let mut env = vec![
        field("POD_NAME", "metadata.name"),
        field("ORDINAL", "metadata.labels['apps.kubernetes.io/pod-index']"),
    ];
    // For the commands that people run in the pod.
    let peer = [
        ("TAILRACE_PEER", names::address(key, "$(POD_NAME)", PEER_PORT)),
        ("TAILRACE_PEER_CERT", format!("{TLS_FOLDER}/{CERTIFICATE}")),
        ("TAILRACE_PEER_KEY", format!("{TLS_FOLDER}/{KEY}")),
        ("TAILRACE_PEER_CA", format!("{TLS_FOLDER}/{AUTHORITY}")),
    ];
    env.extend(peer.map(|(name, value)| json!({"name": name, "value": value})));
    if security.is_on() {
        args.extend(security.allow_plaintext.then_some("--allow-plaintext"));
        args.extend(cluster.spec.external.iter().filter(|it| it.insecure).map(|_| "--insecure-external"));
        env.extend([
            json!({"name": "TAILRACE_BOOTSTRAP", "value": format!("{host}:{}", names::client_port(cluster))}),
            json!({"name": "TAILRACE_COMMAND_CONFIG", "value": format!("{ADMIN_FOLDER}/{PROPERTIES}")}),
        ]);
    }
    let mut mounts = vec![
        json!({"name": names::DATA_VOLUME, "mountPath": "/data"}),
        json!({"name": "settings", "mountPath": SETTINGS_FOLDER, "readOnly": true}),
    ];
    for (volume, folder) in secret_volumes(cluster, key) {
        mounts.push(json!({"name": volume["name"], "mountPath": folder, "readOnly": true}));
    }
    let probe = |path: &str, period: u32| {
        let request = json!({"path": path, "port": "metrics"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": 6})
    };
    let image = cluster.spec.image.as_deref().unwrap_or(&environment.broker_image);
    let mut container = json!({
        "name": names::CONTAINER,
        "image": image,
        "args": args,
        "env": env,
        "ports": ports.collect::<Vec<_>>(),
        "resources": resources,
        "livenessProbe": probe("/healthz", 10),
        "readinessProbe": probe("/readyz", 1),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    });
    if let keys @ [_, ..] = &plan.buckets.env_from()[..] {
        container["envFrom"] = json!(keys);
    }
    if image == LOCAL_IMAGE {
        container["imagePullPolicy"] = json!("Never");
    }
    container
}
