use anyhow::Result;
use aws::client::Endpoints;
use aws::homeport;
use aws::join::Token as Given;

use crate::cli::access::Token;
use crate::commands::context::Context;
use crate::commands::output::{count, table, warn, write_error};

pub async fn token(context: &Context, command: Token) -> Result<()> {
    let (cluster, out) = (context.cluster(), context.out);
    match command {
        Token::Create { ttl, uses, group, host } => {
            let container_instance = match host {
                Some(word) => Some(context.host(&word).await?),
                None => None,
            };
            let life_seconds = Some(ttl.as_secs().try_into().unwrap_or(i32::MAX));
            let request = homeport::CreateJoinTokenRequest {
                cluster: cluster.named(),
                container_instance,
                group,
                life_seconds,
                uses: Some(uses),
            };
            create(context, request).await?;
        }
        Token::Ls => {
            let request = homeport::ListJoinTokensRequest { cluster: cluster.named() };
            let tokens = cluster.call::<homeport::ListJoinTokens>(request).await?.tokens;
            let rows = tokens.iter().map(|it| {
                let purpose = it
                    .group
                    .clone()
                    .or(it.container_instance.as_deref().map(|id| aws::short_id(id).into()));
                [
                    it.id.clone(),
                    it.uses_left.to_string(),
                    it.expires_at.spelt(),
                    purpose.unwrap_or_default(),
                    it.created_by.clone(),
                ]
            });
            out.result(&tokens, || table(["TOKEN", "USES LEFT", "EXPIRES", "FOR", "BY"], rows));
        }
        Token::Rm { id } => {
            let id = id.parse().map_or(id, |whole: Given| whole.key.id);
            let done = cluster
                .call::<homeport::DeleteJoinToken>(homeport::DeleteJoinTokenRequest {
                    id: id.clone(),
                })
                .await?;
            out.result(&done, || out.say(format!("Revoked {id}.")));
        }
    }
    Ok(())
}

async fn create(context: &Context, request: homeport::CreateJoinTokenRequest) -> Result<()> {
    let hosts = count(request.uses.unwrap_or(1), "host");
    let made = context.cluster().call::<homeport::CreateJoinToken>(request).await?;
    let urls = made.server_urls.as_ref().map_or(made.server_url.clone(), |all| all.join(","));
    let servers: Endpoints = urls.parse().map_err(anyhow::Error::msg)?;
    let mut words = vec!["homeport", "agent", "--server", &urls, "--join-token", &made.token];
    words.extend(servers.exposed().and(Some("--insecure-http")));
    let command = shlex::try_join(words)?;
    if servers.first().is_loopback() {
        warn(
            "only this machine can reach that address. See --listen and --advertise of the server",
        );
    }
    let mut shown = serde_json::json!(made);
    shown["command"] = command.as_str().into();
    context.out.result(&shown, || {
        write_error(format!("Run this as root on {hosts}, before {}:\n", made.expires_at.spelt()));
        context.out.say(&command);
    });
    Ok(())
}
