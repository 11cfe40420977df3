//! Everything that readers can see. Maps are persistent, so a snapshot is a cheap clone.

mod indexes;

use std::sync::Arc;

use imbl::OrdMap;
use model::automation::Delivery;
use model::{Account, DefinitionId, InstanceId, MachineId, Name, TaskId};

pub use indexes::Counts;
pub(crate) use indexes::Indexes;

use crate::audit::AuditEntry;
use crate::automation::{Automation, deliveries};
use crate::capacity::activities::Activity;
use crate::capacity::groups::Group;
use crate::capacity::machines::Machine;
use crate::capacity::providers::Provider;
use crate::capacity::templates::{LaunchConfiguration, LaunchTemplate, TemplateVersion};
use crate::clusters::{Cluster, ClusterId};
use crate::definitions::{Definition, Family};
use crate::identity;
use crate::identity::access_keys::AccessKey;
use crate::identity::entities::{self, Entity};
use crate::identity::hosts::{HostKey, JoinToken};
use crate::identity::policies::ManagedPolicy;
use crate::identity::profiles::InstanceProfile;
use crate::instances::{Absence, Connection, Instance};
use crate::network::NetworkResource;
use crate::secrets::manager::Secret;
use crate::secrets::parameters::{self, Parameter};
use crate::services::{
    Backoff, BackoffKey, DeploymentId, Pull, PullKey, Service, ServiceDeployment, ServiceId,
};
use crate::settings::{Setting, SettingKey};
use crate::tasks::{ClientToken, Task, TokenKey};
use crate::vault::Sealed;

/// A record before and after one change. `None` is "does not exist".
#[derive(Clone, Debug)]
pub struct Delta<R> {
    pub before: Option<Arc<R>>,
    pub after: Option<Arc<R>>,
}

impl<R> Delta<R> {
    /// Whichever side exists, for what a record never changes.
    pub fn either(&self) -> Option<&R> {
        self.after.as_deref().or(self.before.as_deref())
    }

    /// The same fact about both sides.
    pub fn map<T>(&self, fact: impl Fn(&R) -> Option<T>) -> (Option<T>, Option<T>) {
        (self.before.as_deref().and_then(&fact), self.after.as_deref().and_then(&fact))
    }
}

pub(crate) trait Record: Clone + PartialEq {
    type Key: Ord + Clone;
    fn key(&self) -> Self::Key;
    fn table(state: &mut State) -> &mut OrdMap<Self::Key, Arc<Self>>;
    fn change(delta: Delta<Self>) -> Change;
}

macro_rules! tables {
    ($($table:ident: $key:ty => $record:ident, by $key_of:expr;)+) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct State {
            $(pub(crate) $table: OrdMap<$key, Arc<$record>>,)+
            pub(crate) indexes: Indexes,
        }

        #[derive(Clone, Debug)]
        pub enum Change {
            $($record(Delta<$record>),)+
        }

        $(impl Record for $record {
            type Key = $key;

            fn key(&self) -> $key {
                let key_of: fn(&Self) -> $key = $key_of;
                key_of(self)
            }

            fn table(state: &mut State) -> &mut OrdMap<$key, Arc<Self>> {
                &mut state.$table
            }

            fn change(delta: Delta<Self>) -> Change {
                Change::$record(delta)
            }
        })+

        impl State {
            /// Every record as if it had just been made, which is how derived state is rebuilt.
            pub fn replay(&self) -> impl Iterator<Item = Change> {
                std::iter::empty()$(.chain(self.$table.values().map(|record| {
                    Change::$record(Delta { before: None, after: Some(record.clone()) })
                })))+
            }
        }
    };
}

// Instances come before what runs on them, because a replay follows this order.
tables! {
    account: () => Account, by |_| ();
    settings: SettingKey => Setting, by |setting| setting.key.clone();
    clusters: ClusterId => Cluster, by |cluster| cluster.id;
    families: Name => Family, by |family| family.name.clone();
    definitions: DefinitionId => Definition, by |definition| definition.id.clone();
    instances: InstanceId => Instance, by |instance| instance.id;
    connections: InstanceId => Connection, by |connection| connection.instance;
    absences: InstanceId => Absence, by |absence| absence.instance;
    services: ServiceId => Service, by |service| service.id;
    service_deployments: (ServiceId, DeploymentId) => ServiceDeployment, by |d| (d.service, d.id);
    backoffs: BackoffKey => Backoff, by |backoff| backoff.key;
    pulls: PullKey => Pull, by |pull| pull.key;
    tasks: TaskId => Task, by |task| task.id;
    client_tokens: TokenKey => ClientToken, by |token| token.key.clone();
    launch_templates: Name => LaunchTemplate, by |template| template.id.clone();
    template_versions: (Name, u32) => TemplateVersion, by |v| (v.template.clone(), v.number);
    launch_configurations: Name => LaunchConfiguration, by |each| each.name.clone();
    groups: Name => Group, by |group| group.name.clone();
    machines: MachineId => Machine, by |machine| machine.id;
    activities: (Name, u64) => Activity, by |each| (each.group.clone(), each.number);
    providers: Name => Provider, by |provider| provider.name.clone();
    entities: (entities::Kind, Name) => Entity, by |e| (e.kind, identity::key_of(&e.head.name));
    access_keys: Name => AccessKey, by |key| key.id.clone();
    managed_policies: Name => ManagedPolicy, by |policy| identity::key_of(&policy.head.name);
    profiles: Name => InstanceProfile, by |profile| identity::key_of(&profile.head.name);
    join_tokens: Name => JoinToken, by |token| token.id.clone();
    host_keys: Name => HostKey, by |key| key.id.clone();
    secrets: Name => Secret, by |secret| secret.name.clone();
    parameters: Name => Parameter, by |parameter| parameters::key_of(&parameter.name);
    network: Name => NetworkResource, by |record| record.id.clone();
    automations: Name => Automation, by |record| record.id.clone();
    deliveries: deliveries::Key => Delivery, by deliveries::key;
    sealed: Name => Sealed, by |sealed| sealed.label.clone();
    audit_entries: i64 => AuditEntry, by |entry| entry.at;
}

impl State {
    pub fn account(&self) -> Option<&Account> {
        self.account.get(&()).map(Arc::as_ref)
    }

    /// Takes over what this process has seen, which no store holds.
    pub fn keep_volatile_of(&mut self, earlier: &Self) {
        self.connections = earlier.connections.clone();
        self.backoffs = earlier.backoffs.clone();
        for (id, absence) in &earlier.absences {
            self.set(*id, Some(absence.clone()));
        }
    }

    /// The one way in which a table changes, so that its indexes cannot be forgotten.
    pub(crate) fn set<R: Record>(&mut self, key: R::Key, after: Option<Arc<R>>) -> Change {
        let before = match &after {
            Some(record) => R::table(self).insert(key, record.clone()),
            None => R::table(self).remove(&key),
        };
        let change = R::change(Delta { before, after });
        self.indexes.apply(&change);
        change
    }
}
