//! The key that a host trades its join token for, and then rotates.
//!
//! The host makes each secret and stores it before the server hears of it. After a crash or a lost
//! answer, it finds out which of its secrets the server has by trying them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws::client::{CallError, Client};
use aws::homeport::{JoinCluster, JoinClusterRequest, RotateHostKey, RotateHostKeyRequest};
use aws::join::Token;
use aws::sigv4::{AccessKey, UNKNOWN_KEY, WRONG_SIGNATURE};
use aws::tls::Pin;
use aws::{EpochSeconds, Error};
use engine::stored;
use model::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{Fatal, state_dir};

const FILE: &str = "host-key.json";
const ID_PREFIX: &str = "HPHK";
/// A server that is restored from a backup has an older one.
const MOST_SECRETS: usize = 100;
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// The newest first. There are two only while one token is being tried in place of another.
    keys: Vec<Key>,
}

impl stored::Record for File {}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub server: String,
    pub pin: Option<Pin>,
    pub cluster: String,
    id: String,
    /// The newest first.
    secrets: Vec<String>,
    token_id: String,
    pub has_registered: bool,
}

pub struct HostKey {
    path: PathBuf,
    file: File,
    token: Option<Token>,
    /// `None` until the server has said which secret it has.
    rotate_at: Option<Timestamp>,
    /// The secret that it last had.
    accepted: String,
}

impl HostKey {
    pub fn load(directory: &Path, token: Option<Token>) -> Result<Self, Fatal> {
        let path = directory.join(FILE);
        let file = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(File::default()),
            read => read
                .map_err(|e| e.to_string())
                .and_then(|it| stored::decode(&it).map_err(|e| e.to_string())),
        };
        // A parser's message may quote the file.
        let file = file.map_err(|cause| {
            let cause = cause.split(':').next().unwrap_or_default();
            Fatal(format!(
                "cannot read {}: {cause}; delete it, and use `homeport token create --host`",
                path.display()
            ))
        })?;
        Ok(Self { path, file, token, rotate_at: None, accepted: String::new() })
    }

    /// What an earlier start joined with.
    pub fn stored(&self) -> Option<&Key> {
        self.file.keys.iter().find(|key| key.has_registered).or(self.file.keys.first())
    }

    /// Whether it outranks an access key in the environment.
    pub fn is_in_use(&self) -> bool {
        self.token.is_some() || self.stored().is_some_and(|key| key.has_registered)
    }

    /// What to sign with until the server has said which is good.
    pub fn likely_key(&self) -> AccessKey {
        let stored =
            self.stored().and_then(|key| Some(AccessKey::new(&key.id, key.secrets.first()?)));
        stored.unwrap_or_else(|| AccessKey::new(ID_PREFIX, ""))
    }

    pub fn pin(&self) -> Option<Pin> {
        self.token.as_ref().map_or_else(|| self.stored()?.pin, |token| token.pin)
    }

    pub fn cluster(&self) -> Option<&String> {
        self.token
            .as_ref()
            .and_then(|token| token.cluster.as_ref())
            .or_else(|| Some(&self.stored()?.cluster))
    }

    /// After the server has refused the secret that we thought it had.
    pub fn doubt(&mut self) {
        self.rotate_at = None;
    }

    /// Gives the client a key that the server accepts, joining if we have none.
    pub async fn settle(&mut self, client: &Client, cluster: &str) -> Result<(), CallError> {
        if self.rotate_at.is_some() {
            return Ok(());
        }
        let token_id = self.token.as_ref().map(|token| &token.key.id);
        let may_serve = |key: &Key| {
            token_id.is_none_or(|id| {
                *id == key.token_id || (key.has_registered && key.cluster == cluster)
            })
        };
        for key in self.file.keys.clone().into_iter().filter(may_serve).collect::<Vec<_>>() {
            for secret in &key.secrets {
                let own = AccessKey::new(&key.id, secret);
                match rotate(&client.signing_with(own.clone()), secret).await {
                    Ok(at) => return self.adopt(client, own, at),
                    Err(CallError::Refused(error)) if error.code == UNKNOWN_KEY => break,
                    Err(CallError::Refused(error))
                        if error.code == WRONG_SIGNATURE && !error.message.contains("clock") => {}
                    Err(other) => return Err(other),
                }
            }
        }
        self.join(client, cluster).await
    }

    async fn join(&mut self, client: &Client, cluster: &str) -> Result<(), CallError> {
        let refuse = |why: &str| {
            CallError::Refused(Error::new(
                UNKNOWN_KEY,
                format!("{why}. `homeport token create` makes a new token."),
            ))
        };
        let token = self.token.clone().ok_or_else(|| {
            refuse("This host's key is revoked, as it is when a host is deregistered")
        })?;
        let own = AccessKey::new(format!("{ID_PREFIX}{:.16}", random()?.to_uppercase()), random()?);
        let key = Key {
            server: client.endpoints().to_string(),
            pin: token.pin,
            cluster: cluster.to_owned(),
            id: own.id.clone(),
            secrets: vec![own.secret.clone()],
            token_id: token.key.id.clone(),
            has_registered: false,
        };
        self.edit(|keys| {
            keys.retain(|each| each.has_registered);
            keys.insert(0, key);
        })?;
        let request = JoinClusterRequest {
            access_key_id: own.id.clone(),
            secret_access_key: own.secret.clone(),
        };
        match client.signing_with(token.key).call::<JoinCluster>(&request).await {
            Ok(reply) => self.adopt(client, own, reply.rotate_at),
            Err(CallError::Refused(error)) if error.code == UNKNOWN_KEY => {
                Err(refuse("The join token has expired, is used up, or is another server's"))
            }
            Err(other) => Err(other),
        }
    }

    fn adopt(
        &mut self,
        client: &Client,
        own: AccessKey,
        rotate_at: EpochSeconds,
    ) -> Result<(), CallError> {
        client.set_key(own.clone());
        self.edit(|keys| keys.sort_by_key(|key| key.id != own.id))?;
        (self.rotate_at, self.accepted) = (Some(Timestamp(rotate_at.millis())), own.secret);
        Ok(())
    }

    /// From now on the token is not used: a host that is removed must not come back by itself.
    pub fn note_registered(&mut self, client: &Client) -> Result<(), CallError> {
        let pin = self.pin();
        self.edit(|keys| {
            keys.truncate(1);
            for key in keys {
                (key.server, key.pin, key.has_registered) =
                    (client.endpoints().to_string(), pin, true);
            }
        })?;
        self.token = None;
        Ok(())
    }

    /// Runs for ever, and may be dropped at any point.
    pub async fn keep_fresh(&mut self, client: &Client, cluster: &str) {
        loop {
            let outcome = match self.rotate_at {
                Some(at) => {
                    sleep((at - Timestamp::now()).max(Duration::from_secs(1))).await;
                    self.replace_secret(client).await
                }
                None => self.settle(client, cluster).await,
            };
            if let Err(error) = outcome {
                tracing::warn!("cannot rotate this host's key: {error}");
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn replace_secret(&mut self, client: &Client) -> Result<(), CallError> {
        // One that was not taken is offered again, or failures would push the good one out.
        let offered = self.file.keys.first().and_then(|key| key.secrets.first());
        let offered = offered.filter(|secret| **secret != self.accepted).cloned();
        let (secret, mut id) = (offered.map_or_else(random, Ok)?, String::new());
        self.edit(|keys| {
            for key in keys {
                key.secrets.insert(0, secret.clone());
                key.secrets.dedup();
                key.secrets.truncate(MOST_SECRETS);
                id.clone_from(&key.id);
            }
        })?;
        self.doubt();
        let at = rotate(client, &secret).await?;
        self.adopt(client, AccessKey::new(id, secret), at)
    }

    /// Writes only a change, so that a restart needs no free space.
    fn edit(&mut self, change: impl FnOnce(&mut Vec<Key>)) -> Result<(), CallError> {
        let mut file = self.file.clone();
        change(&mut file.keys);
        if file != self.file {
            let written = stored::encode(&file)
                .map_err(Into::into)
                .and_then(|text| state_dir::replace(&self.path, &text));
            written.map_err(|error| {
                CallError::Unreachable(format!("cannot write {}: {error}", self.path.display()))
            })?;
            self.file = file;
        }
        Ok(())
    }
}

/// To the secret that the server has already, it is only a question.
async fn rotate(client: &Client, secret: &str) -> Result<EpochSeconds, CallError> {
    let request = RotateHostKeyRequest { secret_access_key: secret.to_owned() };
    Ok(client.call::<RotateHostKey>(&request).await?.rotate_at)
}

fn random() -> Result<String, CallError> {
    state_dir::random()
        .map(|bits| format!("{bits:032x}"))
        .map_err(|fatal| CallError::Unreachable(fatal.0))
}
