use aws::{Empty, iam};
use control::identity::entities::Kind;
use control::identity::profiles::{self, InstanceProfile};

use super::{
    adding, date, entity_resource, is_under, new_head, new_resource, page, removing, show_tags,
};
use crate::api::access::{Needs, roles};
use crate::api::ec2::launch_data::EC2;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};

const KIND: &str = "instance-profile";

fn resource(call: &Call, name: &str) -> Result<Vec<String>> {
    super::resource(call, KIND, call.seen.profile(name).ok().map(|it| &it.head), name)
}

fn show(call: &Call, profile: &InstanceProfile) -> iam::InstanceProfile {
    let role = profile.role.iter().filter_map(|name| call.seen.role(name));
    iam::InstanceProfile {
        arn: profile.head.arn(call.account(), KIND),
        create_date: date(profile.head.created_at),
        instance_profile_id: profile.head.id.clone(),
        instance_profile_name: profile.head.name.to_string(),
        path: profile.head.path.clone(),
        roles: role.map(|role| super::roles::show(call, role)).collect(),
        tags: show_tags(&profile.head),
    }
}

impl Handler for iam::CreateInstanceProfile {
    const TAKES: &str = "InstanceProfileName Path Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        new_resource(call, KIND, &input.path, &input.instance_profile_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let new = new_head(input.instance_profile_name, input.path, input.tags);
        let (profile, _) = call.write(|tx| profiles::create(tx, new)).await?;
        Ok(iam::CreateInstanceProfileResponse { instance_profile: show(&call, &profile) })
    }
}

impl Handler for iam::GetInstanceProfile {
    const TAKES: &str = "InstanceProfileName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.instance_profile_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        Ok(iam::GetInstanceProfileResponse {
            instance_profile: show(&call, call.seen.profile(&input.instance_profile_name)?),
        })
    }
}

impl Handler for iam::ListInstanceProfiles {
    const TAKES: &str = "Marker MaxItems PathPrefix";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = call.seen.profiles().filter(|it| is_under(&it.head, &input.path_prefix));
        let (found, is_truncated, marker) =
            page(&call, (input.max_items, &input.marker), all, |it| &it.head.name)?;
        Ok(iam::ListInstanceProfilesResponse {
            instance_profiles: found.iter().map(|it| show(&call, it)).collect(),
            is_truncated,
            marker,
        })
    }
}

impl Handler for iam::ListInstanceProfilesForRole {
    const TAKES: &str = "Marker MaxItems RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::Role, &input.role_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = call.seen.profiles_of(&call.seen.entity(Kind::Role, &input.role_name)?.head.name);
        let (found, is_truncated, marker) =
            page(&call, (input.max_items, &input.marker), all, |it| &it.head.name)?;
        Ok(iam::ListInstanceProfilesForRoleResponse {
            instance_profiles: found.iter().map(|it| show(&call, it)).collect(),
            is_truncated,
            marker,
        })
    }
}

impl Handler for iam::DeleteInstanceProfile {
    const TAKES: &str = "InstanceProfileName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.instance_profile_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| profiles::delete(tx, &input.instance_profile_name))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::AddRoleToInstanceProfile {
    const TAKES: &str = "InstanceProfileName RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.instance_profile_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        needs.pass_role(roles::role_arn(call, &input.role_name), EC2);
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| profiles::add_role(tx, &input.instance_profile_name, &input.role_name))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::RemoveRoleFromInstanceProfile {
    const TAKES: &str = "InstanceProfileName RoleName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.instance_profile_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| {
            profiles::remove_role(tx, &input.instance_profile_name, &input.role_name)
        })
        .await
        .and(Ok(Empty {}))
    }
}

impl Handler for iam::TagInstanceProfile {
    const TAKES: &str = "InstanceProfileName Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.instance_profile_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| {
            profiles::edit_tags(tx, &input.instance_profile_name, adding(input.tags))
        })
        .await
        .and(Ok(Empty {}))
    }
}

impl Handler for iam::UntagInstanceProfile {
    const TAKES: &str = "InstanceProfileName TagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.instance_profile_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| {
            profiles::edit_tags(tx, &input.instance_profile_name, removing(input.tag_keys))
        })
        .await
        .and(Ok(Empty {}))
    }
}
