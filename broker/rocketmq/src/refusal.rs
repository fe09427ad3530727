//! Why a call is refused: [`Refusal`].

use crate::proto::{Code, Status};

const QUOTED_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    /// For people: the cause and, where there is one, the remedy.
    pub message: String,
}

impl Refusal {
    /// Whether the same call may succeed in a moment, as after a failover.
    pub fn is_passing(&self) -> bool {
        self.code == Code::HaNotAvailable
    }
}

impl Code {
    pub fn refusal(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into() }
    }

    pub fn because<T>(self, message: impl Into<String>) -> Result<T, Refusal> {
        Err(self.refusal(message))
    }
}

impl From<Refusal> for Status {
    fn from(Refusal { code, message }: Refusal) -> Status {
        Status { code: code.into(), message }
    }
}

impl From<Code> for Status {
    fn from(code: Code) -> Status {
        Status { code: code.into(), message: code.as_str_name().into() }
    }
}

impl Status {
    pub fn of<T>(outcome: &Result<T, Refusal>) -> Status {
        outcome.as_ref().map_or_else(|refusal| refusal.clone().into(), |_| Code::Ok.into())
    }

    /// Of a call, by those of its entries.
    pub fn of_all<'a>(mut entries: impl Iterator<Item = &'a Status>) -> Status {
        match entries.next() {
            Some(first) if entries.all(|other| other.code == first.code) => first.clone(),
            _ => Code::MultipleResults.into(),
        }
    }
}

/// As much of a client's text as an answer repeats.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(QUOTED_BYTES)])
}
