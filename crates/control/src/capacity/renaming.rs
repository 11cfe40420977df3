//! Gives a capacity provider a new name, wherever it is used. No task is disturbed.

use model::Name;

use super::providers::{Provider, check_new_name, existing};
use crate::clusters::Cluster;
use crate::services::{Service, ServiceDeployment};
use crate::tasks::Task;
use crate::{Result, Tx};

pub fn rename(tx: &mut Tx<'_>, name: &str, new_name: &str) -> Result<()> {
    let state = tx.state.clone();
    let provider = existing(&state, name)?;
    check_new_name(&state, new_name)?;
    let (old, new) = (&provider.name, &Name::from(new_name));
    let rename = |name: &mut Name| {
        if name == old {
            name.clone_from(new);
        }
    };
    tx.remove::<Provider>(old);
    tx.put(Provider { name: new.clone(), ..Provider::clone(provider) });
    for cluster in state.clusters_of(old) {
        let mut renamed = Cluster::clone(cluster);
        renamed
            .providers
            .iter_mut()
            .chain(renamed.default_strategy.providers_mut())
            .for_each(rename);
        tx.put(renamed);
        for service in state.services_in(cluster.id, None) {
            let mut service = Service::clone(service);
            let deployments = service.deployments.iter_mut();
            let strategies = deployments.map(|it| &mut it.strategy).chain([&mut service.strategy]);
            strategies.flat_map(|it| it.providers_mut()).for_each(rename);
            for record in state.service_deployments(service.id) {
                let mut record = ServiceDeployment::clone(record);
                record.strategy.providers_mut().for_each(rename);
                tx.put(record);
            }
            tx.put(service);
        }
        for task in state
            .tasks_in(cluster.id, model::DesiredStatus::Running, None)
            .filter(|it| it.provider.is_some())
        {
            let mut task = Task::clone(task);
            task.provider
                .iter_mut()
                .chain(task.queued.iter_mut().flat_map(|it| &mut it.tried))
                .for_each(rename);
            tx.put(task);
        }
    }
    Ok(())
}
