//! Users' access keys. A signature is checked with the secret itself, so that is sealed, not hashed.

use std::sync::Arc;

use model::{Name, Timestamp};

use super::entities::Kind;
use super::{absent, new_id, too_many};
use crate::vault::{self, Seal};
use crate::{Result, State, Tx};

const MOST_KEYS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct AccessKey {
    pub id: Name,
    pub user: Name,
    pub is_active: bool,
    pub created_at: Timestamp,
}

impl AccessKey {
    pub fn label(&self) -> String {
        format!("access-key/{}", self.id)
    }
}

pub fn create(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    user: &str,
    secret: &str,
) -> Result<Arc<AccessKey>> {
    let user = tx.entity(Kind::User, user)?.head.name.clone();
    if tx.access_keys_of(&user).count() >= MOST_KEYS {
        return Err(too_many("access keys of a user", MOST_KEYS));
    }
    let id = new_id(tx, "HPAK", 16).into();
    let key = tx.put(AccessKey { id, user, is_active: true, created_at: tx.now });
    vault::put(tx, seal, &key.label(), secret.as_bytes()).and(Ok(key))
}

pub fn set_active(tx: &mut Tx<'_>, user: &str, id: &str, is_active: bool) -> Result<()> {
    tx.put(AccessKey { is_active, ..existing(tx, user, id)? });
    Ok(())
}

pub fn delete(tx: &mut Tx<'_>, user: &str, id: &str) -> Result<()> {
    let key = existing(tx, user, id)?;
    vault::remove(tx, &key.label());
    tx.remove::<AccessKey>(&key.id);
    Ok(())
}

fn existing(state: &State, user: &str, id: &str) -> Result<AccessKey> {
    let key = state.access_key(id).filter(|key| key.user.eq_ignore_ascii_case(user));
    key.cloned().ok_or_else(|| absent("access key", id))
}

impl State {
    pub fn access_key(&self, id: &str) -> Option<&AccessKey> {
        self.access_keys.get(id).map(Arc::as_ref)
    }

    pub fn access_keys_of<'a>(&'a self, user: &str) -> impl Iterator<Item = &'a AccessKey> {
        self.access_keys.values().map(Arc::as_ref).filter(|key| key.user.eq_ignore_ascii_case(user))
    }
}
