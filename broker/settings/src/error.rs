//! Why a setting was refused: [`SettingError`], and all that were: [`Faults`].

/// Names and values come from users and go into logs and replies, so only this much is repeated.
const QUOTED_CHARS: usize = 100;

/// A name is offered as a correction from this similarity up, where 1 is equality.
const CLOSE_ENOUGH: f64 = 0.6;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("unknown {scope} {name:?}{}", did_you_mean(*suggestion))]
    Unknown { scope: &'static str, name: String, suggestion: Option<&'static str> },
    #[error("{name} cannot be {value:?}: expected {allowed}")]
    Invalid { name: &'static str, value: String, allowed: String },
    #[error("{name:?} cannot change while a broker runs: restart it with {flag}")]
    Replaced { name: String, flag: &'static str },
    #[error("{setting:?} is not supported: {why}")]
    Unsupported { setting: String, why: &'static str },
    #[error(
        "{0} cannot change while a broker runs: use --set or --config and restart it, or edit the Cluster's spec.config"
    )]
    NeedsRestart(&'static str),
    /// Settings that are each valid contradict one another, or the flags.
    #[error("{0}")]
    Conflict(String),
    #[error("not a properties file: {0}")]
    Syntax(String),
}

/// It shows as a line for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.messages().join("\n"))]
pub struct Faults(pub Vec<SettingError>);

impl Faults {
    /// Settings that are unsupported for one reason share a message.
    pub fn messages(&self) -> Vec<String> {
        let unsupported_for = |reason: &str| -> Vec<String> {
            let names = self.0.iter().filter_map(|fault| match fault {
                SettingError::Unsupported { setting, why } if *why == reason => Some(format!("{setting:?}")),
                _ => None,
            });
            names.collect()
        };
        let mut told = Vec::new();
        let messages = self.0.iter().filter_map(|fault| match fault {
            SettingError::Unsupported { why, .. } if told.contains(why) => None,
            SettingError::Unsupported { why, .. } if let names @ [_, _, ..] = &unsupported_for(why)[..] => {
                told.push(why);
                Some(format!("{} are not supported: {why}", names.join(", ")))
            }
            _ => Some(fault.to_string()),
        });
        messages.collect()
    }
}

impl From<SettingError> for Faults {
    fn from(fault: SettingError) -> Faults {
        Faults(vec![fault])
    }
}

fn did_you_mean(suggestion: Option<&str>) -> String {
    suggestion.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

pub(crate) fn shortened(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The known name that is most like `name`, if any is close.
pub(crate) fn closest(name: &str, known: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    let name = shortened(name).to_lowercase();
    known
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&name, candidate), candidate))
        .filter(|(similarity, _)| *similarity >= CLOSE_ENOUGH)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
