//! A user with its rights and its key, in one step. Each needs IAM's own actions too.

use aws::homeport;
use control::identity::access_keys;
use control::identity::entities::{self, Kind};
use control::identity::presets::{self, Access, EXECUTION_ROLE};

use crate::api::access::{Needs, roles};
use crate::api::ecs::names::Names;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::iam;

impl Handler for homeport::AddUser {
    const TAKES: &str = "access allowHostAccess cluster name passRoles";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        iam::entity_resource(call, Kind::User, &input.name)
    }

    fn also_needs(_: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        also(needs, ["iam:CreateUser", "iam:CreateAccessKey", "iam:PutUserPolicy"])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (access, account) = (access(&call, &input)?, call.account().clone());
        let secret_access_key = iam::new_secret()?;
        let secret = secret_access_key.clone();
        let added = call.write_sealed(move |tx, seal| {
            let user = presets::add_user(tx, &account, &input.name, &access)?;
            Ok((user, access_keys::create(tx, seal, &input.name, &secret)?))
        });
        let (user, key) = added.await?;
        Ok(homeport::AddUserResponse {
            user_arn: user.arn(call.account()),
            access_key_id: key.id.to_string(),
            secret_access_key,
            server_url: call.shared.reach.url_for_others(&call.origin),
        })
    }
}

fn access(call: &Call, input: &homeport::AddUserRequest) -> Result<Access> {
    let (given, may_reach_hosts) =
        (input.pass_roles.as_deref().unwrap_or_default(), input.allow_host_access == Some(true));
    match input.access.as_str() {
        "read-only" if input.cluster.is_none() && given.is_empty() && !may_reach_hosts => {
            Ok(Access::ReadOnly)
        }
        "gateway" if given.is_empty() && !may_reach_hosts => Ok(Access::Gateway),
        "read-only" => Err(invalid("A read-only user sees every cluster, and passes no role.")),
        "deploy-only" => {
            let cluster = Names::new(call.account(), input.cluster.as_deref())?.cluster;
            // It goes into a policy, where some characters are wildcards.
            if !model::is_valid_name(&cluster) {
                return Err(invalid(format!("'{cluster}' is not the name of a cluster.")));
            }
            if let Some(absent) = given.iter().find(|role| call.seen.role(role).is_none()) {
                return Err(invalid(format!("There is no role {absent}.")));
            }
            let all = given.iter().map(String::as_str).chain([EXECUTION_ROLE]);
            let roles = all.map(|role| roles::role_arn(call, role)).collect();
            Ok(Access::Deploy { cluster, roles, may_reach_hosts })
        }
        _ => Err(invalid("access must be read-only, deploy-only or gateway.")),
    }
}

impl Handler for homeport::RemoveUser {
    const TAKES: &str = "name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        iam::entity_resource(call, Kind::User, &input.name)
    }

    fn also_needs(_: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        also(needs, ["iam:DeleteUser", "iam:DeleteAccessKey", "iam:DeleteUserPolicy"])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| entities::remove_user(tx, &input.name)).await?;
        Ok(homeport::RemoveUserResponse {})
    }
}

fn also(needs: &mut Needs, actions: [&'static str; 3]) -> Result<()> {
    let user = needs.resources.concat();
    actions.into_iter().for_each(|action| needs.also(action, user.clone()));
    Ok(())
}
