//! Temporary credentials. The token carries all there is to know of one, so none is stored.

use std::sync::Arc;
use std::time::Duration;

use aws::sigv4::{AccessKey, Refusal, SESSION_PREFIX};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use control::State;
use control::identity::entities::{Entity, Kind};
use control::identity::policies::PolicyKey;
use model::iam::Policy;
use model::{Name, TaskId, Timestamp};
use ring::hmac;
use serde::{Deserialize, Serialize};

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

pub struct Sessions(hmac::Key);

impl Sessions {
    pub fn new(signing_key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, signing_key))
    }

    pub fn issue(&self, session: &Session) -> AccessKey {
        let body = BASE64.encode(serde_json::to_vec(session).unwrap_or_default());
        let token = format!("{body}.{}", BASE64.encode(self.tag("token", &body)));
        AccessKey::new(self.key_id(&token), self.secret(&token)).with_token(Some(token))
    }

    pub fn open(&self, token: &str, key_id: &str) -> Option<Session> {
        let (body, tag) = token.split_once('.')?;
        hmac::verify(&self.0, format!("token {body}").as_bytes(), &BASE64.decode(tag).ok()?)
            .ok()?;
        serde_json::from_slice(&BASE64.decode(body).ok()?)
            .ok()
            .filter(|_| self.key_id(token) == key_id)
    }

    pub fn secret(&self, token: &str) -> String {
        BASE64.encode(&self.tag("secret", token).as_ref()[..30])
    }

    /// The same whenever it is asked for, since containers have it in their environment.
    pub fn credentials_id(&self, task: TaskId) -> String {
        model::uuid(self.bits("credentials", &task.to_string()))
    }

    fn key_id(&self, token: &str) -> String {
        format!("{SESSION_PREFIX}{:016X}", self.bits("id", token) >> 64)
    }

    fn bits(&self, purpose: &str, text: &str) -> u128 {
        u128::from_be_bytes(
            self.tag(purpose, text).as_ref().first_chunk().copied().unwrap_or_default(),
        )
    }

    fn tag(&self, purpose: &str, text: &str) -> hmac::Tag {
        hmac::sign(&self.0, format!("{purpose} {text}").as_bytes())
    }
}
