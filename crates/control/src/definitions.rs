//! Task definitions: numbered revisions that never change, in families.

use std::ops::Bound;
use std::sync::Arc;

use model::{DefinitionId, Name, Tags, TaskDefinition, Timestamp};

use crate::agenda::Next;
use crate::{Error, Result, State, Tx};

/// It outlives its revisions, so that a number is never used twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Family {
    pub name: Name,
    pub last_revision: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub id: DefinitionId,
    pub document: Arc<TaskDefinition>,
    pub tags: Tags,
    pub registered_at: Timestamp,
    pub registered_by: String,
    pub deregistered_at: Option<Timestamp>,
    pub delete_requested_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefinitionStatus {
    Active,
    Inactive,
    DeleteInProgress,
}

impl Definition {
    /// One that is not registered.
    pub fn draft(document: TaskDefinition) -> Self {
        Self {
            id: DefinitionId { family: document.family.as_str().into(), revision: 0 },
            document: Arc::new(document),
            tags: Tags::default(),
            registered_at: Timestamp(0),
            registered_by: String::new(),
            deregistered_at: None,
            delete_requested_at: None,
        }
    }

    pub fn status(&self) -> DefinitionStatus {
        match (self.deregistered_at, self.delete_requested_at) {
            (_, Some(_)) => DefinitionStatus::DeleteInProgress,
            (Some(_), None) => DefinitionStatus::Inactive,
            (None, None) => DefinitionStatus::Active,
        }
    }
}

/// How a request names a definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Revision(DefinitionId),
    LatestActive(Name),
}

/// `document` has passed `TaskDefinition::into_registered`, which needs no state.
pub fn register(
    tx: &mut Tx<'_>,
    document: TaskDefinition,
    tags: Tags,
    registered_by: String,
) -> Arc<Definition> {
    let (family, revision) = match tx.families.get(document.family.as_str()) {
        Some(family) => (family.name.clone(), family.last_revision + 1),
        None => (document.family.as_str().into(), 1),
    };
    tx.put(Family { name: family.clone(), last_revision: revision });
    tx.put(Definition {
        id: DefinitionId { family, revision },
        document: Arc::new(document),
        tags,
        registered_at: tx.now,
        registered_by,
        deregistered_at: None,
        delete_requested_at: None,
    })
}

pub fn deregister(tx: &mut Tx<'_>, id: &DefinitionId) -> Result<Arc<Definition>> {
    let mut definition = existing(tx, id)?;
    if definition.status() == DefinitionStatus::DeleteInProgress {
        return Err(Error::client("The task definition is in the process of being deleted."));
    }
    definition.deregistered_at.get_or_insert(tx.now);
    Ok(tx.put(definition))
}

pub fn delete(tx: &mut Tx<'_>, id: &DefinitionId) -> Result<Arc<Definition>> {
    let mut definition = existing(tx, id)?;
    if definition.status() == DefinitionStatus::Active {
        return Err(Error::client(
            "The specified task definition is still in ACTIVE status. Please deregister the \
             target and try again.",
        ));
    }
    definition.delete_requested_at.get_or_insert(tx.now);
    definition.tags = Tags::default();
    Ok(tx.put(definition))
}

fn existing(state: &State, id: &DefinitionId) -> Result<Definition> {
    let definition = state.definition(id).map(|definition| Definition::clone(definition));
    definition.ok_or_else(|| Error::client("The specified task definition does not exist."))
}

/// Completes a deletion once no live task and no deployment uses the definition.
pub(crate) fn reconcile(tx: &mut Tx<'_>, id: &DefinitionId) -> Next {
    let doomed = tx.definition(id).is_some_and(|each| each.delete_requested_at.is_some());
    if doomed && !tx.indexes.definition_uses.contains_key(id) {
        tx.remove::<Definition>(id);
    }
    Next::default()
}

impl State {
    pub fn definition(&self, id: &DefinitionId) -> Option<&Arc<Definition>> {
        self.definitions.get(id)
    }

    pub fn select_definition(&self, selector: &Selector) -> Option<&Arc<Definition>> {
        match selector {
            Selector::Revision(id) => self.definition(id),
            Selector::LatestActive(family) => {
                self.revisions(family).rfind(|each| each.status() == DefinitionStatus::Active)
            }
        }
    }

    /// The definition for a new task or a new deployment.
    pub fn active_definition(&self, selector: &Selector) -> Result<&Arc<Definition>> {
        match self.select_definition(selector) {
            None => Err(Error::client("TaskDefinition not found.")),
            Some(found) if found.status() == DefinitionStatus::Active => Ok(found),
            Some(_) => Err(Error::invalid("TaskDefinition is inactive")),
        }
    }

    pub fn revisions(
        &self,
        family: &Name,
    ) -> impl DoubleEndedIterator<Item = &Arc<Definition>> + use<'_> {
        let id = |revision| Bound::Included(DefinitionId { family: family.clone(), revision });
        self.definitions_between(id(0), id(u32::MAX))
    }

    /// In order of family, then of revision.
    pub fn definitions_between(
        &self,
        start: Bound<DefinitionId>,
        end: Bound<DefinitionId>,
    ) -> impl DoubleEndedIterator<Item = &Arc<Definition>> {
        self.definitions.range((start, end)).map(|(_, definition)| definition)
    }

    pub fn families_from(&self, start: Bound<Name>) -> impl Iterator<Item = &Name> {
        self.families.range::<_, Name>((start, Bound::Unbounded)).map(|(name, _)| name)
    }
}
