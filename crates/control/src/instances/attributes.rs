//! An instance's attributes have two authors: its agent, and callers of the API.

use model::attributes::{MOST_CUSTOM, is_custom};
use model::{AGENT_ATTRIBUTE, Attributes, InstanceId};

use super::{Instance, registered, save};
use crate::{Error, Result, Tx};

/// Sets each attribute or, given `None`, deletes it.
pub fn edit_attributes(
    tx: &mut Tx<'_>,
    cluster: &str,
    edits: Vec<(InstanceId, String, Option<Option<String>>)>,
) -> Result<()> {
    let cluster = tx.active_cluster(cluster)?.id;
    for (id, name, value) in edits {
        let mut instance = registered(tx, cluster, id).map_err(|_| Error::TargetNotFound(id))?;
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
        save(tx, instance);
    }
    Ok(())
}

impl Instance {
    /// Applies what has changed since the agent last registered, and so leaves callers' edits alone.
    pub(super) fn declare(&mut self, mut declared: Attributes) {
        // Amazon's agent sends custom attributes only the first time.
        if !declared.contains_key(AGENT_ATTRIBUTE) {
            for (name, value) in self.declared.iter().filter(|(name, _)| is_custom(name)) {
                declared.entry(name.clone()).or_insert_with(|| value.clone());
            }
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
