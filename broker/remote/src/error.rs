//! Why the bucket does not give what was asked of it.

use std::fmt;
use std::ops::Range;

use tailrace_types::Offset;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Another try may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Object(Fault),
    /// What was asked for does not exist, or this release cannot read it.
    #[error("{0}")]
    Refused(String),
    /// Only for [`crate::Access::Cached`].
    #[error("it is not in the cache")]
    NotCached,
}

/// An object that is not what was written.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    pub key: String,
    /// `None` if it is missing.
    pub damage: Option<String>,
    /// The records that were wanted from it.
    pub offsets: Option<Range<Offset>>,
}

impl Error {
    pub(crate) fn damaged(key: &str, why: impl ToString) -> Error {
        Error::Object(Fault { key: key.into(), damage: Some(why.to_string()), offsets: None })
    }

    pub(crate) fn holding(self, offsets: Range<Offset>) -> Error {
        match self {
            Error::Object(fault) => Error::Object(Fault { offsets: Some(offsets), ..fault }),
            other => other,
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Error::Object(Fault { damage: None, .. }))
    }
}

impl Fault {
    pub fn is_of_point(&self) -> bool {
        self.key.starts_with(crate::object::POINTS)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the object {}", self.key)?;
        if let Some(Range { start, end }) = self.offsets {
            write!(f, ", which held offsets {start} to {},", end + -1)?;
        }
        match &self.damage {
            Some(why) => write!(f, " is damaged: {why}"),
            None => write!(f, " is missing"),
        }
    }
}

/// For the outcome of a request whose object may be bad: only other errors remain.
pub(crate) fn unless_bad<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Object(_)) => Ok(None),
        result => result.map(Some),
    }
}
