//! Puts a failure into words. The client names causes, and the remedies that a command offers are here.

use kafka_protocol::ResponseError;
use tailrace_client::Error;

const WHERE_BROKERS_ARE: &str = "run this where the brokers' own addresses lead, as with kubectl exec";

/// The error and all its causes.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let own = error.downcast_ref::<Error>().or_else(|| error.downcast_ref::<Box<Error>>().map(|it| &**it));
    let words = own.map_or_else(|| error.to_string(), with_remedy);
    match error.source() {
        Some(source) => format!("{words}: {}", explain(source)),
        None => words,
    }
}

fn with_remedy(error: &Error) -> String {
    match error {
        Error::Closed => format!("{error}; if the port needs TLS or a login, give --command-config"),
        Error::NotKafka => format!("{error} from --command-config"),
        Error::UnsupportedVersion { .. } => error.to_string().replace("this client", "this command"),
        Error::NoAdminAnswer { .. } => {
            format!("{error}; this command needs a Tailrace broker")
        }
        Error::NoBroker(failures) => {
            let failures = failures.iter().map(|(address, error)| format!("{address}: {}", explain(error)));
            format!(
                "cannot reach a broker ({}); name one with -b HOST:PORT, or see its /readyz if it runs",
                failures.collect::<Vec<_>>().join("; ")
            )
        }
        Error::NoCoordinator(_) => "the group has no coordinator; try again".into(),
        Error::CoordinatorUnreachable { address, .. } => {
            format!("cannot reach the group's coordinator at {address}; {WHERE_BROKERS_ARE}")
        }
        Error::LeaderUnreachable { .. } => format!("{error}; {WHERE_BROKERS_ARE}"),
        Error::TopicNotCreated { .. } => format!("{error}; `tailrace topics create` says why"),
        Error::Partition { .. } if error.code() == Some(ResponseError::KafkaStorageError) => {
            format!("{error} is damaged (see `tailrace damage`), or its disk is full")
        }
        _ => error.to_string(),
    }
}
