//! Which server an agent calls, whom it trusts there, and what it signs with.

use agent::HostKey;
use agent::config::Config;
use anyhow::{Context, Result, anyhow, bail};
use aws::client::{Client, Endpoints};
use aws::tls::Trust;

use crate::data_dir::DataDir;

/// It also gives `config` the cluster of a join token.
pub fn client(
    data: &DataDir,
    server: Option<Endpoints>,
    config: &mut Config,
    allows_http: bool,
) -> Result<(Client, Option<HostKey>)> {
    let host_key = HostKey::load(&data.agent(), config.join_token.take())?;
    let has_no_other = config.access_key.is_none() && host_key.stored().is_some();
    let host_key = Some(host_key).filter(|key| key.is_in_use() || has_no_other);
    let endpoint = match server.or_else(|| config.server.clone()) {
        Some(endpoint) => endpoint,
        None => {
            let joined = host_key.as_ref().and_then(|key| Some(key.stored()?.server.clone()));
            let url =
                joined.or(std::env::var("AWS_ENDPOINT_URL").ok()).context("pass --server URL. `homeport token create` prints the command, with --host if this host has lost its key")?;
            url.parse().map_err(|hint| anyhow!("AWS_ENDPOINT_URL is {url:?}, but {hint}"))?
        }
    };
    let pin = host_key.as_ref().and_then(HostKey::pin);
    let plain =
        endpoint.all().iter().find(|it| !it.is_tls() && pin.is_some()).or(endpoint.exposed());
    if let Some(url) = plain.filter(|_| !allows_http) {
        bail!(
            "{url} is plain HTTP: use https://, or pass --insecure-http if the network is trusted"
        );
    }
    let key = match &host_key {
        Some(own) => own.likely_key(),
        None => config.access_key.clone().context(
            "pass --join-token, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; `homeport token create` prints the command",
        )?,
    };
    if let Some(cluster) =
        host_key.as_ref().and_then(HostKey::cluster).filter(|_| !config.is_cluster_named)
    {
        config.cluster.clone_from(cluster);
    }
    let trust = pin.map(Trust::Pinned).or(config.ca_bundle.clone().map(Trust::Bundle));
    let client = Client::new(endpoint, &trust.unwrap_or_default(), key, config.region.clone());
    Ok((client.map_err(anyhow::Error::msg)?, host_key))
}
