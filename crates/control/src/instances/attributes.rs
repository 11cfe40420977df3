//! An instance's attributes have two authors: its agent, and callers of the API.

use std::collections::BTreeMap;

use model::attributes::{
    ASSUMED_ZONE, LIFECYCLE, LIFECYCLES, MOST_CUSTOM, OVERLAY, ZONE, is_custom, is_settable,
};
use model::{AGENT_ATTRIBUTE, Account, Attributes, InstanceId};

use super::{Instance, registered, save};
use crate::{Error, Result, Tx};

/// Sets each attribute or, given `None`, deletes it.
pub fn edit_attributes(
    tx: &mut Tx<'_>,
    cluster: &str,
    edits: Vec<(InstanceId, String, Option<Option<String>>)>,
) -> Result<()> {
    let cluster = tx.active_cluster(cluster)?.id;
    let mut edited = BTreeMap::new();
    for (id, name, value) in edits {
        let found = registered(tx, cluster, id).map_err(|_| Error::TargetNotFound(id))?;
        let instance = edited.entry(id).or_insert(found);
        let adds_custom = match value {
            Some(value) => {
                instance.attributes.insert(name.clone(), value).is_none() && is_custom(&name)
            }
            None => {
                instance.attributes.remove(&name);
                false
            }
        };
        if adds_custom
            && instance.attributes.keys().filter(|name| is_custom(name)).count() > MOST_CUSTOM
        {
            return Err(Error::AttributeLimitExceeded);
        }
    }
    edited.into_values().for_each(|instance| drop(save(tx, instance)));
    Ok(())
}

impl Instance {
    /// Applies what has changed since the agent last registered, and so leaves callers' edits alone.
    pub(super) fn declare(&mut self, mut declared: Attributes, account: Option<&Account>) {
        // Amazon's agent sends the operator's attributes only the first time.
        if !declared.contains_key(AGENT_ATTRIBUTE) {
            for (name, value) in self.declared.iter().filter(|(name, _)| is_settable(name)) {
                declared.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        // So that definitions which name the region's zones have somewhere to run.
        let zone = account.map(|account| (ZONE, format!("{}a", account.region)));
        if let Some((_, usual)) =
            zone.as_ref().filter(|_| !declared.contains_key(ZONE) && declared.contains_key(OVERLAY))
        {
            declared.insert(ASSUMED_ZONE.to_owned(), Some(usual.clone()));
        }
        for (name, usual) in zone.into_iter().chain([(LIFECYCLE, LIFECYCLES[0].to_owned())]) {
            let value = declared.entry(name.to_owned()).or_insert(Some(usual));
            // A spot host that lacked its lifecycle would pass `!= spot`.
            self.attributes.entry(name.to_owned()).or_insert_with(|| value.clone());
        }
        let is_withdrawn = |name: &String, value: &Option<String>| {
            !declared.contains_key(name) && self.declared.get(name) == Some(value)
        };
        self.attributes.retain(|name, value| !is_withdrawn(name, value));
        let changed =
            declared.iter().filter(|(name, value)| self.declared.get(*name) != Some(value));
        self.attributes.extend(changed.map(|(name, value)| (name.clone(), value.clone())));
        self.declared = declared;
    }
}
