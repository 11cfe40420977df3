use std::time::Duration;

use model::Account;
use model::capacity::InstanceTypes;

/// What the operator chooses for the whole installation.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// How long an agent may be silent before its host is lost.
    pub lost_after: Duration,
    /// How long a task with no health check must run before it may stand in for another.
    pub settle: Duration,
    /// How long a host must have been idle before managed scaling removes it.
    pub scale_in_delay: Duration,
    /// How long a launched machine has for its agent to connect.
    pub launch_timeout: Duration,
    pub has_driver: bool,
    pub instance_types: InstanceTypes,
    /// None means the region's first three.
    pub zones: Vec<String>,
    /// What the DNS names of new load balancers end in.
    pub balancer_domain: String,
}

impl Policy {
    pub fn zones(&self, account: Option<&Account>) -> Vec<String> {
        let region = account.map_or("", |account| &account.region);
        match self.zones.is_empty() {
            true => ["a", "b", "c"].map(|letter| format!("{region}{letter}")).into(),
            false => self.zones.clone(),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            lost_after: Duration::from_secs(60),
            settle: Duration::from_secs(2),
            scale_in_delay: Duration::from_secs(60),
            launch_timeout: Duration::from_secs(300),
            has_driver: false,
            instance_types: InstanceTypes::default(),
            zones: Vec::new(),
            balancer_domain: "elb.localhost".to_owned(),
        }
    }
}
