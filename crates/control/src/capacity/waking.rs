//! Which providers, groups and machines a change may matter to.

use model::{InstanceId, Name};

use crate::agenda::Subject;
use crate::clusters::ClusterId;
use crate::services::Kind;
use crate::{Change, State};

pub fn concerned(state: &State, change: &Change) -> Vec<Subject> {
    let mut woken = Woken { state, subjects: Vec::new() };
    woken.by(change);
    woken.subjects
}

struct Woken<'a> {
    state: &'a State,
    subjects: Vec<Subject>,
}

impl Woken<'_> {
    fn by(&mut self, change: &Change) -> Option<()> {
        match change {
            Change::Provider(delta) => self.group(&delta.either()?.group),
            Change::Group(delta) => {
                let group = delta.either()?;
                let (before, after) = delta.map(|g| {
                    Some((g.health_check_grace_seconds, g.kinds.clone(), g.samples.len()))
                });
                if before != after {
                    let machines = self.state.machines_of(&group.name);
                    self.subjects.extend(machines.map(|machine| Subject::Machine(machine.id)));
                }
                self.group(&group.name);
            }
            Change::Machine(delta) => {
                self.subjects.push(Subject::Machine(delta.either()?.id));
                self.group(&delta.either()?.group);
            }
            Change::LaunchTemplate(_) | Change::TemplateVersion(_) => {
                self.state.groups().for_each(|group| self.group(&group.name));
            }
            Change::Cluster(delta) => self.providers(delta.either()?.id)?,
            Change::Service(delta) => {
                let service = delta.either()?;
                if service.kind == Kind::Daemon || service.providers().next().is_some() {
                    self.providers(service.cluster)?;
                }
            }
            Change::Backoff(delta) => {
                self.providers(self.state.services.get(&delta.either()?.key.0)?.cluster)?;
            }
            Change::Instance(delta) => self.host(delta.either()?.id, true)?,
            Change::Connection(delta) => self.host(delta.either()?.instance, true)?,
            Change::Task(delta) => {
                let (before, after) = delta.map(|t| t.queued.as_ref().and(t.provider.clone()));
                self.subjects.extend(before.into_iter().chain(after).map(Subject::Provider));
                let (before, after) = delta.map(|task| task.instance.filter(|_| task.is_live()));
                self.host(before.xor(after)?, false)?;
            }
            _ => {}
        }
        Some(())
    }

    fn group(&mut self, name: &Name) {
        let provider = self.state.provider_of(name);
        self.subjects.extend(provider.map(|provider| Subject::Provider(provider.name.clone())));
        self.subjects.push(Subject::Group(name.clone()));
    }

    fn providers(&mut self, cluster: ClusterId) -> Option<()> {
        let providers = self.state.clusters.get(&cluster)?.providers.iter().cloned();
        self.subjects.extend(providers.map(Subject::Provider));
        Some(())
    }

    /// A task matters to the group only if the machine then turns busy or idle.
    fn host(&mut self, id: InstanceId, with_group: bool) -> Option<()> {
        let machine = self.state.machine(id.machine_id())?;
        self.subjects.push(Subject::Machine(machine.id));
        with_group.then(|| self.group(&machine.group))
    }
}
