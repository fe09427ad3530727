//! AlterUserScramCredentials (key 51). The client salts the password, so we never see it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{
    DuplicateResource, ResourceNotFound, UnacceptableCredential, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest as Request, AlterUserScramCredentialsResponse as Response,
};
use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::users::Mechanism;
use tailrace_metadata::{Command, Image};
use tailrace_security::scram;

use crate::api::{Call, admin, text};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

/// A mechanism's code, and `None` to delete its credential.
type Change<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

pub async fn handle(call: Call, request: Request) -> Response {
    let deletions = request.deletions.iter().map(|it| (it.name.as_str(), (it.mechanism, None)));
    let upsertions = request.upsertions.iter().map(|it| (it.name.as_str(), (it.mechanism, Some(it))));
    let mut by_user = BTreeMap::<_, Vec<Change>>::new();
    deletions.chain(upsertions).for_each(|(user, change)| by_user.entry(user).or_default().push(change));
    let (users, checked) = (Vec::from_iter(by_user), call.on_cluster(Alter));
    let answers = admin::decide(
        &call,
        &users,
        |(user, _)| *user,
        |image, (user, changes)| checked.map_err(Refused::from).and_then(|()| plan(image, user, changes)),
        false,
        admin::deadline(admin::DEFAULT_TIMEOUT_MS),
    );
    let results = answers.await.into_iter().map(|((user, _), answer)| {
        let mut result = AlterUserScramCredentialsResult::default().with_user(text(user));
        (result.error_code, result.error_message) = code_and_message(&answer);
        result
    });
    Response::default().with_results(results.collect())
}

fn plan(image: &Image, user: &str, changes: &[Change]) -> Result<Command, Refused> {
    let [(code, upsertion)] = *changes else {
        return refuse(DuplicateResource, "a request changes one credential of a user");
    };
    if user.is_empty() {
        return refuse(UnacceptableCredential, "the user's name is empty");
    }
    let Some(mechanism) = Mechanism::ALL.into_iter().find(|mechanism| *mechanism as i8 == code) else {
        return refuse(UnsupportedSaslMechanism, "the mechanisms are SCRAM-SHA-256 and SCRAM-SHA-512");
    };
    if upsertion.is_none() && image.users().get(user).is_none_or(|has| !has.contains_key(&mechanism)) {
        return refuse(ResourceNotFound, "the user has no such credential");
    }
    let credential = upsertion
        .map(|it| scram::from_salted(mechanism, &it.salted_password, &it.salt, it.iterations.max(0) as u32));
    Ok(Command::AlterUser(user.into(), vec![(mechanism, credential)]))
}
