//! IAM's operations, a file for each subject.

mod access_keys;
mod permissions;
mod policies;
mod profiles;
mod roles;
mod users;

use aws::{EpochSeconds, Error, iam};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::identity::entities::Kind;
use control::identity::{Head, NewHead};
use model::capacity::Ec2Tags;
use model::iam::Policy;
use model::{Invalid, Timestamp};

use super::errors::Result;
use super::handler::{Call, Route};
use super::paging::PageSize;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<iam::AddRoleToInstanceProfile>(),
        Route::to::<iam::AttachRolePolicy>(),
        Route::to::<iam::AttachUserPolicy>(),
        Route::to::<iam::CreateAccessKey>(),
        Route::to::<iam::CreateInstanceProfile>(),
        Route::to::<iam::CreatePolicy>(),
        Route::to::<iam::CreatePolicyVersion>(),
        Route::to::<iam::CreateRole>(),
        Route::to::<iam::CreateUser>(),
        Route::to::<iam::DeleteAccessKey>(),
        Route::to::<iam::DeleteInstanceProfile>(),
        Route::to::<iam::DeletePolicy>(),
        Route::to::<iam::DeletePolicyVersion>(),
        Route::to::<iam::DeleteRole>(),
        Route::to::<iam::DeleteRolePolicy>(),
        Route::to::<iam::DeleteUser>(),
        Route::to::<iam::DeleteUserPolicy>(),
        Route::to::<iam::DetachRolePolicy>(),
        Route::to::<iam::DetachUserPolicy>(),
        Route::to::<iam::GetInstanceProfile>(),
        Route::to::<iam::GetPolicy>(),
        Route::to::<iam::GetPolicyVersion>(),
        Route::to::<iam::GetRole>(),
        Route::to::<iam::GetRolePolicy>(),
        Route::to::<iam::GetUser>(),
        Route::to::<iam::GetUserPolicy>(),
        Route::to::<iam::ListAccessKeys>(),
        Route::to::<iam::ListAttachedRolePolicies>(),
        Route::to::<iam::ListAttachedUserPolicies>(),
        Route::to::<iam::ListGroupsForUser>(),
        Route::to::<iam::ListInstanceProfiles>(),
        Route::to::<iam::ListInstanceProfilesForRole>(),
        Route::to::<iam::ListPolicies>(),
        Route::to::<iam::ListPolicyVersions>(),
        Route::to::<iam::ListRolePolicies>(),
        Route::to::<iam::ListRoleTags>(),
        Route::to::<iam::ListRoles>(),
        Route::to::<iam::ListUserPolicies>(),
        Route::to::<iam::ListUserTags>(),
        Route::to::<iam::ListUsers>(),
        Route::to::<iam::PutRolePolicy>(),
        Route::to::<iam::PutUserPolicy>(),
        Route::to::<iam::RemoveRoleFromInstanceProfile>(),
        Route::to::<iam::SetDefaultPolicyVersion>(),
        Route::to::<iam::TagInstanceProfile>(),
        Route::to::<iam::TagPolicy>(),
        Route::to::<iam::TagRole>(),
        Route::to::<iam::TagUser>(),
        Route::to::<iam::UntagInstanceProfile>(),
        Route::to::<iam::UntagPolicy>(),
        Route::to::<iam::UntagRole>(),
        Route::to::<iam::UntagUser>(),
        Route::to::<iam::UpdateAccessKey>(),
        Route::to::<iam::UpdateAssumeRolePolicy>(),
        Route::to::<iam::UpdateRole>(),
        Route::to::<iam::UpdateRoleDescription>(),
    ]
}

pub fn policy(
    read: fn(&str) -> std::result::Result<Policy, Invalid>,
    text: &str,
) -> Result<Policy> {
    Ok(read(text).map_err(|why| Error::new("MalformedPolicyDocument", why.0))?)
}

/// Of an access key.
pub fn new_secret() -> Result<String> {
    Ok(BASE64.encode(crate::random_bytes::<30>()?))
}

/// With its path and its own spelling, if it exists.
pub fn entity_resource(call: &Call, kind: Kind, name: &str) -> Result<Vec<String>> {
    resource(call, kind.as_str(), call.seen.entity(kind, name).ok().map(|it| &it.head), name)
}

fn resource(call: &Call, kind: &str, found: Option<&Head>, name: &str) -> Result<Vec<String>> {
    found.map_or_else(
        || new_resource(call, kind, &None, name),
        |head| Ok(vec![head.arn(call.account(), kind)]),
    )
}

fn new_resource(call: &Call, kind: &str, path: &Option<String>, name: &str) -> Result<Vec<String>> {
    let path = path.as_deref().unwrap_or("/");
    Ok(vec![call.account().global_arn("iam", format_args!("{kind}{path}{name}"))])
}

fn new_head(name: String, path: Option<String>, tags: Option<Vec<iam::Tag>>) -> NewHead {
    NewHead { name, path, tags: read_tags(tags.unwrap_or_default()) }
}

fn read_tags(tags: Vec<iam::Tag>) -> Ec2Tags {
    tags.into_iter().map(|tag| (tag.key, tag.value)).collect()
}

fn adding(tags: Vec<iam::Tag>) -> impl FnOnce(&mut Ec2Tags) {
    |all| all.extend(read_tags(tags))
}

fn removing(keys: Vec<String>) -> impl FnOnce(&mut Ec2Tags) {
    move |all| all.retain(|key, _| !keys.contains(key))
}

/// IAM leaves out an empty list.
fn show_tags(head: &Head) -> Option<Vec<iam::Tag>> {
    let tags = head.tags.clone().into_iter().map(|(key, value)| iam::Tag { key, value });
    (!head.tags.is_empty()).then(|| tags.collect())
}

/// IAM percent-encodes a document, and its clients do not take `+` for a space.
fn show_document(policy: &Policy) -> String {
    form_urlencoded::byte_serialize(policy.to_string().as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}

fn date(at: Timestamp) -> EpochSeconds {
    EpochSeconds::from_millis(at.0)
}

fn is_under(head: &Head, prefix: &Option<String>) -> bool {
    prefix.as_ref().is_none_or(|prefix| head.path.starts_with(prefix))
}

/// Some of the items in order of key, whether there are more, and the marker for those.
fn page<T>(
    call: &Call,
    (most, marker): (Option<i32>, &Option<String>),
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> &str,
) -> Result<(Vec<T>, Option<bool>, Option<String>)> {
    let mut items = Vec::from_iter(items);
    items.sort_by(|a, b| key(a).cmp(key(b)));
    let page = call.page(PageSize { usual: 100, most: 1000 }, most, marker)?;
    let (found, marker) = page.of(items, |item| key(item).to_owned());
    Ok((found, Some(marker.is_some()), marker))
}
