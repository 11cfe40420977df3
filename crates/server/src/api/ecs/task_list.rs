//! ListTasks, over the state and the history as one.

use aws::ecs;
use control::State;
use control::services::ServiceId;
use control::tasks::Task;
use model::{DesiredStatus, InstanceId, TaskId};

use super::names::{self, Names, member_resources};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;
use crate::history::Summary;

impl Handler for ecs::ListTasks {
    const TAKES: &str = "cluster containerInstance desiredStatus family launchType maxResults \
        nextToken serviceName startedBy";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let instance = input.container_instance.clone().unwrap_or_else(|| "*".to_owned());
        member_resources(call.account(), &input.cluster, names::INSTANCE, [&instance])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        // No task ever desires PENDING.
        let desired = input.desired_status.unwrap_or(ecs::DesiredStatus::Running);
        let desired = DesiredStatus::parse(desired.as_str());
        let filter = Filter::read(&names, &state, input)?;

        // One more than fits tells whether there is another page.
        let most = page.size() + 1;
        let mut ids = filter.in_state(&names, &state, desired, page.after, most)?;
        if desired == Some(DesiredStatus::Stopped) {
            let is_wanted = move |summary: &Summary| filter.passes(summary);
            ids.extend(call.history().list(&names.cluster, page.after, most, is_wanted).await?);
            ids.sort();
            ids.dedup();
        }
        let (task_arns, next_token) = page.fill(ids.into_iter(), |id| names.task_arn(*id));
        Ok(ecs::ListTasksResponse { task_arns, next_token })
    }
}

struct Filter {
    service: Option<ServiceId>,
    instance: Option<InstanceId>,
    family: Option<String>,
    started_by: Option<String>,
    launch_type: Option<ecs::LaunchType>,
}

impl Filter {
    fn read(names: &Names<'_>, state: &State, input: ecs::ListTasksRequest) -> Result<Self> {
        let given = |filter: Option<String>| filter.filter(|text| !text.is_empty());
        let service = given(input.service_name).map(|text| names.service(state, &text));
        Ok(Self {
            service: service.transpose()?.map(|service| service.id),
            instance: given(input.container_instance)
                .map(|text| names.instance(&text))
                .transpose()?,
            family: given(input.family),
            started_by: given(input.started_by),
            launch_type: input.launch_type,
        })
    }

    fn passes(&self, task: &Summary) -> bool {
        self.service.is_none_or(|id| task.service == Some(id.0))
            && self.instance.is_none_or(|id| task.instance == Some(id))
            && self.family.as_deref().is_none_or(|family| *task.family == *family)
            && self.started_by.as_deref().is_none_or(|by| task.started_by.as_deref() == Some(by))
            && self.launch_type.is_none_or(|kind| kind.as_str() == task.launch_type.as_str())
    }

    /// In order of id.
    fn in_state(
        &self,
        names: &Names<'_>,
        state: &State,
        desired: Option<DesiredStatus>,
        after: Option<TaskId>,
        most: usize,
    ) -> Result<Vec<TaskId>> {
        let cluster = names.cluster(state)?.id;
        let candidates: Box<dyn Iterator<Item = &Task>> =
            match (desired, self.service, self.instance) {
                (None, ..) => Box::new(std::iter::empty()),
                (Some(DesiredStatus::Running), Some(id), _) => Box::new(state.live_tasks_of(id)),
                (Some(DesiredStatus::Running), _, Some(id)) => Box::new(state.live_tasks_on(id)),
                (Some(desired), ..) => Box::new(state.tasks_in(cluster, desired, after)),
            };
        let wanted = candidates.filter(|task| {
            (task.cluster, Some(task.desired())) == (cluster, desired)
                && after.is_none_or(|after| task.id > after)
                && self.passes(&Summary::of(task))
        });
        Ok(wanted.map(|task| task.id).take(most).collect())
    }
}
