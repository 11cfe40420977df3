use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::RemoveVolumeOptions;
use engine::runtime::{CallError, ResourceCall};
use engine::{Resource, Volume};
use futures_util::FutureExt;

use super::{Docker, QUICK, SLOW, absent_as_none, within};

impl Docker {
    pub(super) async fn resource_call(&self, call: &ResourceCall) -> Result<(), CallError> {
        let cgroups =
            || self.cgroups.ok_or_else(|| CallError::Refused("a task's cgroup needs root".into()));
        match call {
            ResourceCall::Provide(Resource::Cgroup(cgroup)) => {
                cgroups()?.provide(cgroup).await.map_err(CallError::Refused)
            }
            ResourceCall::Release(Resource::Cgroup(cgroup)) => {
                cgroups()?.release(cgroup).await.map_err(CallError::Refused)
            }
            // Those are not the runtime's to hold.
            ResourceCall::Provide(Resource::Secrets(_) | Resource::Interface(_))
            | ResourceCall::Release(Resource::Secrets(_) | Resource::Interface(_)) => Ok(()),
            ResourceCall::Provide(Resource::Volume(volume)) => self.provide_volume(volume).await,
            ResourceCall::Release(Resource::Volume(volume)) => {
                let remove =
                    self.client.remove_volume(&volume.runtime_name, None::<RemoveVolumeOptions>);
                match within(SLOW, remove.map(absent_as_none)).await {
                    // Somebody else's container has it, perhaps for ever.
                    Err(CallError::Unknown(text)) if text.contains("in use") => {
                        Err(CallError::Refused(text))
                    }
                    removed => removed.map(drop),
                }
            }
        }
    }

    async fn provide_volume(&self, volume: &Volume) -> Result<(), CallError> {
        let name = &volume.runtime_name;
        if within(QUICK, self.client.inspect_volume(name).map(absent_as_none)).await?.is_some() {
            return Ok(());
        }
        if volume.must_exist {
            let advice = "Create it on the host, or set autoprovision";
            return Err(CallError::Refused(format!("Docker has no volume '{name}'. {advice}")));
        }
        let request = VolumeCreateRequest {
            name: Some(name.clone()),
            driver: volume.driver.clone(),
            driver_opts: Some(volume.options.clone().into_iter().collect()),
            labels: Some(volume.labels.clone().into_iter().collect()),
            ..Default::default()
        };
        within(SLOW, self.client.create_volume(request)).await.map(drop)
    }
}
