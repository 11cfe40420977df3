use aws::{Empty, iam};
use control::identity::entities::{self, Entity, Kind, RoleSettings};
use model::iam::Policy;

use super::{
    date, entity_resource, is_under, new_head, new_resource, page, policy, show_document, show_tags,
};
use crate::api::ecs::parameters::count;
use crate::api::ecs::views::number;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};

pub fn show(call: &Call, role: &Entity) -> iam::Role {
    iam::Role {
        arn: role.arn(call.account()),
        assume_role_policy_document: role.trust.as_deref().map(show_document),
        create_date: date(role.head.created_at),
        description: role.description.clone(),
        max_session_duration: number(role.longest_session_seconds),
        path: role.head.path.clone(),
        role_id: role.head.id.clone(),
        role_name: role.head.name.to_string(),
        tags: show_tags(&role.head),
        ..Default::default()
    }
}

fn settings(
    trust: Option<&str>,
    description: Option<String>,
    seconds: Option<i32>,
) -> Result<RoleSettings> {
    if description.as_ref().is_some_and(|text| text.chars().count() > 1000) {
        return Err(invalid("Description can have at most 1000 characters."));
    }
    let trust = trust.map(|text| policy(Policy::of_trust, text)).transpose()?;
    Ok(RoleSettings {
        trust,
        description,
        longest_session_seconds: count("MaxSessionDuration", seconds)?,
    })
}

async fn update(call: &Call, name: String, settings: RoleSettings) -> Result<iam::Role> {
    Ok(show(call, &call.write(move |tx| entities::update_role(tx, &name, settings)).await?.0))
}

impl Handler for iam::CreateRole {
    const TAKES: &str =
        "AssumeRolePolicyDocument Description MaxSessionDuration Path RoleName Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        new_resource(call, "role", &input.path, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let settings = settings(
            Some(&input.assume_role_policy_document),
            input.description,
            input.max_session_duration,
        )?;
        let new = new_head(input.role_name, input.path, input.tags);
        let (role, _) = call.write(|tx| entities::create(tx, Kind::Role, new, settings)).await?;
        Ok(iam::CreateRoleResponse { role: show(&call, &role) })
    }
}

impl Handler for iam::GetRole {
    const TAKES: &str = "RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::Role, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        Ok(iam::GetRoleResponse {
            role: show(&call, call.seen.entity(Kind::Role, &input.role_name)?),
        })
    }
}

impl Handler for iam::ListRoles {
    const TAKES: &str = "Marker MaxItems PathPrefix";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all =
            call.seen.entities(Kind::Role).filter(|it| is_under(&it.head, &input.path_prefix));
        let (found, is_truncated, marker) =
            page(&call, (input.max_items, &input.marker), all, |it| &it.head.name)?;
        Ok(iam::ListRolesResponse {
            roles: found.iter().map(|it| show(&call, it)).collect(),
            is_truncated,
            marker,
        })
    }
}

impl Handler for iam::UpdateRole {
    const TAKES: &str = "Description MaxSessionDuration RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::Role, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        update(
            &call,
            input.role_name,
            settings(None, input.description, input.max_session_duration)?,
        )
        .await
        .and(Ok(iam::UpdateRoleResponse {}))
    }
}

impl Handler for iam::UpdateRoleDescription {
    const TAKES: &str = "Description RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::Role, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let role =
            update(&call, input.role_name, settings(None, Some(input.description), None)?).await?;
        Ok(iam::UpdateRoleDescriptionResponse { role: Some(role) })
    }
}

impl Handler for iam::UpdateAssumeRolePolicy {
    const TAKES: &str = "PolicyDocument RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::Role, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        update(&call, input.role_name, settings(Some(&input.policy_document), None, None)?)
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::DeleteRole {
    const TAKES: &str = "RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::Role, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| entities::delete(tx, Kind::Role, &input.role_name))
            .await
            .and(Ok(Empty {}))
    }
}
