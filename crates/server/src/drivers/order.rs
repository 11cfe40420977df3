//! All that a driver is told of a machine to launch. Operators' programs read it, so its names stay.

use std::collections::BTreeMap;

use aws::join::Token;
use control::State;
use control::capacity::machines::Machine;
use model::attributes::LIFECYCLES;
use model::capacity::{Ec2Tags, MetadataOptions};
use model::{MachineId, Name};
use serde::{Deserialize, Serialize};

use super::Driver;
use crate::Shared;

const SECRET: &str = "AWS_SECRET_ACCESS_KEY";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub instance_id: MachineId,
    pub group_name: Name,
    pub instance_type: String,
    pub vcpus: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    pub account_id: String,
    pub region: String,
    pub availability_zone: String,
    pub subnet_ids: Vec<String>,
    pub lifecycle: String,
    pub image_id: Option<String>,
    /// In base64.
    pub user_data: Option<String>,
    pub metadata: MetadataOptions,
    pub tags: Ec2Tags,
    /// The template's or the configuration's, in EC2's spelling.
    pub settings: serde_json::Value,
    /// Lines for its `ecs.config`.
    pub agent_config: BTreeMap<String, String>,
}

impl Order {
    pub(super) fn secret(&self) -> &str {
        self.agent_config.get(SECRET).map_or(SECRET, String::as_str)
    }

    pub(super) fn of(
        shared: &Shared,
        driver: &Driver,
        state: &State,
        machine: &Machine,
        token: &Token,
    ) -> Result<Self, String> {
        let (kind, data) = (machine.offer.kind.as_ref().zip(machine.launch.as_ref()))
            .ok_or("The instance has nothing to be launched from.")?;
        let size = shared.policy.instance_types.get(&kind.instance_type).map_err(|why| why.0)?;
        let subnets = state.group(&machine.group).map_or("", |group| &group.subnets).split(',');
        let agent_config = [
            ("HOMEPORT_JOIN_TOKEN", token.to_string()),
            // The same token, for an agent that cannot trade it.
            ("AWS_ACCESS_KEY_ID", token.key.id.clone()),
            (SECRET, token.key.secret.clone()),
            ("AWS_REGION", shared.account.region.clone()),
            ("ECS_BACKEND_HOST", driver.server_url.clone()),
            ("HOMEPORT_INSTANCE_ID", machine.id.to_string()),
        ];
        // Amazon's agent takes one address, and ours takes them all.
        let servers = Some(shared.roster.urls()).filter(|urls| urls.len() > 1);
        let agent_config =
            agent_config.into_iter().chain(servers.map(|urls| ("HOMEPORT_SERVER", urls.join(","))));
        Ok(Self {
            instance_id: machine.id,
            group_name: machine.group.clone(),
            instance_type: kind.instance_type.clone(),
            vcpus: size.vcpus,
            memory_mib: size.memory_mib,
            account_id: shared.account.id.clone(),
            region: shared.account.region.clone(),
            availability_zone: machine.offer.zone.clone(),
            subnet_ids: subnets
                .map(str::trim)
                .filter(|id| !id.is_empty())
                .map(Into::into)
                .collect(),
            lifecycle: LIFECYCLES[usize::from(machine.offer.is_spot)].to_owned(),
            image_id: data.image_id.clone(),
            user_data: data.user_data.clone(),
            metadata: data.metadata,
            tags: machine.tags.clone(),
            settings: data.document.clone(),
            agent_config: agent_config.map(|(name, value)| (name.to_owned(), value)).collect(),
        })
    }
}
