//! The tests playing an instance driver.

use std::time::Duration;

use control::capacity::groups::{self, Group, GroupUpdate};
use control::capacity::machines::{self, Answer, Machine, Phase};
use control::capacity::providers::{self, ProviderUpdate};
use control::capacity::templates::{self, NewVersion};
use control::{Result, Tx};
use model::attributes::MACHINE;
use model::capacity::{LaunchData, LaunchSource, ProviderStrategy, Share, TemplateReference};
use model::{MachineId, Resources};

use crate::world::{CLUSTER, World};

/// The name of a template, a group and a provider.
pub const POOL: &str = "pool";

impl World {
    /// With an empty group of 1 GiB machines, whose provider is the cluster's default.
    pub fn elastic(settings: ProviderUpdate) -> Self {
        let mut world = Self::new();
        world.add_group(POOL);
        world.add_provider(POOL, settings);
        world.share_out(&[(POOL, 1)]);
        world
    }

    pub fn add_group(&mut self, name: &str) {
        let source = Some(LaunchSource::Template(latest(name)));
        let settings = GroupUpdate {
            source,
            max_size: Some(10),
            protects_new: Some(true),
            ..Default::default()
        };
        self.execute(|tx| templates::create(tx, name, Default::default(), version("t3.micro")))
            .unwrap();
        self.execute(|tx| groups::create(tx, name, settings)).unwrap();
    }

    pub fn add_provider(&mut self, name: &str, settings: ProviderUpdate) {
        self.execute(|tx| providers::create(tx, name, name, settings, Default::default())).unwrap();
    }

    pub fn share_out(&mut self, weights: &[(&str, u32)]) {
        let shares =
            weights.iter().map(|&(name, weight)| Share { provider: name.into(), base: 0, weight });
        let strategy = ProviderStrategy::new(shares.collect()).unwrap();
        let names = strategy.providers().cloned().collect();
        self.execute(|tx| providers::associate(tx, CLUSTER, names, strategy)).unwrap();
    }

    pub fn update_group(&mut self, name: &str, update: GroupUpdate) {
        self.execute(|tx| groups::update(tx, name, update)).unwrap();
    }

    pub fn resize(&mut self, desired: u32) {
        self.update_group(POOL, GroupUpdate { desired: Some(desired), ..Default::default() });
    }

    pub fn pool(&self) -> &Group {
        self.state().group(POOL).unwrap()
    }

    pub fn machines(&self, phase: Phase) -> Vec<MachineId> {
        self.state().machines().filter(|each| each.phase == phase).map(|each| each.id).collect()
    }

    pub fn machine(&self, id: MachineId) -> &Machine {
        self.state().machine(id).unwrap()
    }

    pub fn hear(&mut self, report: impl FnOnce(&mut Tx<'_>)) {
        let command = |tx: &mut Tx<'_>| -> Result<()> {
            report(tx);
            Ok(())
        };
        self.execute(command).unwrap();
    }

    /// The driver does as it is told, and each new machine's agent joins.
    pub fn drive(&mut self) {
        for id in self.machines(Phase::Requested) {
            self.hear(|tx| machines::launched(tx, id, Answer::default()));
            let resources = Resources { cpu: 2048, memory_mib: 1024, ..Default::default() };
            self.add_host_with(resources, &[(MACHINE, &id.to_string())]);
        }
        for id in self.machines(Phase::Terminating) {
            self.hear(|tx| machines::terminated(tx, id, Answer::default()));
        }
    }

    /// So do the agents.
    pub fn live(&mut self, duration: Duration, mut check: impl FnMut(&Self)) {
        for _ in 0..duration.as_secs() {
            self.drive();
            self.obey(1, &mut check);
        }
    }
}

pub fn managed() -> ProviderUpdate {
    ProviderUpdate { scales: Some(true), protects: Some(true), ..Default::default() }
}

pub fn latest(name: &str) -> TemplateReference {
    TemplateReference { version: Some("$Latest".to_owned()), ..templates::named(name) }
}

pub fn version(instance_type: &str) -> NewVersion {
    let data = LaunchData { instance_type: Some(instance_type.to_owned()), ..Default::default() };
    NewVersion { data, ..Default::default() }
}
