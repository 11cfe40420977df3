//! Join tokens, and hosts' keys. A host makes its own secrets, so a lost answer loses it none.

use std::time::Duration;

use aws::join::Token;
use aws::sigv4::AccessKey;
use aws::{EpochSeconds, homeport};
use control::identity::hosts::{self, Berth, HostKey, JoinToken, KEY_PREFIX, NewToken};
use model::Timestamp;

use crate::api::access::{Principal, token_arn};
use crate::api::ecs::names::{Names, cluster_resource};
use crate::api::ecs::views::number;
use crate::api::errors::{ApiError, Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};

const USUAL_LIFE_SECONDS: i32 = 3600;
const LONGEST_LIFE_SECONDS: u64 = 30 * 24 * 3600;
const MOST_USES: u32 = 10_000;
const MOST_TOKENS: usize = 10_000;

impl Handler for homeport::CreateJoinToken {
    const TAKES: &str = "cluster containerInstance group lifeSeconds uses";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let instance =
            input.container_instance.as_ref().map(|text| names.instance(text)).transpose()?;
        let group = input.group.as_ref().map(|name| crate::api::autoscaling::arn_of(call, name));
        Ok([names.cluster_arn()]
            .into_iter()
            .chain(instance.map(|id| names.instance_arn(id)))
            .chain(group)
            .collect())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let life = input.life_seconds.unwrap_or(USUAL_LIFE_SECONDS).try_into().ok();
        let life = life.filter(|seconds| (1..=LONGEST_LIFE_SECONDS).contains(seconds));
        let uses =
            input.uses.unwrap_or(1).try_into().ok().filter(|uses| (1..=MOST_USES).contains(uses));
        let (life, uses) = life.zip(uses).ok_or_else(|| {
            invalid(format!(
                "A token lasts from a second to 30 days, and has 1 to {MOST_USES} uses."
            ))
        })?;
        if call.seen.join_tokens().count() >= MOST_TOKENS {
            return Err(invalid(format!("There are {MOST_TOKENS} tokens already.")));
        }
        let (berth, secret) = (berth(&call, &input, uses)?, crate::secret()?);
        let (life, created_by) = (Duration::from_secs(life), call.caller_arn());
        let new = NewToken { berth, uses, life, secret: secret.clone(), created_by };
        let made = call.write_sealed(|tx, seal| hosts::create_token(tx, seal, new)).await?;
        let (reach, cluster) = (&call.shared.reach, made.berth.cluster.as_deref().map(Into::into));
        let token = Token { key: AccessKey::new(&*made.id, &secret), pin: reach.pin, cluster };
        Ok(homeport::CreateJoinTokenResponse {
            token: token.to_string(),
            server_urls: Some(call.shared.roster.urls()).filter(|urls| urls.len() > 1),
            server_url: reach.url_for_others(&call.origin),
            access_key_id: token.key.id,
            secret_access_key: secret,
            expires_at: EpochSeconds::from_millis(made.expires_at.0),
        })
    }
}

fn berth(call: &Call, input: &homeport::CreateJoinTokenRequest, uses: u32) -> Result<Berth> {
    let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, &call.seen);
    // The first host to join `default` creates it.
    if names.cluster != control::clusters::DEFAULT {
        state.active_cluster(&names.cluster)?;
    }
    let mut berth = Berth { cluster: Some(names.cluster.as_str().into()), ..Berth::default() };
    match (&input.container_instance, &input.group) {
        (None, None) => {}
        (None, Some(name)) => berth.group = Some(state.active_group(name)?.name.clone()),
        (Some(text), None) if uses == 1 => {
            let host = state.instance(names.cluster(state)?.id, names.instance(text)?);
            let host = host
                .filter(|host| host.is_registered())
                .ok_or_else(|| invalid(format!("{text} is not registered.")))?;
            let launched =
                state.machine(host.id.machine_id()).filter(|machine| !machine.is_operators());
            (berth.instance, berth.machine) = (Some(host.id), launched.map(|machine| machine.id));
            berth.group = host.group().filter(|_| launched.is_none()).map(Into::into);
        }
        _ => return Err(invalid("A token for a registered host has one use, and no group.")),
    }
    Ok(berth)
}

impl Handler for homeport::ListJoinTokens {
    const TAKES: &str = "cluster";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (cluster, now) =
            (Names::new(call.account(), input.cluster.as_deref())?.cluster, Timestamp::now());
        let own = call
            .seen
            .join_tokens()
            .filter(|it| it.berth.cluster.as_deref() == Some(&cluster) && it.expires_at > now);
        let show = |token: &JoinToken| homeport::JoinToken {
            id: token.id.to_string(),
            cluster: Some(cluster.clone()),
            group: token.berth.group.as_deref().map(Into::into),
            container_instance: token.berth.instance.map(|id| id.to_string()),
            uses_left: number(token.uses_left).unwrap_or_default(),
            expires_at: EpochSeconds::from_millis(token.expires_at.0),
            created_by: token.created_by.clone(),
        };
        Ok(homeport::ListJoinTokensResponse { tokens: own.map(show).collect() })
    }
}

impl Handler for homeport::DeleteJoinToken {
    const TAKES: &str = "id";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let token = call.seen.join_tokens().find(|token| *token.id == input.id);
        let cluster = token.and_then(|token| token.berth.cluster.as_ref());
        // A user may paste the whole token, whose secret must stay out of the audit log.
        let id = input.id.split('.').next().unwrap_or_default();
        Ok(vec![cluster.map_or_else(
            || token_arn(call.account(), id),
            |name| call.account().cluster_arn(name),
        )])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| hosts::delete_token(tx, &input.id)).await?;
        Ok(homeport::DeleteJoinTokenResponse {})
    }
}

impl Handler for homeport::JoinCluster {
    const TAKES: &str = "accessKeyId secretAccessKey";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![call.account().arn("homeport", format_args!("host-key/{}", input.access_key_id))])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let Principal::Joiner(token) = call.principal.clone() else {
            return Err(only_for(&call, "a join token"));
        };
        let (id, secret) = (input.access_key_id, checked(input.secret_access_key)?);
        if !(id.starts_with(KEY_PREFIX)
            && (20..=64).contains(&id.len())
            && id.bytes().all(|b| b.is_ascii_alphanumeric()))
        {
            return Err(invalid(format!(
                "accessKeyId has 20 to 64 letters and digits, and begins with {KEY_PREFIX}."
            )));
        }
        let key = call
            .write_sealed(move |tx, seal| hosts::join(tx, seal, &token.id, &id, secret.as_bytes()))
            .await?;
        Ok(homeport::JoinClusterResponse { rotate_at: rotate_at(&call, &key) })
    }
}

impl Handler for homeport::RotateHostKey {
    const TAKES: &str = "secretAccessKey";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let Principal::Host(key) = call.principal.clone() else {
            return Err(only_for(&call, "a host's key"));
        };
        let secret = checked(input.secret_access_key)?;
        let key = call
            .write_sealed(move |tx, seal| hosts::rotate(tx, seal, &key.id, secret.as_bytes()))
            .await?;
        Ok(homeport::RotateHostKeyResponse { rotate_at: rotate_at(&call, &key) })
    }
}

fn checked(secret: String) -> Result<String> {
    Some(secret)
        .filter(|it| (32..=128).contains(&it.len()))
        .ok_or_else(|| invalid("secretAccessKey has 32 to 128 bytes."))
}

fn rotate_at(call: &Call, key: &HostKey) -> EpochSeconds {
    EpochSeconds::from_millis((key.rotated_at + call.shared.api.settings.host_key_life).0)
}

fn only_for(call: &Call, signer: &str) -> ApiError {
    call.judge().denial(&call.action, "*", &format!("only {signer} signs it")).into()
}
