//! Stacks' records are in the vault, since templates and parameters often hold secrets.

use std::sync::Arc;
use std::time::Duration;

use aws::{Error, Protocol};
use control::vault::{self, Seal};
use control::{State, Tx};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use stacks::{Host, Place, Receipt, Result, Snapshot, Write};

use super::Owner;
use crate::Shared;
use crate::api::call::Call;
use crate::api::errors::ApiError;
use crate::sealing::Sealer;

/// Between tries of a call that the server could not take just then.
const PAUSES_IN_MILLIS: [u64; 7] = [50, 100, 200, 500, 1000, 2000, 4000];

pub struct Leader(pub Arc<Shared>);

struct Vault(Arc<State>, Arc<Sealer>);

impl Snapshot for Vault {
    fn get(&self, label: &str) -> Result<Option<Vec<u8>>> {
        let value = self.0.sealed(label).map(|_| self.0.unseal(&*self.1, label));
        value.transpose().map_err(|error| ApiError::from(error).0)
    }

    fn labels(&self, prefix: &str) -> Vec<String> {
        self.0.labels_under(prefix).map(Into::into).collect()
    }
}

impl Host for Leader {
    fn place(&self) -> Place {
        let own = &self.0.account;
        Place {
            partition: own.partition().to_owned(),
            region: own.region.clone(),
            account: own.id.clone(),
        }
    }

    fn read(&self) -> Box<dyn Snapshot> {
        Box::new(Vault(self.0.writer.snapshot(), self.0.sealer.clone()))
    }

    fn write(&self, writes: Vec<Write>) -> BoxFuture<'_, Result<()>> {
        let sealer = self.0.sealer.clone();
        let written = self.0.writer.write(move |tx| {
            for (label, value) in writes {
                match value {
                    Some(value) => vault::put(tx, &*sealer, &label, &value)?,
                    None => vault::remove(tx, &label),
                }
            }
            Ok(())
        });
        Box::pin(async { written.await.map(drop).map_err(|refused| ApiError::from(refused).0) })
    }

    fn lock(&self) -> &tokio::sync::Mutex<()> {
        &self.0.stacks.heads
    }

    fn random(&self) -> Result<[u8; 16]> {
        crate::random_bytes().map_err(|error| ApiError::from(error).0)
    }

    fn call<'a>(
        &'a self,
        owner: &'a Value,
        call: stacks::Call,
        input: Value,
        receipt: Option<Receipt>,
    ) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            let mut pauses = PAUSES_IN_MILLIS.into_iter();
            loop {
                match (self.call_once(owner, call, &input, &receipt).await, pauses.next()) {
                    (Err(error), Some(pause)) if error.is_retryable() => {
                        tokio::time::sleep(Duration::from_millis(pause)).await
                    }
                    (outcome, _) => return outcome,
                }
            }
        })
    }
}

impl Leader {
    async fn call_once(
        &self,
        owner: &Value,
        call: stacks::Call,
        input: &Value,
        receipt: &Option<Receipt>,
    ) -> Result<Value> {
        let stored = || receipt.as_ref().map_or(Ok(None), |it| self.read().get(&it.label));
        let json = match stored()? {
            Some(created) => created,
            None => {
                let outcome = self.send(owner, call, input.clone(), receipt.clone()).await;
                // Whatever the outcome, the receipt says whether the call took effect.
                match stored()? {
                    None if receipt.is_some() => outcome.map(|_| b"[]".to_vec())?,
                    created => created.map_or(outcome, Ok)?,
                }
            }
        };
        serde_json::from_slice(&json).map_err(|error| Error::server(error.to_string()))
    }

    async fn send(
        &self,
        owner: &Value,
        call: stacks::Call,
        input: Value,
        receipt: Option<Receipt>,
    ) -> Result<Vec<u8>> {
        let (shared, service) = (&self.0, call.service.signing_name);
        let _place = shared.stacks.calls.acquire().await;
        let (credential, origin) = Owner::deserialize(owner)
            .map_err(|error| Error::server(error.to_string()))?
            .into_parts();
        let route = shared.api.route(service, Some(call.operation))?;
        let answer = async {
            let caller = Call::resume(shared.clone(), credential, origin, route.action())?;
            route.run(Call { receipt, ..caller }, Ok(input)).await
        };
        answer.await.map_err(|error| error.spoken_in(Protocol::Json, service))
    }
}

/// Runs a stack's command unless it has run before, and stores what it created.
pub fn keep_receipt<T>(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    receipt: &Receipt,
    command: impl FnOnce(&mut Tx<'_>) -> control::Result<T>,
) -> control::Result<T> {
    let exists = || {
        control::Error::Coded("AlreadyExists", "A resource of that name already exists.".to_owned())
    };
    if tx.sealed(&receipt.label).is_some() {
        return Err(exists());
    }
    let (outcome, created) = (command(tx)?, tx.created());
    if receipt.must_create.is_some_and(|prefix| !created.iter().any(|id| id.starts_with(prefix))) {
        return Err(exists());
    }
    vault::put(tx, seal, &receipt.label, Value::from(created).to_string().as_bytes())
        .and(Ok(outcome))
}
