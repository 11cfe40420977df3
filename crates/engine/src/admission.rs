//! The host's own account of what is in use.
//!
//! The server places exactly, so a task waits here only for one that the server does not count:
//! one that was adopted, or given up while the agent was away. There is no queue, so a task that
//! waits holds up no other.

use std::collections::BTreeMap;

use model::{Resources, TaskId};

#[derive(Default)]
pub struct Admission {
    admitted: BTreeMap<TaskId, Resources>,
    /// Something was released, so whoever waits should ask again.
    pub has_news: bool,
}

impl Admission {
    pub fn is_admitted(&self, task: TaskId) -> bool {
        self.admitted.contains_key(&task)
    }

    /// For a task that is under way already, whether or not it fits.
    pub fn charge(&mut self, task: TaskId, needs: Resources) {
        self.admitted.insert(task, needs);
    }

    /// What keeps a task out, if anything does.
    pub fn shortage(&self, needs: &Resources, capacity: &Resources) -> Option<String> {
        let others = || self.admitted.values();
        let lacks = |amount: fn(&Resources) -> u32| {
            let used = others().map(amount).fold(0, u32::saturating_add);
            amount(needs) > amount(capacity).saturating_sub(used)
        };
        if lacks(|each| each.cpu) {
            return Some(format!("{} CPU units", needs.cpu));
        }
        if lacks(|each| each.memory_mib) {
            return Some(format!("{} MiB of memory", needs.memory_mib));
        }
        let port = others().find_map(|other| other.ports.intersection(&needs.ports).next());
        let gpu = (others().find_map(|other| other.gpus.intersection(&needs.gpus).next()))
            .or(needs.gpus.difference(&capacity.gpus).next());
        port.map(|port| format!("port {port}")).or(gpu.map(|gpu| format!("GPU {gpu}")))
    }

    pub fn release(&mut self, task: TaskId) {
        self.has_news |= self.admitted.remove(&task).is_some();
    }
}
