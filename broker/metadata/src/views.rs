//! Views: topics without partitions of their own, which show those of their source.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::TopicKind;
use tailrace_filter::Filter;

use crate::RefusalKind::{InvalidConfig, InvalidRequest};
use crate::{Image, Refusal, Topic};

pub const SOURCE: &str = "tailrace.view.source";
pub const FILTER: &str = "tailrace.view.filter";
const MAX_VIEWS: usize = 1000;

impl Image {
    /// `present` is the topic whose configs these are to become, or `None` for a new one.
    pub(crate) fn check_view(
        &self,
        configs: &BTreeMap<String, String>,
        present: Option<&Topic>,
    ) -> Result<(), Refusal> {
        let source = configs.get(SOURCE).map(String::as_str);
        if present.is_some_and(|topic| topic.kind().source() != source) {
            return InvalidConfig.because(format!("{SOURCE} cannot change; create another topic"));
        }
        let (source, filter) = match (source, configs.get(FILTER)) {
            (None, None) => return Ok(()),
            (Some(source), Some(filter)) => (source, filter),
            _ => return InvalidConfig.because(format!("a view needs both {SOURCE} and {FILTER}")),
        };
        let filter = Filter::parse(filter)
            .or_else(|error| InvalidConfig.because(format!("the filter is not valid: {error}")))?;
        if filter.names_fields_of_key() {
            self.require_format(5, "a filter on key.FIELD")?;
        }
        if let Some(other) = configs.keys().find(|name| ![SOURCE, FILTER].contains(&name.as_str())) {
            return InvalidConfig.because(format!("a view stores nothing, so set {other} on its source"));
        }
        match self.topic_named(source) {
            None => InvalidConfig.because(format!("the view's source, {source:?}, does not exist")),
            Some(topic) if !matches!(topic.kind(), TopicKind::Plain) => {
                InvalidConfig.because(format!("{source} is {}, and cannot be a source", topic.kind()))
            }
            Some(_)
                if present.is_none()
                    && self.topics().filter(|it| !it.kind().stores_records()).count() >= MAX_VIEWS =>
            {
                crate::RefusalKind::OverLimit.because(format!("a cluster holds at most {MAX_VIEWS} views"))
            }
            Some(_) => Ok(()),
        }
    }

    pub fn views_of<'a>(&'a self, source: &'a Topic) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.topics().filter(|topic| topic.kind().source() == Some(&source.name))
    }

    /// What so many of a topic's partitions count for, since each of its views shows them too.
    pub(crate) fn with_views(&self, topic: &Topic, partitions: usize) -> usize {
        partitions * (1 + self.views_of(topic).count())
    }

    pub fn check_has_no_views(&self, topic: &Topic) -> Result<(), Refusal> {
        match self.views_of(topic).next() {
            Some(view) => InvalidRequest.because(format!(
                "{} is the source of the view {}; delete that first",
                topic.name, view.name
            )),
            None => Ok(()),
        }
    }
}
