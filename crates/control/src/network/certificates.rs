//! The certificates of HTTPS listeners. Their keys are in the vault.

use std::collections::BTreeSet;

use model::Name;
use model::capacity::Ec2Tags;
use model::network::Kind;
use model::network::balancing::{Certificate, Listener};

use super::{add_as, check_unused, remove};
use crate::vault::{self, Seal};
use crate::{Result, State, Tx};

/// With an `id`, it takes the place of that one.
pub fn import(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    id: Option<Name>,
    (own, key): (Certificate, &str),
    tags: Ec2Tags,
) -> Result<Name> {
    let tags =
        id.as_ref().map_or(Ok(tags), |id| tx.find::<Certificate>(id).map(|it| it.tags.clone()))?;
    let id = id.unwrap_or_else(|| {
        format!("{}{}", Certificate::PREFIX, model::uuid(tx.rng.u128(..))).into()
    });
    vault::put(tx, seal, &id, key.as_bytes())?;
    add_as(tx, id, tags, own)
}

pub fn delete(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    check_unused("ResourceInUseException", id, tx.users_of_certificate(id).iter())?;
    vault::remove(tx, id);
    remove::<Certificate>(tx, id)
}

impl State {
    pub fn users_of_certificate(&self, id: &str) -> BTreeSet<&Name> {
        let users =
            self.all::<Listener>().filter(|it| it.certificates.iter().any(|own| **own == *id));
        users.map(|it| &it.body.balancer).collect()
    }
}
