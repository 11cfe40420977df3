//! Join tokens, and the keys that hosts trade them for. A key stands for one container instance.

use std::sync::Arc;
use std::time::Duration;

use model::attributes::{GROUP, MACHINE};
use model::{InstanceId, MachineId, Name, Timestamp};

use super::{new_id, profiles};
use crate::agenda::Next;
use crate::capacity::machines::Phase;
use crate::instances::{Instance, Registration};
use crate::vault::{self, Seal};
use crate::{Error, Result, State, Tx};

/// A host's own ids begin so, and can therefore never be a user's or a token's.
pub const KEY_PREFIX: &str = "HPHK";
/// For requests that were signed just before a rotation.
const OVERLAP: Duration = Duration::from_secs(60);
/// How long a key is kept for a host that has not registered with it.
const UNUSED_FOR: Duration = Duration::from_secs(3600);

/// What a token lets a host be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Berth {
    /// A launched machine has none until it registers, since its user data chooses.
    pub cluster: Option<Name>,
    pub group: Option<Name>,
    pub machine: Option<MachineId>,
    /// That of a launched machine, if we have it.
    pub profile: Option<Name>,
    pub instance: Option<InstanceId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JoinToken {
    pub id: Name,
    pub berth: Berth,
    pub uses_left: u32,
    pub expires_at: Timestamp,
    pub created_by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostKey {
    pub id: Name,
    pub berth: Berth,
    /// When it got the secret that it has.
    pub rotated_at: Timestamp,
}

impl JoinToken {
    pub fn label(&self) -> String {
        format!("join-token/{}", self.id)
    }
}

impl HostKey {
    /// Of the secrets that may sign now, the newest first.
    pub fn labels(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let [current, previous] = self.both_labels();
        [current].into_iter().chain((now < self.rotated_at + OVERLAP).then_some(previous))
    }

    fn both_labels(&self) -> [String; 2] {
        ["current", "previous"].map(|which| format!("host-key/{}/{which}", self.id))
    }
}

pub struct NewToken {
    pub berth: Berth,
    pub uses: u32,
    pub life: Duration,
    pub secret: String,
    pub created_by: String,
}

pub fn create_token(tx: &mut Tx<'_>, seal: &dyn Seal, new: NewToken) -> Result<Arc<JoinToken>> {
    let NewToken { berth, uses, life, secret, created_by } = new;
    let id = new_id(tx, "HPJT", 16).into();
    let token =
        tx.put(JoinToken { id, berth, uses_left: uses, expires_at: tx.now + life, created_by });
    vault::put(tx, seal, &token.label(), secret.as_bytes()).and(Ok(token))
}

/// Its id and its secret. A launch that is repeated is given the same.
pub fn token_for_machine(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    id: MachineId,
    secret: String,
) -> Result<(Name, String)> {
    // The launch may take that long, and the boot as long again.
    let life = tx.policy.launch_timeout * 2;
    let earlier = tx.join_tokens().find(|token| token.berth.machine == Some(id)).cloned();
    if let Some(token) = earlier {
        let token = tx.put(JoinToken { expires_at: tx.now + life, ..token });
        return Ok((
            token.id.clone(),
            String::from_utf8_lossy(&tx.unseal(seal, &token.label())?).into(),
        ));
    }
    let profile =
        tx.existing_machine(id)?.launch.as_ref().and_then(|it| profiles::named_in(&it.document));
    let profile = profile.and_then(|name| Some(tx.profile(name).ok()?.head.name.clone()));
    let berth = Berth { machine: Some(id), profile, ..Berth::default() };
    let new = NewToken {
        berth,
        uses: 1,
        life,
        secret: secret.clone(),
        created_by: "the instance driver".into(),
    };
    Ok((create_token(tx, seal, new)?.id.clone(), secret))
}

pub fn delete_token(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let token = tx.join_tokens.get(id).cloned().ok_or_else(|| {
        Error::Coded("ResourceNotFoundException", format!("There is no join token {id}."))
    })?;
    vault::remove(tx, &token.label());
    tx.remove::<JoinToken>(&token.id);
    Ok(())
}

/// Spends one use of a token on a key that the host has made.
pub fn join(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    token: &str,
    id: &str,
    secret: &[u8],
) -> Result<Arc<HostKey>> {
    let token = tx.join_token(token, tx.now).cloned().ok_or_else(|| {
        Error::Coded("AccessDeniedException", "The join token has expired, or is used up.".into())
    })?;
    if tx.host_keys.contains_key(id) {
        return Err(Error::invalid("Another host has this accessKeyId."));
    }
    match token.uses_left {
        ..=1 => delete_token(tx, &token.id)?,
        left => drop(tx.put(JoinToken { uses_left: left - 1, ..token.clone() })),
    }
    if let Some(instance) = token.berth.instance {
        revoke(tx, instance);
    }
    let key = tx.put(HostKey { id: id.into(), berth: token.berth, rotated_at: tx.now });
    vault::put(tx, seal, &key.both_labels()[0], secret).and(Ok(key))
}

/// For an agent that cannot trade, such as Amazon's: a token for one host becomes that host's key.
pub fn keep_token(tx: &mut Tx<'_>, seal: &dyn Seal, id: &str) -> Result<()> {
    let Some(token) = tx.join_tokens.get(id).cloned() else { return Ok(()) };
    if token.uses_left > 1 {
        return Err(Error::client(
            "Only a join token with one use can serve as an agent's access key.",
        ));
    }
    let secret = tx.unseal(seal, &token.label())?;
    join(tx, seal, id, id, &secret).map(drop)
}

/// Giving the secret that it has changes nothing, so a host whose answer was lost can ask again.
pub fn rotate(tx: &mut Tx<'_>, seal: &dyn Seal, id: &str, secret: &[u8]) -> Result<Arc<HostKey>> {
    let key = existing(tx, id)?;
    let [current, previous] = key.both_labels();
    let old = tx.unseal(seal, &current)?;
    if old == secret {
        return Ok(Arc::new(key));
    }
    vault::put(tx, seal, &previous, &old)?;
    vault::put(tx, seal, &current, secret)?;
    Ok(tx.put(HostKey { rotated_at: tx.now, ..key }))
}

/// Makes a registration say only what its key may. The key alone decides which instance it is.
pub(crate) fn confine(state: &State, id: &str, request: &mut Registration) -> Result<()> {
    let Berth { cluster, group, machine, instance, .. } = existing(state, id)?.berth;
    if let Some(own) = cluster.filter(|own| **own != request.cluster) {
        return Err(Error::client(format!("This host's key is for the cluster {own}.")));
    }
    let mut claim =
        |name: &str, own: Option<String>| match request.attributes.remove(name).flatten() {
            Some(claimed) if own.as_ref() != Some(&claimed) => Err(Error::client(format!(
                "This host's join token was not made for {name} {claimed}."
            ))),
            _ => {
                request.attributes.extend(own.map(|value| (name.to_owned(), Some(value))));
                Ok(())
            }
        };
    claim(MACHINE, machine.map(|id| id.to_string()))?;
    claim(GROUP, group.map(|name| name.to_string()))?;
    request.instance = instance;
    Ok(())
}

/// Ties a key to the instance that it has registered. `is_new` is whether that was just made.
pub(crate) fn bind(
    tx: &mut Tx<'_>,
    id: &str,
    instance: &Instance,
    cluster: &str,
    is_new: bool,
) -> Result<()> {
    let mut key = existing(tx, id)?;
    if !is_new && key.berth.instance != Some(instance.id) {
        return Err(Error::client(format!(
            "This host is registered already, under another key. Give it a token from `homeport \
             token create --host {:.8}`, or remove it first.",
            instance.id.to_string()
        )));
    }
    (key.berth.instance, key.berth.cluster) = (Some(instance.id), Some(cluster.into()));
    tx.put(key);
    Ok(())
}

pub(crate) fn revoke(tx: &mut Tx<'_>, instance: InstanceId) {
    if let Some(id) = tx.indexes.key_by_instance.get(&instance).cloned() {
        delete_key(tx, &id);
    }
}

fn delete_key(tx: &mut Tx<'_>, id: &Name) {
    let labels = tx.host_key(id).map(|key| key.both_labels());
    labels.iter().flatten().for_each(|label| vault::remove(tx, label));
    tx.remove::<HostKey>(id);
}

fn existing(state: &State, id: &str) -> Result<HostKey> {
    let key = state.host_key(id).map(|key| HostKey::clone(key));
    key.ok_or_else(|| Error::Coded("AccessDeniedException", "This host's key is revoked.".into()))
}

/// Removes a token that has expired, or a key that no host has registered with.
pub(crate) fn expire(tx: &mut Tx<'_>, id: &Name) -> Result<Next> {
    let unused = tx.host_key(id).filter(|key| key.berth.instance.is_none());
    let unused = unused.map(|key| key.rotated_at + UNUSED_FOR);
    match (tx.join_tokens.get(id).map(|token| token.expires_at), unused) {
        (Some(at), _) | (_, Some(at)) if at > tx.now => return Ok(Next::at(at)),
        (Some(_), _) => delete_token(tx, id)?,
        (_, Some(_)) => delete_key(tx, id),
        (None, None) => {}
    }
    Ok(Next::default())
}

impl State {
    /// If it can still be used.
    pub fn join_token(&self, id: &str, now: Timestamp) -> Option<&JoinToken> {
        self.join_tokens.get(id).map(Arc::as_ref).filter(|token| {
            let Berth { machine, instance, .. } = token.berth;
            token.expires_at > now
                && machine
                    .is_none_or(|id| self.machine(id).is_some_and(|m| m.phase < Phase::Terminating))
                && instance
                    .is_none_or(|id| self.instances.get(&id).is_some_and(|it| it.is_registered()))
        })
    }

    pub fn join_tokens(&self) -> impl Iterator<Item = &JoinToken> {
        self.join_tokens.values().map(Arc::as_ref)
    }

    pub fn host_key(&self, id: &str) -> Option<&Arc<HostKey>> {
        self.host_keys.get(id)
    }

    pub fn has_host_key(&self, instance: InstanceId) -> bool {
        self.indexes.key_by_instance.contains_key(&instance)
    }
}
