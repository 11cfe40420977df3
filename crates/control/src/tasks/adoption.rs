//! Taking on a task that runs on a host and that the store lacks, as after a restore.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use model::network::{Networking, VpcConfiguration};
use model::{InstanceId, LaunchType, Name, TaskId};

use super::{Launch, Task, Template};
use crate::definitions::Selector;
use crate::{Error, Result, Tx, network, placement};

/// What its agent says of it, and what the operator adds.
pub struct Adoption {
    pub id: TaskId,
    pub cluster: String,
    pub instance: InstanceId,
    pub definition: Selector,
    /// Empty if its agent does not say.
    pub containers: BTreeSet<String>,
    pub service: Option<String>,
    pub is_fargate: bool,
    /// Its VPC's number, and its address there.
    pub address: Option<(u32, Ipv4Addr)>,
    pub security_groups: Vec<Name>,
}

/// It stands alone afterwards: the deployment that started it may be unknown too.
pub fn adopt(tx: &mut Tx<'_>, adoption: Adoption) -> Result<()> {
    let Adoption { id, instance, containers, .. } = &adoption;
    if tx.tasks.contains_key(id) {
        return Err(Error::invalid("The task is known already."));
    }
    let cluster = tx.open_cluster(&adoption.cluster)?.clone();
    let definition = tx.select_definition(&adoption.definition).cloned().ok_or_else(|| {
        Error::invalid("Its task definition is unknown too. Register it again, and name it.")
    })?;
    let defined = definition.document.container_definitions.iter().map(|each| each.name.clone());
    if !containers.is_empty() && *containers != defined.collect() {
        let names = Vec::from_iter(containers.iter().cloned()).join(", ");
        return Err(Error::invalid(format!(
            "The task has other containers than {}: {names}.",
            definition.id
        )));
    }

    let service = adoption.service.as_ref().and_then(|name| tx.service(cluster.id, name));
    let usual = service.and_then(|it| it.networking.vpc.as_ref()).map(|it| &it.security_groups);
    let groups =
        usual.filter(|_| adoption.security_groups.is_empty()).unwrap_or(&adoption.security_groups);
    let interface =
        adoption.address.map(|at| network::reclaim(tx, at, groups.clone())).transpose()?;
    if interface.is_none() && !adoption.security_groups.is_empty() {
        return Err(Error::invalid("Only an awsvpc task has security groups."));
    }
    let vpc = interface.as_ref().map(|it| VpcConfiguration {
        subnets: vec![it.subnet.clone()],
        security_groups: it.security_groups.clone(),
        assigns_public_ip: false,
    });
    let launch = Launch {
        started_by: Some("adoption".into()),
        launch_type: adoption.is_fargate.then_some(LaunchType::Fargate),
        networking: Arc::new(Networking { vpc, ..Networking::default() }),
        ..Launch::default()
    };
    network::check_launch(tx, &definition.document, &launch)?;
    let template = Template::new(tx, &cluster, &definition, launch, None)?;
    let home = tx.instances.get(instance).map_or(cluster.id, |host| host.cluster);
    placement::check(tx, home, *instance, &template.demand).map_err(|failure| {
        Error::invalid(format!("Its host cannot take it: {}", failure.detail))
    })?;

    let pool = Some(home).filter(|home| *home != cluster.id);
    let mut task =
        Task { id: *id, pool, created_at: tx.now, placed_at: Some(tx.now), ..template.task };
    task.assign(*instance, tx.fleets.free_gpus(home, *instance));
    if let Some(network) = &mut task.network {
        network.interface = interface;
    }
    tx.put(task);
    Ok(())
}
