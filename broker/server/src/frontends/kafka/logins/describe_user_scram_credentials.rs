//! DescribeUserScramCredentials (key 50). It shows mechanisms and iterations, and nothing secret.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{DuplicateResource, ResourceNotFound};
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as UserResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest as Request, DescribeUserScramCredentialsResponse as Response,
};
use tailrace_metadata::acls::Operation::Describe;

use crate::api::{Call, text};
use crate::refused::{code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: Call, request: Request) -> Response {
    let (image, asked) = (call.broker().node.image(), request.users.unwrap_or_default());
    if let Err(error) = call.on_cluster(Describe) {
        let results = asked.iter().map(|_| UserResult::default().with_error_code(error.code()));
        return Response::default().with_error_code(error.code()).with_results(results.collect());
    }
    let mut mentions = BTreeMap::<&str, usize>::new();
    let all = image.users().keys().map(|name| &**name).filter(|_| asked.is_empty());
    asked
        .iter()
        .map(|user| user.name.as_str())
        .chain(all)
        .for_each(|name| *mentions.entry(name).or_default() += 1);
    let results = mentions.into_iter().map(|(name, count)| {
        let found = match image.users().get(name) {
            _ if count > 1 => refuse(DuplicateResource, "the request names the user more than once"),
            Some(credentials) => Ok(credentials),
            None => refuse(ResourceNotFound, "the user has no credential"),
        };
        let infos = found.iter().flat_map(|credentials| credentials.iter()).map(|(mechanism, credential)| {
            CredentialInfo::default()
                .with_mechanism(*mechanism as i8)
                .with_iterations(credential.iterations as i32)
        });
        let mut result = UserResult::default().with_user(text(name)).with_credential_infos(infos.collect());
        if found.is_err() {
            (result.error_code, result.error_message) = code_and_message(&found);
        }
        result
    });
    Response::default().with_results(results.collect())
}
