//! The policies and tags of users and roles, whose operations differ only in their names.

use aws::{Empty, iam};
use control::identity::entities::{self, Kind};
use model::iam::Policy;

use super::{
    adding, entity_resource, is_under, page, policies, policy, removing, show_document, show_tags,
};
use crate::api::access::Needs;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler};

macro_rules! handlers {
    (
        $kind:ident by $name:ident:
        $put:ident, $get:ident, $delete:ident, $list:ident,
        $attach:ident, $detach:ident, $list_attached:ident,
        $tag:ident, $untag:ident, $list_tags:ident
    ) => {
        impl Handler for iam::$put {
            const TAKES: &str = concat!(stringify!($kind), "Name PolicyDocument PolicyName");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let document = policy(Policy::of_permissions, &input.policy_document)?;
                let changed = call.write(move |tx| {
                    entities::put_policy(
                        tx,
                        Kind::$kind,
                        &input.$name,
                        &input.policy_name,
                        document,
                    )
                });
                changed.await.and(Ok(Empty {}))
            }
        }

        impl Handler for iam::$get {
            const TAKES: &str = concat!(stringify!($kind), "Name PolicyName");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let entity = call.seen.entity(Kind::$kind, &input.$name)?;
                let (name, document) = entity.inline_policy(&input.policy_name)?;
                Ok(Self::Output {
                    $name: entity.head.name.to_string(),
                    policy_name: name.to_string(),
                    policy_document: show_document(document),
                })
            }
        }

        impl Handler for iam::$delete {
            const TAKES: &str = concat!(stringify!($kind), "Name PolicyName");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let changed = call.write(move |tx| {
                    entities::delete_policy(tx, Kind::$kind, &input.$name, &input.policy_name)
                });
                changed.await.and(Ok(Empty {}))
            }
        }

        impl Handler for iam::$list {
            const TAKES: &str = concat!(stringify!($kind), "Name Marker MaxItems");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let entity = call.seen.entity(Kind::$kind, &input.$name)?;
                let names = entity.inline.keys().map(ToString::to_string);
                let (found, is_truncated, marker) =
                    page(&call, (input.max_items, &input.marker), names, |it| it)?;
                Ok(Self::Output { policy_names: found, is_truncated, marker })
            }
        }

        impl Handler for iam::$attach {
            const TAKES: &str = concat!(stringify!($kind), "Name PolicyArn");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
                needs.key("iam:PolicyARN", policies::arn_of(call, &input.policy_arn));
                Ok(())
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let changed = call.write(move |tx| {
                    entities::attach(tx, Kind::$kind, &input.$name, &input.policy_arn)
                });
                changed.await.and(Ok(Empty {}))
            }
        }

        impl Handler for iam::$detach {
            const TAKES: &str = concat!(stringify!($kind), "Name PolicyArn");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
                needs.key("iam:PolicyARN", policies::arn_of(call, &input.policy_arn));
                Ok(())
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let changed = call.write(move |tx| {
                    entities::detach(tx, Kind::$kind, &input.$name, &input.policy_arn)
                });
                changed.await.and(Ok(Empty {}))
            }
        }

        impl Handler for iam::$list_attached {
            const TAKES: &str = concat!(stringify!($kind), "Name Marker MaxItems PathPrefix");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let entity = call.seen.entity(Kind::$kind, &input.$name)?;
                let all = entity.attached.iter().filter_map(|key| call.seen.policy(key));
                let all = all.filter(|it| is_under(&it.head, &input.path_prefix));
                let (found, is_truncated, marker) =
                    page(&call, (input.max_items, &input.marker), all, |it| &it.head.id)?;
                let shown = found.into_iter().map(|it| iam::AttachedPolicy {
                    policy_arn: Some(it.arn(call.account())),
                    policy_name: Some(it.head.name.to_string()),
                });
                Ok(Self::Output { attached_policies: Some(shown.collect()), is_truncated, marker })
            }
        }

        impl Handler for iam::$tag {
            const TAKES: &str = concat!(stringify!($kind), "Name Tags");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let changed = call.write(move |tx| {
                    entities::edit_tags(tx, Kind::$kind, &input.$name, adding(input.tags))
                });
                changed.await.and(Ok(Empty {}))
            }
        }

        impl Handler for iam::$untag {
            const TAKES: &str = concat!(stringify!($kind), "Name TagKeys");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let changed = call.write(move |tx| {
                    entities::edit_tags(tx, Kind::$kind, &input.$name, removing(input.tag_keys))
                });
                changed.await.and(Ok(Empty {}))
            }
        }

        impl Handler for iam::$list_tags {
            const TAKES: &str = concat!(stringify!($kind), "Name Marker MaxItems");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                entity_resource(call, Kind::$kind, &input.$name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let entity = call.seen.entity(Kind::$kind, &input.$name)?;
                let all = show_tags(&entity.head).unwrap_or_default();
                let (found, is_truncated, marker) =
                    page(&call, (input.max_items, &input.marker), all, |it| &it.key)?;
                Ok(Self::Output { tags: found, is_truncated, marker })
            }
        }
    };
}

handlers! {
    User by user_name:
    PutUserPolicy, GetUserPolicy, DeleteUserPolicy, ListUserPolicies,
    AttachUserPolicy, DetachUserPolicy, ListAttachedUserPolicies,
    TagUser, UntagUser, ListUserTags
}

handlers! {
    Role by role_name:
    PutRolePolicy, GetRolePolicy, DeleteRolePolicy, ListRolePolicies,
    AttachRolePolicy, DetachRolePolicy, ListAttachedRolePolicies,
    TagRole, UntagRole, ListRoleTags
}
