//! AlterUserScramCredentials (key 51). The client salts the password, so we never see it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::UnsupportedSaslMechanism;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest as Request, AlterUserScramCredentialsResponse as Response,
};
use tailrace_metadata::users::Mechanism;
use tailrace_partition::refuse;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::{change_options, text};
use crate::ops::{CredentialChange, SaltedPassword};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(ctx: RequestContext, request: Request) -> Response {
    let deletions = request.deletions.iter().map(|it| (it.name.as_str(), change(it.mechanism, None)));
    let upsertions = request.upsertions.iter().map(|it| (it.name.as_str(), change(it.mechanism, Some(it))));
    let mut by_user = BTreeMap::<_, Vec<_>>::new();
    deletions.chain(upsertions).for_each(|(user, change)| by_user.entry(user).or_default().push(change));
    let users = Vec::from_iter(by_user);
    let results =
        ctx.ops().alter_users(ctx.principal(), &users, change_options(false, 0)).await.into_iter().map(
            |(place, answer)| {
                let mut result = AlterUserScramCredentialsResult::default().with_user(text(users[place].0));
                (result.error_code, result.error_message) = code_and_message(&answer);
                result
            },
        );
    Response::default().with_results(results.collect())
}

fn change(code: i8, upsertion: Option<&ScramCredentialUpsertion>) -> CredentialChange<'_> {
    let Some(mechanism) = Mechanism::ALL.into_iter().find(|mechanism| *mechanism as i8 == code) else {
        return refuse(UnsupportedSaslMechanism, "the mechanisms are SCRAM-SHA-256 and SCRAM-SHA-512");
    };
    Ok((
        mechanism,
        upsertion.map(|it| SaltedPassword {
            salted: &it.salted_password,
            salt: &it.salt,
            iterations: it.iterations.max(0) as u32,
        }),
    ))
}
