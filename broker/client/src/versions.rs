//! Choosing the version of a request: [`Versions`].

use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::ApiVersion;

/// Those in which a caller can make its request: one, or a range.
#[derive(Clone, Copy, Debug)]
pub struct Versions {
    oldest: i16,
    newest: i16,
}

impl From<i16> for Versions {
    fn from(only: i16) -> Versions {
        Versions { oldest: only, newest: only }
    }
}

impl From<RangeInclusive<i16>> for Versions {
    fn from(range: RangeInclusive<i16>) -> Versions {
        Versions { oldest: *range.start(), newest: *range.end() }
    }
}

impl Versions {
    /// The newest that the broker serves. One that has not been asked is taken to serve all.
    pub(crate) fn choose(self, api_key: i16, served: Option<&[ApiVersion]>) -> Option<i16> {
        let Some(served) = served else { return Some(self.newest) };
        let api = served.iter().find(|api| api.api_key == api_key)?;
        let newest = self.newest.min(api.max_version);
        (newest >= self.oldest.max(api.min_version)).then_some(newest)
    }
}
