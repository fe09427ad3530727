//! Changing configs, whether a request replaces them all or edits some.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, InvalidConfig, InvalidRequest};
use tailrace_metadata::acls::Operation;
use tailrace_metadata::policy::{self, ConfigChanges, given};
use tailrace_metadata::{Command, Image, Outcome, Scope};
use tailrace_partition::{ApiError, refuse};
use tailrace_settings::share::{COPY_DEAD_LETTERS, DEAD_LETTER_TOPIC};
use tailrace_settings::{BACKPRESSURE_GROUP, SCHEDULE_TARGET, any_definition};

use super::shown::Echoes;
use super::{ConfigResource, Resource};
use crate::ops::Ops;
use crate::ops::authorizer::Authorizer;
use crate::ops::changes::{Answers, ChangeOptions};
use crate::services::auth::Principal;

/// More than any known name has.
const QUOTED_BYTES: usize = 100;

pub struct AlterConfigs<'a> {
    pub resource: ConfigResource<'a>,
    pub edits: Vec<ConfigEdit<'a>>,
    /// All its other configs are removed.
    pub replace: bool,
}

pub struct ConfigEdit<'a> {
    pub name: &'a str,
    pub kind: EditKind,
    pub value: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EditKind {
    Set,
    Delete,
    Append,
    Subtract,
    Unknown(i8),
}

impl Ops {
    pub async fn alter_configs(
        &self,
        principal: &Principal,
        asked: &[AlterConfigs<'_>],
        options: ChangeOptions,
    ) -> Answers<Outcome> {
        let acls = self.authorizer(principal);
        self.decide(asked, |it| it.resource, |image, _, it| self.plan_configs(acls, image, it), options).await
    }

    fn plan_configs(
        &self,
        acls: Authorizer,
        image: &Image,
        asked: &AlterConfigs,
    ) -> Result<Command, ApiError> {
        asked.resource.check(acls, Operation::AlterConfigs)?;
        let (found, replace) = (asked.resource.find(image)?, asked.replace);
        let (echoes, mut changes) = (Echoes::of(self, image, &found), ConfigChanges::new());
        for edit in asked.edits.iter().filter(|it| it.kind != EditKind::Set || !echoes.has(it.name, it.value))
        {
            if changes.insert(edit.name.into(), edit.new_value(found.own(image))?).is_some() {
                return refuse(InvalidRequest, "the request names a config more than once");
            }
        }
        match found {
            Resource::Topic(topic) => {
                topic.kind().source().map_or(Ok(()), |source| check_view(acls, source))?;
                let is_new =
                    |group: &&str| topic.configs.get(BACKPRESSURE_GROUP).is_none_or(|old| old != group);
                given(&changes, BACKPRESSURE_GROUP)
                    .filter(is_new)
                    .map_or(Ok(()), |group| check_backpressure(acls, group))?;
                if let Some(target) = given(&changes, SCHEDULE_TARGET)
                    .filter(|it| !it.is_empty() && topic.kind().target() != Some(it))
                {
                    check_target(acls, target)?;
                    let why = "a topic's target shows its records, so setting that needs Read on the topic";
                    acls.on_topic(Operation::Read, &topic.name).or_else(|error| refuse(error, why))?;
                }
                Ok(Command::AlterTopicConfigs { topic: topic.id, changes, replace })
            }
            Resource::Other(scope) => {
                if let Scope::Group(_) = scope {
                    check_dead_letters(acls, &changes, replace)?;
                    // Unlike a resource, a client can repair configs that are at odds already, and so must.
                    let settings = self.broker.env.live_settings.load();
                    policy::check_group_fits(image.configs(&scope), &changes, replace, &settings)
                        .or_else(|why| refuse(InvalidConfig, why))?;
                }
                Ok(Command::AlterConfigs { scope, changes, replace })
            }
        }
    }
}

impl ConfigEdit<'_> {
    /// `None` removes the config.
    fn new_value(&self, own: &BTreeMap<String, String>) -> Result<Option<String>, ApiError> {
        let given = || required(self.name, self.value, InvalidRequest);
        match self.kind {
            EditKind::Set => given().map(Some),
            EditKind::Delete => Ok(None),
            EditKind::Append | EditKind::Subtract => {
                let definition =
                    any_definition(self.name).or_else(|error| refuse(InvalidConfig, error.to_string()))?;
                if !definition.is_list() {
                    return refuse(
                        InvalidConfig,
                        format!("{} is not a list, so it can only be set", definition.name),
                    );
                }
                let current = own.get(definition.name).map(String::as_str).or(definition.default);
                Ok(Some(edit_list(current.unwrap_or_default(), &given()?, self.kind == EditKind::Append)))
            }
            EditKind::Unknown(code) => refuse(InvalidRequest, format!("config operation {code} is unknown")),
        }
    }
}

/// The value that a request gives a config. The controller checks what it says.
pub fn required(name: &str, value: Option<&str>, if_null: ResponseError) -> Result<String, ApiError> {
    let name = &name[..name.floor_char_boundary(QUOTED_BYTES)];
    value.map_or_else(
        || refuse(if_null, format!("{name} needs a value, and has null")),
        |value| Ok(value.to_string()),
    )
}

fn edit_list(current: &str, given: &str, append: bool) -> String {
    fn items(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
    let (added, mut left_out) = if append { (given, BTreeSet::new()) } else { ("", items(given).collect()) };
    items(current).chain(items(added)).filter(|item| left_out.insert(item)).collect::<Vec<_>>().join(",")
}

/// A view shows its source to whoever may read the view.
pub(in crate::ops) fn check_view(acls: Authorizer, source: &str) -> Result<(), ApiError> {
    let why = "making or changing a view needs Read on its source";
    acls.on_topic(Operation::Read, source.trim()).or_else(|error| refuse(error, why))
}

/// Whoever may write to a schedule topic then writes to its target.
pub(in crate::ops) fn check_target(acls: Authorizer, target: &str) -> Result<(), ApiError> {
    let target = target.trim();
    (acls.on_topic(Operation::Write, target)).or_else(|error| {
        refuse(error, format!("making a schedule topic needs Write on its target, {target:.249}"))
    })
}

/// A topic's producers feel how far behind its backpressure group is.
pub(in crate::ops) fn check_backpressure(acls: Authorizer, group: &str) -> Result<(), ApiError> {
    match group.trim() {
        "" => Ok(()),
        group => (acls.on_group(Operation::Describe, group))
            .or_else(|error| refuse(error, "naming a backpressure group needs Describe on it")),
    }
}

/// The broker writes dead letters by itself, so whoever orders them must have the right to. This goes by
/// the request alone, since another may change the group's configs before it is decided.
fn check_dead_letters(acls: Authorizer, changes: &ConfigChanges, replace: bool) -> Result<(), ApiError> {
    let topic = given(changes, DEAD_LETTER_TOPIC).filter(|name| !name.is_empty());
    let why = "naming a dead-letter topic needs Write on it";
    topic
        .iter()
        .try_for_each(|name| acls.on_topic(Operation::Write, name))
        .or_else(|error| refuse(error, why))?;
    let may_copy = match given(changes, COPY_DEAD_LETTERS) {
        Some(value) => value.eq_ignore_ascii_case("true"),
        None => topic.is_some() && !replace,
    };
    let why = format!(
        "copied records may be any topic's, so this needs Alter on the cluster, or {COPY_DEAD_LETTERS}=false"
    );
    if may_copy { acls.on_cluster(Operation::Alter).or_else(|error| refuse(error, why)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::edit_list;

    #[test]
    fn lists_keep_their_order_and_hold_each_item_once() {
        assert_eq!(edit_list("1:2,0:1", "0:1, 3:3,3:3", true), "1:2,0:1,3:3");
        assert_eq!(edit_list("", "delete", true), "delete");
        assert_eq!(edit_list("1:2,0:1", "1:2,9:9", false), "0:1");
        assert_eq!(edit_list("delete", "delete", false), "");
    }
}
