//! Whether an instance's container runtime works. It bears on placement, and on nothing else.

use model::{HealthStatus, InstanceId, Timestamp};

use super::{Instance, save};
use crate::Tx;

/// What its agent last said.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeHealth {
    pub status: HealthStatus,
    pub reason: Option<String>,
    pub since: Timestamp,
}

pub fn report_runtime(
    tx: &mut Tx<'_>,
    id: InstanceId,
    status: HealthStatus,
    reason: Option<String>,
) {
    let Some(instance) = tx.instances.get(&id).filter(|instance| instance.is_registered()) else {
        return;
    };
    let since = if instance.runtime.status == status { instance.runtime.since } else { tx.now };
    save(
        tx,
        Instance { runtime: RuntimeHealth { status, reason, since }, ..Instance::clone(instance) },
    );
}

impl Instance {
    /// Nobody vouches for a host whose agent is away.
    pub fn runtime_status(&self, is_connected: bool) -> HealthStatus {
        if is_connected { self.runtime.status } else { HealthStatus::Unknown }
    }
}
