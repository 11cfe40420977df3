//! What the command line and the console ask besides ECS's own lists.

use aws::{EpochSeconds, homeport};
use model::attributes::HOSTNAME;
use model::{MachineId, TaskId};

use crate::api::ecs::names::{self, Names, cluster_resource};
use crate::api::ecs::views;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::monitoring::sources;
use crate::usage::Subject;

/// Of each kind. It is enough to show that a prefix is ambiguous.
const MOST_FOUND: usize = 10;

impl Handler for homeport::FindResources {
    const TAKES: &str = "cluster name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let (cluster, name) = (names.cluster(&state)?.id, input.name.as_str());
        if name.is_empty() {
            return Err(invalid("name cannot be empty."));
        }
        let resource =
            |kind, id: String| homeport::Resource { r#type: views::text(kind), id: Some(id) };
        let service =
            state.service(cluster, name).map(|_| resource(names::SERVICE, name.to_owned()));

        let machine = name.parse::<MachineId>().ok().map(|_| name.trim_start_matches("i-"));
        let hosts = state.instances_in(cluster, None).filter(|host| {
            let hostname = host.attributes.get(HOSTNAME).and_then(Option::as_deref);
            let has_id = || host.id.to_string().starts_with(machine.unwrap_or(name));
            host.is_registered() && (hostname == Some(name) || has_id())
        });
        let hosts =
            hosts.take(MOST_FOUND).map(|host| resource(names::INSTANCE, host.id.to_string()));
        let mut resources: Vec<_> = service.into_iter().chain(hosts).collect();

        if let (Ok(first), Ok(last)) =
            (format!("{name:0<32}").parse::<TaskId>(), format!("{name:f<32}").parse())
        {
            let before = first.0.checked_sub(1).map(TaskId);
            let held = state.tasks_between(first, last).filter(|task| task.cluster == cluster);
            let mut ids: Vec<_> = held.map(|task| task.id).take(MOST_FOUND).collect();
            ids.extend(call.history().list(&names.cluster, before, MOST_FOUND, |_| true).await?);
            ids.sort();
            ids.dedup();
            let ids = ids.into_iter().filter(|id| *id <= last).take(MOST_FOUND);
            resources.extend(ids.map(|id| resource(names::TASK, id.to_string())));
        }
        Ok(homeport::FindResourcesResponse { resources })
    }
}

impl Handler for homeport::GetUsage {
    const TAKES: &str = "cluster containerInstance service task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let cluster = names.cluster(&state)?.id;
        let of_agents = |subject: Option<Subject>| {
            let all = subject.into_iter().flat_map(|subject| call.shared.usage.of(subject));
            all.map(|(at, (cpu, memory))| (at, [cpu, memory].map(f64::from))).collect()
        };
        let samples = match (input.service, input.task, input.container_instance) {
            (service, None, None) => {
                let service =
                    service.map(|name| names.service(&state, &name).map(|it| it.name.clone()));
                let (service, cluster, shared) =
                    (service.transpose()?, names.cluster, call.shared.clone());
                let read = crate::blocking(move || {
                    sources::utilized(&shared.monitoring, &cluster, service.as_deref())
                });
                read.await.map_err(|it| aws::Error::server(it.0))??
            }
            (None, Some(id), None) => {
                of_agents(state.task(cluster, names.task(&id)?).map(|task| Subject::Task(task.id)))
            }
            (None, None, Some(id)) => of_agents(
                state
                    .instance(cluster, names.instance(&id)?)
                    .map(|host| Subject::Instance(host.id)),
            ),
            _ => return Err(invalid("Give at most one of service, task and containerInstance.")),
        };
        let samples = samples.into_iter().map(|(at, [cpu, memory])| homeport::Sample {
            at: EpochSeconds::from_millis(at.0),
            cpu,
            memory,
        });
        Ok(homeport::GetUsageResponse { samples: samples.collect() })
    }
}
