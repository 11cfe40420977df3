use std::collections::BTreeSet;

use model::attributes::ZONE;
use model::placement::{Constraint, Criterion, Placement, Strategy};
use model::task_definition::ContainerDefinition;
use model::{Invalid, Name, Resources, Tags, TaskDefinition};

use super::filter::{Filter, Lasting};
use super::requirement;

/// What a task asks of a host.
pub(crate) struct Demand {
    pub resources: Resources,
    pub group: Name,
    /// In the order of their reasons.
    pub(super) filters: Vec<Filter>,
    strategies: Vec<Strategy>,
}

impl Demand {
    pub fn of(
        task: &TaskDefinition,
        tags: &Tags,
        group: Name,
        placement: &Placement,
    ) -> Result<Self, Invalid> {
        let resources = task.resources();
        let gpus = task.container_definitions.iter().map(ContainerDefinition::gpu_count).sum();
        let constraints =
            placement.constraints_with(task)?.into_iter().map(|constraint| match constraint {
                Constraint::DistinctInstance => Filter::Distinct(group.clone()),
                Constraint::MemberOf(expression) if expression.follows_tasks() => {
                    Filter::Neighbours(expression)
                }
                Constraint::MemberOf(expression) => Filter::Lasting(Lasting::MemberOf(expression)),
            });
        let amounts = [
            (resources.cpu > 0).then_some(Filter::Cpu(resources.cpu)),
            (resources.memory_mib > 0).then_some(Filter::Memory(resources.memory_mib)),
            (gpus > 0).then_some(Filter::Gpus(gpus)),
            (!resources.ports.is_empty()).then(|| Filter::Ports(resources.ports.clone())),
        ];
        let lasting = [Lasting::Active, Lasting::Connected, Lasting::RuntimeWorks].into_iter();
        let lasting = lasting.chain(requirement::of(task, tags).map(Lasting::Requirement));
        let mut filters: Vec<_> = lasting
            .map(Filter::Lasting)
            .chain(constraints)
            .chain(amounts.into_iter().flatten())
            .collect();
        filters.sort_by_key(Filter::reason);
        Ok(Self { resources, group, filters, strategies: placement.strategies.clone() })
    }

    /// A service that names no strategy spreads over zones, then hosts.
    pub fn with_service_default(mut self) -> Self {
        if self.strategies.is_empty() {
            self.strategies = vec![
                Strategy::Spread(format!("attribute:{ZONE}")),
                Strategy::Spread("host".into()),
            ];
        }
        self
    }

    /// To the zones of its subnets, and to the pool.
    pub fn within(mut self, zones: Option<BTreeSet<String>>, is_for_pool: bool) -> Self {
        let more =
            zones.map(Lasting::InZones).into_iter().chain(is_for_pool.then_some(Lasting::InPool));
        self.filters.extend(more.map(Filter::Lasting));
        self.filters.sort_by_key(Filter::reason);
        self
    }

    pub fn is_for_pool(&self) -> bool {
        matches!(self.filters.first(), Some(Filter::Lasting(Lasting::InPool)))
    }

    /// To the hosts of one Auto Scaling group, in place of any other.
    pub fn confine_to(&mut self, group: &Name) {
        self.filters.retain(|filter| !matches!(filter, Filter::Lasting(Lasting::InGroup(_))));
        self.filters.insert(0, Filter::Lasting(Lasting::InGroup(group.clone())));
    }

    pub fn unsupported(&self) -> Option<String> {
        self.filters.iter().find_map(Filter::unsupported)
    }

    /// Whether another task's start or stop, and not only its end, can make room for it.
    pub fn follows_tasks(&self) -> bool {
        self.filters
            .iter()
            .any(|filter| matches!(filter, Filter::Distinct(_) | Filter::Neighbours(_)))
    }

    /// Strategies are checked when they are submitted.
    pub(super) fn criteria(&self) -> impl Iterator<Item = Criterion<'_>> {
        self.strategies.iter().filter_map(|strategy| strategy.criterion().ok())
    }
}
