//! Who is calling, and whether they may.

mod facts;
mod hosts;
mod judge;
pub mod needs;
pub mod rate;
pub mod roles;
pub mod sessions;
mod tags;

use std::sync::Arc;
use std::time::SystemTime;

use aws::sigv4::{AccessKey, Claim, Refusal};
use control::State;
use control::identity::entities::{Entity, Kind};
use control::identity::hosts::{HostKey, JoinToken};
use control::instances::Signer;
use http::request::Parts;
pub use judge::{DENIED, Judge, MOST_RESOURCES, Question};
use model::{Account, Timestamp};
pub use needs::{Demand, Keys, Needs};
use sessions::Session;

use crate::Shared;

/// What a caller has proved that it holds. Whom that stands for is found anew at each use, so a
/// socket or a browser loses its rights together with the key.
#[derive(Clone)]
pub struct Credential {
    pub key_id: String,
    pub session: Option<Arc<Session>>,
}

#[derive(Clone)]
pub enum Principal {
    /// Holds the root access key, and may do anything.
    Root,
    User(Arc<Entity>),
    Role(Arc<Entity>, Arc<Session>),
    Host(Arc<HostKey>),
    /// A machine with a join token.
    Joiner(Arc<JoinToken>),
}

impl Principal {
    pub fn arn(&self, account: &Account) -> String {
        match self {
            Self::Root => account.root_arn(),
            Self::User(user) => user.arn(account),
            Self::Role(role, session) => account.global_arn(
                "sts",
                format_args!("assumed-role/{}/{}", role.head.name, session.name),
            ),
            Self::Host(key) => match key.berth.cluster.as_ref().zip(key.berth.instance) {
                Some((cluster, instance)) => account.instance_arn(cluster, instance),
                None => account.arn("homeport", format_args!("host-key/{}", key.id)),
            },
            Self::Joiner(token) => token_arn(account, &token.id),
        }
    }

    /// `aws:userid`.
    pub fn user_id(&self, account: &Account) -> String {
        match self {
            Self::Root => account.id.clone(),
            Self::User(user) => user.head.id.clone(),
            Self::Role(role, session) => format!("{}:{}", role.head.id, session.name),
            Self::Host(key) => key.id.to_string(),
            Self::Joiner(token) => token.id.to_string(),
        }
    }

    pub fn entity(&self) -> Option<&Entity> {
        match self {
            Self::User(entity) | Self::Role(entity, _) => Some(entity),
            Self::Root | Self::Host(_) | Self::Joiner(_) => None,
        }
    }

    pub fn signer(&self) -> Signer {
        match self {
            Self::Root => Signer::Root,
            Self::User(entity) | Self::Role(entity, _) => {
                Signer::UserOrRole(entity.head.id.clone())
            }
            Self::Host(key) => Signer::Host(key.id.clone()),
            Self::Joiner(token) => Signer::Host(token.id.clone()),
        }
    }
}

pub fn token_arn(account: &Account, id: &str) -> String {
    account.arn("homeport", format_args!("join-token/{id}"))
}

impl Credential {
    /// Whom a request says that it is from, which is not proved yet.
    pub fn claimed(shared: &Shared, claim: &Claim) -> Result<Self, Refusal> {
        let open = |token: &String| shared.api.sessions.open(token, &claim.access_key_id);
        let session =
            claim.session_token.as_ref().map(|token| open(token).ok_or(Refusal::UnknownKey));
        Ok(Self {
            key_id: claim.access_key_id.clone(),
            session: session.transpose()?.map(Arc::new),
        })
    }

    pub fn principal(&self, shared: &Shared, state: &State) -> Result<Principal, Refusal> {
        let (id, now) = (self.key_id.as_str(), Timestamp::now());
        if let Some(session) = &self.session {
            return Ok(Principal::Role(session.role(state, now)?.clone(), session.clone()));
        }
        let user = || {
            let key = state.access_key(id).filter(|key| key.is_active)?;
            Some(Principal::User(state.entity(Kind::User, &key.user).ok()?.clone()))
        };
        (id == shared.api.root_key.id)
            .then_some(Principal::Root)
            .or_else(user)
            .or_else(|| Some(Principal::Host(state.host_key(id)?.clone())))
            .or_else(|| Some(Principal::Joiner(Arc::new(state.join_token(id, now)?.clone()))))
            .ok_or(Refusal::UnknownKey)
    }

    /// Checks the signature.
    pub fn prove(
        &self,
        shared: &Shared,
        state: &State,
        claim: &Claim,
        request: &Parts,
        body: &[u8],
    ) -> Result<Principal, Refusal> {
        let principal = self.principal(shared, state)?;
        let unseal = |label: String| shared.sealer.secret_key(state, &label);
        let secrets: Vec<String> = match &principal {
            Principal::Root => vec![shared.api.root_key.secret.clone()],
            Principal::User(_) => {
                Vec::from_iter(state.access_key(&self.key_id).and_then(|key| unseal(key.label())))
            }
            Principal::Role(..) => Vec::from_iter(
                claim.session_token.as_ref().and_then(|token| shared.api.sessions.secret(token)),
            ),
            Principal::Host(key) => key.labels(Timestamp::now()).filter_map(unseal).collect(),
            Principal::Joiner(token) => Vec::from_iter(unseal(token.label())),
        };
        let verify = |secret| {
            claim.verify(request, body, &AccessKey::new(&self.key_id, secret), SystemTime::now())
        };
        let mut refusal = Refusal::Mismatch;
        for secret in secrets {
            match verify(secret) {
                Ok(_) => return Ok(principal),
                Err(latest) => refusal = latest,
            }
        }
        Err(refusal)
    }
}
