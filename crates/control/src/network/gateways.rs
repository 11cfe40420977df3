//! The gateways that serve load balancers, and their addresses in each VPC.

use std::net::SocketAddr;
use std::time::Duration;

use model::capacity::Ec2Tags;
use model::network::balancing::{Gateway, LoadBalancer};
use model::{Name, Timestamp};

use super::{NetworkResource, add_as, remove_all, vpcs};
use crate::{Result, State, Tx};

const DAY: Duration = Duration::from_hours(24);
/// Until then a gateway that is cut off from the server can still reach its targets.
const GATEWAY_KEPT_FOR: Duration = Duration::from_hours(7 * 24);

/// Records a gateway, and gives it an address for each load balancer.
pub fn admit(tx: &mut Tx<'_>, id: &Name, endpoint: Option<SocketAddr>) -> Result<()> {
    let now = tx.now;
    if tx.gateway_is_stale(id, endpoint, now) {
        add_as(tx, id.clone(), Ec2Tags::new(), Gateway { endpoint, seen_at: now })?;
        remove_all::<Gateway>(tx, |it| it.seen_at + GATEWAY_KEPT_FOR < now);
    }
    let balancers: Vec<_> =
        tx.all::<LoadBalancer>().map(|it| (it.id.clone(), it.body.clone())).collect();
    for (balancer, mut own) in balancers {
        own.addresses.retain(|gateway, _| tx.network.contains_key(gateway));
        if endpoint.is_some() && !own.addresses.contains_key(id) {
            let address = own.subnets.iter().find_map(|subnet| vpcs::free_address(tx, subnet));
            own.addresses.extend(address.map(|address| (id.clone(), address)));
        }
        if let Some(record) = tx.network_resource(&balancer) {
            tx.put(NetworkResource { body: own.into(), ..record.clone() });
        }
    }
    Ok(())
}

impl State {
    /// Whether `admit` has anything to do.
    pub fn gateway_needs_admitting(
        &self,
        id: &Name,
        endpoint: Option<SocketAddr>,
        now: Timestamp,
    ) -> bool {
        let is_lacking = endpoint.is_some()
            && self.all::<LoadBalancer>().any(|it| !it.addresses.contains_key(id));
        is_lacking || self.gateway_is_stale(id, endpoint, now)
    }

    fn gateway_is_stale(&self, id: &Name, endpoint: Option<SocketAddr>, now: Timestamp) -> bool {
        !self.find::<Gateway>(id).is_ok_and(|it| it.endpoint == endpoint && now < it.seen_at + DAY)
    }
}
