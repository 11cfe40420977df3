//! Task roles' credentials, which an agent is sent with each task and again before they expire.

use std::collections::BTreeMap;

use aws::EpochSeconds;
use aws::acs::RoleCredentials;
use control::State;
use control::tasks::Task;
use model::{InstanceId, TaskId, Timestamp};

use crate::Shared;
use crate::api::access::roles;

/// When each task of one connection next needs them. A new connection has sent none.
#[derive(Default)]
pub struct Renewals(BTreeMap<TaskId, Timestamp>);

impl Renewals {
    /// `None` if the task has no role.
    pub fn issue(
        &mut self,
        shared: &Shared,
        state: &State,
        task: &Task,
        arn: &str,
    ) -> Result<Option<RoleCredentials>, String> {
        let [Some(role), _] = state.roles_of(task) else { return Ok(None) };
        let life = shared.api.settings.task_credentials_life;
        // SDKs want a quarter of an hour left, and an outage of ours must not use that up.
        self.0.insert(task.id, Timestamp::now() + life / 6);
        let role = roles::trusting(state, &shared.account, (role, roles::assumer(task)), arn)?;
        let session = roles::session_for(role, task.id, life);
        let key = shared.api.sessions.issue(&session);
        Ok(Some(RoleCredentials {
            credentials_id: shared.api.sessions.credentials_id(task.id),
            role_arn: role.arn(&shared.account),
            access_key_id: key.id,
            secret_access_key: key.secret,
            session_token: key.session_token.unwrap_or_default(),
            // Some SDKs cannot read a fraction.
            expiration: EpochSeconds::from_millis(session.expires_at.0 / 1000 * 1000)
                .spelt()
                .replace(".000", ""),
        }))
    }

    pub fn due<'a>(&mut self, state: &'a State, instance: InstanceId) -> Vec<&'a Task> {
        let now = Timestamp::now();
        let expired = Vec::from_iter(self.0.extract_if(.., |_, at| *at <= now));
        // Ours is sent every task on each connection, so all with a role are known here.
        if state.instance_anywhere(instance).is_some_and(|it| it.has_our_agent()) {
            let tasks = expired.into_iter().filter_map(|(id, _)| state.task_anywhere(id));
            return tasks.filter(|task| task.is_live()).collect();
        }
        let with_role =
            state.live_tasks_on(instance).filter(|task| state.roles_of(task)[0].is_some());
        with_role.filter(|task| !self.0.contains_key(&task.id)).collect()
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.0.values().min().copied()
    }
}
