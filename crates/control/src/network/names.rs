//! The names that a VPC's tasks can resolve.

use std::collections::{BTreeMap, BTreeSet};

use model::Name;
use model::network::balancing::LoadBalancer;
use model::network::discovery::{Namespace, RecordType, Registry};
use model::network::plan::{Alias, Records};

use super::attachment::named_port;
use crate::State;

/// With the zones that they are in.
pub fn records(
    state: &State,
    vpc: &Name,
    live_gateways: &BTreeSet<Name>,
) -> (Vec<String>, BTreeMap<String, Records>) {
    let own = state.all::<Namespace>().filter(|it| it.vpc.as_ref() == Some(vpc));
    let zones: BTreeMap<_, _> = own.map(|it| (it.id, it.name.to_lowercase())).collect();
    let mut names = BTreeMap::<String, Records>::new();
    for instance in state.discoverable().filter(|it| it.is_healthy) {
        let Ok(registry) = state.find::<Registry>(instance.registry) else { continue };
        let Some(zone) = zones.get(&registry.namespace) else { continue };
        // Its address means something else here.
        if instance.task.interface().is_some_and(|it| it.vpc != *vpc) {
            continue;
        }
        let name = format!("{}.{zone}", registry.name.to_lowercase());
        let ttl = registry.records.values().copied().min().unwrap_or(0);
        let blank = || Records { ttl, is_weighted: registry.is_weighted, ..Records::default() };
        if let Some(port) =
            instance.port.filter(|_| registry.records.contains_key(&RecordType::Srv))
        {
            let host = format!("{}.{name}", instance.task.id);
            names.insert(host.clone(), Records { addresses: vec![instance.address], ..blank() });
            names.entry(name.clone()).or_insert_with(blank).services.push((host, port));
        }
        if registry.records.contains_key(&RecordType::A) {
            names.entry(name).or_insert_with(blank).addresses.push(instance.address);
        }
    }
    for own in state.all::<LoadBalancer>().filter(|it| it.vpc == *vpc) {
        // If all are silent, the fault is more likely ours.
        let is_any_live = own.addresses.keys().any(|it| live_gateways.contains(it));
        let serving =
            own.addresses.iter().filter(|it| !is_any_live || live_gateways.contains(it.0));
        let addresses = serving.map(|(_, address)| *address).collect();
        names.insert(own.dns_name.clone(), Records { ttl: 10, addresses, ..Records::default() });
    }
    (zones.into_values().collect(), names)
}

pub fn aliases(state: &State, vpc: &Name) -> Vec<Alias> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (task, own) in state.networked_tasks() {
        let interface = own.interface.as_ref().filter(|it| it.vpc == *vpc);
        let Some((connect, interface)) = own.settings.connect.as_ref().zip(interface) else {
            continue;
        };
        for service in &connect.services {
            let definition = state.definition(&task.definition);
            let Some(port) = definition.and_then(|it| named_port(&it.document, &service.port_name))
            else {
                continue;
            };
            for (name, called) in &service.aliases {
                let key = (connect.namespace.clone(), name.to_lowercase(), called.unwrap_or(port));
                all.entry(key)
                    .or_default()
                    .extend(state.is_serving(task).then_some((interface.address, port)));
            }
        }
    }
    all.into_iter()
        .map(|((namespace, name, port), endpoints)| Alias { namespace, name, port, endpoints })
        .collect()
}
