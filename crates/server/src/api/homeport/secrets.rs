//! Letting a role read a secret, and rotating the key that seals them all.

use aws::homeport;
use control::identity::presets;

use crate::api::access::{Needs, roles};
use crate::api::ecs::views::number;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::secretsmanager;

impl Handler for homeport::GrantSecret {
    const TAKES: &str = "role secretId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![secretsmanager::arn_of(call, &input.secret_id), roles::role_arn(call, &input.role)])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let role = roles::role_arn(call, &input.role);
        if call.seen.role(&input.role).is_none() {
            needs.also("iam:CreateRole", role.clone());
        }
        needs.also("iam:PutRolePolicy", role);
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (account, secret) =
            (call.account().clone(), call.seen.secret(&input.secret_id)?.clone());
        let trust =
            call.seen.role(&input.role).and_then(|role| serde_json::to_string(&role.trust).ok());
        if trust.is_some_and(|text| !text.contains(presets::ECS_TASKS)) {
            return Err(invalid(format!(
                "Tasks cannot have the role {}: it does not trust {}.",
                input.role,
                presets::ECS_TASKS
            )));
        }
        let granted =
            call.write(move |tx| presets::grant_secret(tx, &account, &input.role, &secret));
        let ((role, is_role_new), _) = granted.await?;
        Ok(homeport::GrantSecretResponse { role_arn: role.arn(call.account()), is_role_new })
    }
}

impl Handler for homeport::RotateSealingKey {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        if call.shared.roster.has_others() {
            return Err(invalid(
                "The other servers would lack the new key. Add one as the last line of each server's \
                 key file, then make it the first line of each, and restart the leader.",
            ));
        }
        let count = call.shared.sealer.rotate(&call.shared.writer).await;
        call.shared.api.sessions.load_keys(&call.read(), &*call.shared.sealer)?;
        Ok(homeport::RotateSealingKeyResponse {
            resealed_count: number(count?).unwrap_or_default(),
        })
    }
}
