use aws::{Empty, iam};
use control::identity::policies::{self, ManagedPolicy, PolicyVersion};
use model::iam::Policy;

use super::{
    adding, date, is_under, new_head, new_resource, page, policy, removing, show_document,
    show_tags,
};
use crate::api::ecs::parameters;
use crate::api::ecs::views::{number, text};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};

/// In its own spelling, if it exists.
pub fn arn_of(call: &Call, text: &str) -> String {
    call.seen.policy_at(text).map_or_else(|_| text.to_owned(), |found| found.arn(call.account()))
}

fn show(call: &Call, policy: &ManagedPolicy) -> iam::Policy {
    iam::Policy {
        arn: Some(policy.arn(call.account())),
        attachment_count: number(call.seen.attachments(policy)),
        create_date: Some(date(policy.head.created_at)),
        default_version_id: Some(format!("v{}", policy.default_version)),
        description: policy.description.clone(),
        is_attachable: Some(true),
        path: text(&policy.head.path),
        permissions_boundary_usage_count: Some(0),
        policy_id: text(&policy.head.id),
        policy_name: text(&policy.head.name),
        tags: show_tags(&policy.head),
        update_date: policy.versions.last().map(|version| date(version.created_at)),
    }
}

fn show_version(policy: &ManagedPolicy, version: &PolicyVersion) -> iam::PolicyVersion {
    iam::PolicyVersion {
        create_date: Some(date(version.created_at)),
        document: None,
        is_default_version: Some(version.number == policy.default_version),
        version_id: Some(format!("v{}", version.number)),
    }
}

impl Handler for iam::CreatePolicy {
    const TAKES: &str = "Description Path PolicyDocument PolicyName Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        new_resource(call, "policy", &input.path, &input.policy_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let document = policy(Policy::of_permissions, &input.policy_document)?;
        let description = parameters::text("Description", input.description, 1000)?;
        let new = new_head(input.policy_name, input.path, input.tags);
        let (made, _) = call.write(|tx| policies::create(tx, new, description, document)).await?;
        Ok(iam::CreatePolicyResponse { policy: Some(show(&call, &made)) })
    }
}

impl Handler for iam::GetPolicy {
    const TAKES: &str = "PolicyArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        Ok(iam::GetPolicyResponse {
            policy: Some(show(&call, call.seen.policy_at(&input.policy_arn)?)),
        })
    }
}

impl Handler for iam::ListPolicies {
    const TAKES: &str = "Marker MaxItems OnlyAttached PathPrefix Scope";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = call.seen.policies().filter(|it| {
            let other =
                if it.is_builtin { iam::PolicyScopeType::Local } else { iam::PolicyScopeType::Aws };
            input.scope != Some(other)
                && is_under(&it.head, &input.path_prefix)
                && (input.only_attached != Some(true) || call.seen.attachments(it) > 0)
        });
        let (found, is_truncated, marker) =
            page(&call, (input.max_items, &input.marker), all, |it| &it.head.id)?;
        Ok(iam::ListPoliciesResponse {
            policies: Some(found.iter().map(|it| show(&call, it)).collect()),
            is_truncated,
            marker,
        })
    }
}

impl Handler for iam::DeletePolicy {
    const TAKES: &str = "PolicyArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| policies::delete(tx, &input.policy_arn)).await.and(Ok(Empty {}))
    }
}

impl Handler for iam::CreatePolicyVersion {
    const TAKES: &str = "PolicyArn PolicyDocument SetAsDefault";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let document = policy(Policy::of_permissions, &input.policy_document)?;
        let is_default = input.set_as_default == Some(true);
        let (made, _) = call
            .write(move |tx| policies::add_version(tx, &input.policy_arn, document, is_default))
            .await?;
        Ok(iam::CreatePolicyVersionResponse {
            policy_version: made.versions.last().map(|it| show_version(&made, it)),
        })
    }
}

impl Handler for iam::GetPolicyVersion {
    const TAKES: &str = "PolicyArn VersionId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let found = call.seen.policy_at(&input.policy_arn)?;
        let version = found.version(&input.version_id)?;
        let document = Some(show_document(&version.document));
        Ok(iam::GetPolicyVersionResponse {
            policy_version: Some(iam::PolicyVersion { document, ..show_version(found, version) }),
        })
    }
}

impl Handler for iam::ListPolicyVersions {
    const TAKES: &str = "Marker MaxItems PolicyArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let found = call.seen.policy_at(&input.policy_arn)?;
        let all = found.versions.iter().map(|version| show_version(found, version));
        let (versions, is_truncated, marker) =
            page(&call, (input.max_items, &input.marker), all, |it| {
                it.version_id.as_deref().unwrap_or_default()
            })?;
        Ok(iam::ListPolicyVersionsResponse { versions: Some(versions), is_truncated, marker })
    }
}

impl Handler for iam::SetDefaultPolicyVersion {
    const TAKES: &str = "PolicyArn VersionId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| policies::set_default(tx, &input.policy_arn, &input.version_id))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::DeletePolicyVersion {
    const TAKES: &str = "PolicyArn VersionId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| policies::delete_version(tx, &input.policy_arn, &input.version_id))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::TagPolicy {
    const TAKES: &str = "PolicyArn Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| policies::edit_tags(tx, &input.policy_arn, adding(input.tags)))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::UntagPolicy {
    const TAKES: &str = "PolicyArn TagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.policy_arn)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| policies::edit_tags(tx, &input.policy_arn, removing(input.tag_keys)))
            .await
            .and(Ok(Empty {}))
    }
}
