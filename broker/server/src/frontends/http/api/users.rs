//! Users and their credentials.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::owners::Owned;

use crate::frontends::http::input::{Body, Path, Query};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Done};
use crate::frontends::http::paging::{List, Paging, finder};
use crate::frontends::http::problem::{Problem, check_unmanaged};
use crate::frontends::http::routes::Routes;
use crate::ops::UserReport;

pub fn add(routes: &mut Routes) {
    routes.add(
        "GET /users",
        list_users,
        "All who have a credential, an ACL or a resource, and the super users",
    );
    routes.add(
        "DELETE /users/{user}",
        delete_user,
        "Delete a user's password and access keys. Its ACLs stay",
    );
    routes.add(
        "PUT /users/{user}/password",
        set_password,
        "Set a password, and so create the user if need be",
    );
    routes.add("POST /users/{user}/access-keys", add_access_key, "Make a key for RocketMQ's clients");
    routes.add("DELETE /users/{user}/access-keys/{key}", delete_access_key, "Delete an access key");
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// A part of the name.
    search: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct OfUser {
    user: String,
}

#[derive(Deserialize, JsonSchema)]
struct OfKey {
    user: String,
    key: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Password {
    password: String,
}

#[derive(Serialize, JsonSchema)]
struct AccessKey {
    access_key: String,
    /// Nothing shows it again.
    secret_key: String,
}

fn check(call: &Call, user: &str) -> Result<(), Problem> {
    check_unmanaged("this user", call.ops().managed_by(call.principal(), Owned::User, user))
}

async fn list_users(
    call: Call,
    Query(Choice { search }): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Answer<List<UserReport>> {
    let (all, is_found) = (call.ops().list_users(call.principal()).await?, finder(search));
    call.list(all, paging, move |it| is_found(&it.name).then(|| it.name.clone())).await
}

async fn delete_user(call: Call, Path(OfUser { user }): Path<OfUser>) -> Result<Done, Problem> {
    check(&call, &user)?;
    call.ops().delete_user(call.principal(), &user, call.change(false)).await?;
    Ok(Done)
}

async fn set_password(
    call: Call,
    Path(OfUser { user }): Path<OfUser>,
    Body(Password { password }, _turn): Body<Password>,
) -> Result<Done, Problem> {
    check(&call, &user)?;
    call.ops().set_password(call.principal(), &user, password, call.change(false)).await?;
    Ok(Done)
}

async fn add_access_key(call: Call, Path(OfUser { user }): Path<OfUser>) -> Answer<AccessKey> {
    check(&call, &user)?;
    let (access_key, secret_key) =
        call.ops().add_access_key(call.principal(), &user, call.change(false)).await?;
    Ok(call.outcome(AccessKey { access_key, secret_key }))
}

async fn delete_access_key(call: Call, Path(OfKey { user, key }): Path<OfKey>) -> Result<Done, Problem> {
    check(&call, &user)?;
    call.ops().delete_access_key(call.principal(), &user, &key, call.change(false)).await?;
    Ok(Done)
}
