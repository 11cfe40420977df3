use aws::{Empty, iam};
use control::identity::entities::{self, Entity, Kind};

use super::{date, entity_resource, is_under, new_head, new_resource, page, show_tags};
use crate::api::access::Principal;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};

/// A request that names no user is about its caller.
pub fn named_or_caller<'a>(call: &'a Call, name: &'a Option<String>) -> Result<&'a str> {
    match (name, &call.principal) {
        (Some(name), _) => Ok(name),
        (None, Principal::User(user)) => Ok(&user.head.name),
        (None, _) => Err(invalid("UserName is required, since the caller is not a user.")),
    }
}

fn show(call: &Call, user: &Entity) -> iam::User {
    iam::User {
        arn: user.arn(call.account()),
        create_date: date(user.head.created_at),
        path: user.head.path.clone(),
        tags: show_tags(&user.head),
        user_id: user.head.id.clone(),
        user_name: user.head.name.to_string(),
        ..Default::default()
    }
}

impl Handler for iam::CreateUser {
    const TAKES: &str = "Path Tags UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        new_resource(call, "user", &input.path, &input.user_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let new = new_head(input.user_name, input.path, input.tags);
        let (user, _) =
            call.write(|tx| entities::create(tx, Kind::User, new, Default::default())).await?;
        Ok(iam::CreateUserResponse { user: Some(show(&call, &user)) })
    }
}

impl Handler for iam::GetUser {
    const TAKES: &str = "UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        named_or_caller(call, &input.user_name)
            .map_or_else(|_| any_resource(), |name| entity_resource(call, Kind::User, name))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let user = match (&input.user_name, &call.principal) {
            (None, Principal::Root) => iam::User {
                arn: call.caller_arn(),
                path: "/".to_owned(),
                user_id: call.account().id.clone(),
                ..Default::default()
            },
            (name, _) => show(&call, call.seen.entity(Kind::User, named_or_caller(&call, name)?)?),
        };
        Ok(iam::GetUserResponse { user })
    }
}

impl Handler for iam::ListUsers {
    const TAKES: &str = "Marker MaxItems PathPrefix";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all =
            call.seen.entities(Kind::User).filter(|it| is_under(&it.head, &input.path_prefix));
        let (found, is_truncated, marker) =
            page(&call, (input.max_items, &input.marker), all, |it| &it.head.name)?;
        Ok(iam::ListUsersResponse {
            users: found.iter().map(|it| show(&call, it)).collect(),
            is_truncated,
            marker,
        })
    }
}

impl Handler for iam::DeleteUser {
    const TAKES: &str = "UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::User, &input.user_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| entities::delete(tx, Kind::User, &input.user_name))
            .await
            .and(Ok(Empty {}))
    }
}

/// There are no groups, but tools ask before they delete a user.
impl Handler for iam::ListGroupsForUser {
    const TAKES: &str = "Marker MaxItems UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::User, &input.user_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.seen.entity(Kind::User, &input.user_name)?;
        Ok(iam::ListGroupsForUserResponse { is_truncated: Some(false), ..Default::default() })
    }
}
