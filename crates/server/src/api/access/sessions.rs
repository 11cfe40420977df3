//! Temporary credentials. The token carries all there is to know of one, so none is stored.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use aws::sigv4::{AccessKey, Refusal, SESSION_PREFIX};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use control::identity::entities::{Entity, Kind};
use control::identity::policies::PolicyKey;
use control::vault::{self, Seal};
use control::{State, Tx};
use model::iam::Policy;
use model::{Name, TaskId, Timestamp};
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::sealing::SIGNING_KEY;

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    /// Its name and its id.
    role: (Name, String),
    pub name: String,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// It ends with the task, or the user, that began its chain of roles.
    pub task: Option<TaskId>,
    pub user: Option<(Name, String)>,
    /// If there are any of these, it can do only what they allow too.
    pub policy: Option<Policy>,
    pub managed: Vec<PolicyKey>,
}

impl Session {
    pub fn new(role: &Entity, name: String, life: Duration) -> Self {
        let (role, issued_at) = ((role.head.name.clone(), role.head.id.clone()), Timestamp::now());
        Self {
            role,
            name,
            issued_at,
            expires_at: issued_at + life,
            task: None,
            user: None,
            policy: None,
            managed: Vec::new(),
        }
    }

    /// If the session is still good.
    pub fn role<'a>(&self, state: &'a State, now: Timestamp) -> Result<&'a Arc<Entity>, Refusal> {
        let find = |kind, (name, id): &(Name, String)| {
            state.entity(kind, name).ok().filter(|it| it.head.id == *id)
        };
        let has_source = self.user.as_ref().is_none_or(|user| find(Kind::User, user).is_some())
            && self
                .task
                .is_none_or(|id| state.task_anywhere(id).is_some_and(|task| task.is_live()));
        let role =
            find(Kind::Role, &self.role).filter(|_| has_source).ok_or(Refusal::UnknownKey)?;
        if now < self.expires_at { Ok(role) } else { Err(Refusal::Expired) }
    }
}

pub struct Sessions {
    /// For what containers hold as long as they run.
    lasting: hmac::Key,
    /// Each with the time until which it is good. The first signs.
    keys: RwLock<Vec<(hmac::Key, Timestamp)>>,
}

/// The keys that sign sessions, as the vault has them once the sealing key has been rotated.
#[derive(Serialize, Deserialize)]
struct Stored(Vec<(String, Timestamp)>);

const LABEL: &str = "session-keys";
const FOR_EVER: Timestamp = Timestamp(i64::MAX);
/// No session lasts longer, so a retired key cuts none short.
const RETIRED_KEY_LIFE: Duration = Duration::from_hours(12);

impl Stored {
    fn of(state: &State, seal: &dyn Seal) -> control::Result<Self> {
        if state.sealed(LABEL).is_none() {
            return Ok(Self(vec![(BASE64.encode(state.unseal(seal, SIGNING_KEY)?), FOR_EVER)]));
        }
        let stored = serde_json::from_slice(&state.unseal(seal, LABEL)?);
        stored.map_err(|_| control::Error::Server(format!("The value of {LABEL} is damaged.")))
    }
}

/// Or whoever once had the store and its sealing key could make sessions for ever.
pub fn replace_key(tx: &mut Tx<'_>, seal: &dyn Seal, new: [u8; 32]) -> control::Result<()> {
    let now = Timestamp::now();
    let earlier = Stored::of(tx, seal)?.0.into_iter().filter(|(_, until)| *until > now);
    let earlier = earlier.map(|(key, until)| (key, until.min(now + RETIRED_KEY_LIFE)));
    let keys = Stored([(BASE64.encode(new), FOR_EVER)].into_iter().chain(earlier).collect());
    vault::put(tx, seal, LABEL, &serde_json::to_vec(&keys).unwrap_or_default())
}

impl Sessions {
    pub fn new(signing_key: &[u8]) -> Self {
        Self { lasting: hmac::Key::new(hmac::HMAC_SHA256, signing_key), keys: RwLock::default() }
    }

    pub fn load_keys(&self, state: &State, seal: &dyn Seal) -> control::Result<()> {
        let keys = Stored::of(state, seal)?.0.into_iter().filter_map(|(key, until)| {
            Some((hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(key).ok()?), until))
        });
        *self.keys.write().unwrap_or_else(PoisonError::into_inner) = keys.collect();
        Ok(())
    }

    pub fn issue(&self, session: &Session) -> AccessKey {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let key = keys.first().map_or(&self.lasting, |(key, _)| key);
        let body = BASE64.encode(serde_json::to_vec(session).unwrap_or_default());
        let token = format!("{body}.{}", BASE64.encode(tag(key, "token", &body)));
        AccessKey::new(key_id(key, &token), secret(key, &token)).with_token(Some(token))
    }

    pub fn open(&self, token: &str, id: &str) -> Option<Session> {
        let (key, body) = self.signer_of(token)?;
        serde_json::from_slice(&BASE64.decode(body).ok()?)
            .ok()
            .filter(|_| key_id(&key, token) == id)
    }

    pub fn secret(&self, token: &str) -> Option<String> {
        Some(secret(&self.signer_of(token)?.0, token))
    }

    /// The same whenever it is asked for, since containers have it in their environment.
    pub fn credentials_id(&self, task: TaskId) -> String {
        model::uuid(bits(&self.lasting, "credentials", &task.to_string()))
    }

    fn signer_of<'t>(&self, token: &'t str) -> Option<(hmac::Key, &'t str)> {
        let (body, tag) = token.split_once('.')?;
        let (text, tag, now) =
            (format!("token {body}"), BASE64.decode(tag).ok()?, Timestamp::now());
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let mut good = keys.iter().filter(|(_, until)| *until > now).map(|(key, _)| key);
        Some((good.find(|key| hmac::verify(key, text.as_bytes(), &tag).is_ok())?.clone(), body))
    }
}

fn secret(key: &hmac::Key, token: &str) -> String {
    BASE64.encode(&tag(key, "secret", token).as_ref()[..30])
}

fn key_id(key: &hmac::Key, token: &str) -> String {
    format!("{SESSION_PREFIX}{:016X}", bits(key, "id", token) >> 64)
}

fn bits(key: &hmac::Key, purpose: &str, text: &str) -> u128 {
    u128::from_be_bytes(tag(key, purpose, text).as_ref().first_chunk().copied().unwrap_or_default())
}

fn tag(key: &hmac::Key, purpose: &str, text: &str) -> hmac::Tag {
    hmac::sign(key, format!("{purpose} {text}").as_bytes())
}

#[test]
fn a_retired_key_opens_its_sessions_only_for_a_while() {
    let key = |text: &str| hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes());
    let token = format!("e30.{}", BASE64.encode(tag(&key("old"), "token", "e30")));
    for (until, is_good) in [(FOR_EVER, true), (Timestamp::now(), false)] {
        let keys = RwLock::new(vec![(key("new"), FOR_EVER), (key("old"), until)]);
        assert_eq!(Sessions { lasting: key("old"), keys }.secret(&token).is_some(), is_good);
    }
}
