//! What a group's next machines would be, and what such machines have turned out to be.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::capacity::{LaunchData, LaunchSource, MixedPolicy, Origin, Override, TemplateReference};
use model::{Attributes, MachineId, Name, Resources, Timestamp};

use super::groups::Group;
use super::machines::Machine;
use crate::instances::AgentVersions;
use crate::{Error, Result, State, Tx};

const MOST_OVERRIDES: usize = 40;

/// One of the things that a source can launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub origin: Origin,
    pub instance_type: String,
}

/// One machine to launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// `None` for a host that an operator started.
    pub kind: Option<Kind>,
    pub zone: String,
    pub is_spot: bool,
}

/// The newest host of its kind. User data can make a host anything, so only a real one tells
/// whether more like it would be of use.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub kind: Option<Kind>,
    pub is_spot: bool,
    pub machine: MachineId,
    pub requested_at: Timestamp,
    pub cluster: Name,
    pub resources: Resources,
    pub attributes: Attributes,
    pub agent: AgentVersions,
}

/// A kind that has lately failed to launch in a zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Shunned {
    pub kind: Kind,
    pub zone: String,
    pub until: Timestamp,
}

/// Endless: each evens out the zones, keeps to the on-demand share, and avoids what is shunned.
pub struct Offers {
    kinds: Vec<(Kind, Arc<LaunchData>)>,
    shunned: Vec<Shunned>,
    mix: Option<MixedPolicy>,
    zones: BTreeMap<String, usize>,
    on_demand: usize,
    total: usize,
}

impl Offers {
    pub fn of(tx: &Tx<'_>, group: &Group) -> Result<Self> {
        let mut offers = Self {
            kinds: kinds(tx, group.launch_source())?,
            shunned: group.shunned.clone(),
            mix: group.mix().cloned(),
            zones: group.zones.iter().map(|zone| (zone.clone(), 0)).collect(),
            on_demand: 0,
            total: 0,
        };
        let outdated = group.refresh().map(|refresh| &refresh.outdated);
        let is_staying = |each: &&Machine| outdated.is_none_or(|ids| !ids.contains(&each.id));
        tx.members_of(&group.name).filter(is_staying).for_each(|each| offers.tally(&each.offer));
        Ok(offers)
    }

    /// What the next machine could be, one for each zone, best first. If all is shunned, it is what
    /// failed longest ago.
    pub fn choices(&self) -> Vec<(Offer, Arc<LaunchData>)> {
        let in_zone = |(zone, count): (&String, &usize)| {
            let until = |kind: &Kind| {
                self.shunned.iter().find(|s| s.kind == *kind && s.zone == *zone).map(|s| s.until)
            };
            let (kind, data) = self.kinds.iter().min_by_key(|(kind, _)| until(kind))?;
            let is_spot = match &self.mix {
                Some(mix) => self.on_demand >= mix.on_demand_of(self.total + 1),
                None => data.is_spot,
            };
            let offer = Offer { kind: Some(kind.clone()), zone: zone.clone(), is_spot };
            Some(((until(kind), *count), (offer, data.clone())))
        };
        let mut choices: Vec<_> = self.zones.iter().filter_map(in_zone).collect();
        choices.sort_by_key(|(rank, _)| *rank);
        let open = choices.iter().filter(|((until, _), _)| until.is_none()).count();
        choices.into_iter().take(open.max(1)).map(|(_, choice)| choice).collect()
    }

    /// The next machine, in this zone if that is among the choices.
    pub fn take(&mut self, zone: Option<&str>) -> Option<(Offer, Arc<LaunchData>)> {
        let choice =
            self.choices().into_iter().min_by_key(|(each, _)| Some(&*each.zone) != zone)?;
        self.tally(&choice.0);
        Some(choice)
    }

    fn tally(&mut self, offer: &Offer) {
        self.zones.get_mut(&offer.zone).into_iter().for_each(|count| *count += 1);
        self.on_demand += usize::from(!offer.is_spot);
        self.total += 1;
    }
}

/// There is at least one.
pub(super) fn kinds(tx: &Tx<'_>, source: &LaunchSource) -> Result<Vec<(Kind, Arc<LaunchData>)>> {
    let kind = |(origin, data): (Origin, Arc<LaunchData>), instance_type: Option<&String>| {
        let instance_type = instance_type.or(data.instance_type.as_ref()).cloned();
        let instance_type = instance_type
            .ok_or_else(|| Error::invalid("The launch template has no InstanceType."))?;
        tx.policy.instance_types.get(&instance_type)?;
        Ok((Kind { origin, instance_type }, data))
    };
    match source {
        LaunchSource::Configuration(name) => {
            let data = tx.launch_configuration(name)?.data.clone();
            Ok(vec![kind((Origin::Configuration(name.clone()), data), None)?])
        }
        LaunchSource::Template(reference) => Ok(vec![kind(version(tx, reference)?, None)?]),
        LaunchSource::Mixed(mix) => {
            let plain = [Override::default()];
            let overrides = if mix.overrides.is_empty() { &plain[..] } else { &mix.overrides };
            let each = overrides.iter().map(|Override { instance_type, template }| {
                let found = version(tx, template.as_ref().unwrap_or(&mix.template))?;
                if found.1.is_spot {
                    return Err(Error::invalid(
                        "Incompatible launch template: one with InstanceMarketOptions cannot be \
                         used in a MixedInstancesPolicy.",
                    ));
                }
                kind(found, instance_type.as_ref())
            });
            each.collect()
        }
    }
}

/// EC2's codes mean nothing to a caller of Auto Scaling.
fn version(state: &State, reference: &TemplateReference) -> Result<(Origin, Arc<LaunchData>)> {
    let (template, version) =
        state.template_version(reference).map_err(|error| Error::invalid(error.to_string()))?;
    let (id, name) = (template.id.clone(), template.name.clone());
    Ok((Origin::Template { id, name, version: version.number }, version.data.clone()))
}

/// A source that can launch now, with both the id and the name of each template.
pub(super) fn checked(tx: &Tx<'_>, mut source: LaunchSource) -> Result<LaunchSource> {
    if let LaunchSource::Mixed(mix) = &source {
        if mix.overrides.len() > MOST_OVERRIDES {
            return Err(Error::invalid(format!(
                "There can be {MOST_OVERRIDES} Overrides at most."
            )));
        }
        if mix.on_demand_percent > 100 {
            return Err(Error::invalid("OnDemandPercentageAboveBaseCapacity is at most 100."));
        }
    }
    kinds(tx, &source)?;
    let references: Vec<_> = match &mut source {
        LaunchSource::Configuration(_) => Vec::new(),
        LaunchSource::Template(reference) => vec![reference],
        LaunchSource::Mixed(mix) => {
            let others = mix.overrides.iter_mut().filter_map(|each| each.template.as_mut());
            others.chain([&mut mix.template]).collect()
        }
    };
    for reference in references {
        let template = tx.launch_template(reference).map_err(|e| Error::invalid(e.to_string()))?;
        (reference.id, reference.name) = (Some(template.id.clone()), Some(template.name.clone()));
    }
    Ok(source)
}

impl Group {
    /// A refresh's, until that succeeds or is given up.
    pub(super) fn launch_source(&self) -> &LaunchSource {
        self.refresh().and_then(|refresh| refresh.source.as_ref()).unwrap_or(&self.source)
    }

    pub(super) fn mix(&self) -> Option<&MixedPolicy> {
        if let LaunchSource::Mixed(mix) = self.launch_source() { Some(mix) } else { None }
    }

    pub(super) fn is_current(&self, offer: &Offer) -> bool {
        offer.kind.as_ref().is_some_and(|kind| self.kinds.contains(kind))
    }

    pub(super) fn sample(&self, offer: &Offer) -> Option<&Sample> {
        self.samples.iter().find(|each| each.kind == offer.kind && each.is_spot == offer.is_spot)
    }
}
