//! DescribeUserScramCredentials (key 50). It shows mechanisms and iterations, and nothing secret.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as UserResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest as Request, DescribeUserScramCredentialsResponse as Response,
};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(ctx: RequestContext, request: Request) -> Response {
    let asked: Vec<_> = request.users.iter().flatten().map(|user| user.name.as_str()).collect();
    let users = match ctx.ops().describe_users(ctx.principal(), &asked) {
        Ok(users) => users,
        Err(error) => {
            let results = asked.iter().map(|_| UserResult::default().with_error_code(error.code()));
            return Response::default().with_error_code(error.code()).with_results(results.collect());
        }
    };
    let results = users.into_iter().map(|(name, found)| {
        let infos = found.iter().flatten().map(|(mechanism, iterations)| {
            CredentialInfo::default().with_mechanism(*mechanism as i8).with_iterations(*iterations as i32)
        });
        let mut result = UserResult::default().with_user(name.into()).with_credential_infos(infos.collect());
        if found.is_err() {
            (result.error_code, result.error_message) = code_and_message(&found);
        }
        result
    });
    Response::default().with_results(results.collect())
}
