//! One request of a caller who has proved who it is.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use aws::sigv4::{Claim, Refusal};
use aws::{Error, Protocol};
use control::vault::Seal;
use control::{State, Tx};
use http::request::Parts;
use model::automation::Causes;
use model::{Account, Timestamp};

use super::access::{Credential, DENIED, Needs, Principal};
use super::errors::Result;
use crate::automation::calls::Trail;
use crate::history::History;
use crate::logs::LogStore;
use crate::reach::Origin;
use crate::writer::{Refused, Written};
use crate::{Shared, audit};

/// Of one audit entry. The caller writes these.
const MOST_RESOURCES: usize = 10;
const LONGEST_TEXT: usize = 400;

#[derive(Clone)]
pub struct Call {
    pub shared: Arc<Shared>,
    pub credential: Credential,
    pub principal: Principal,
    pub origin: Origin,
    pub id: String,
    /// `SERVICE:NAME`.
    pub action: String,
    /// The state on which it was authorized. What a name stood for there is what it may act on.
    pub seen: Arc<State>,
    /// Its event, if some rule may want that.
    pub trail: Option<Arc<Trail>>,
    /// If a stack makes it, and must not make it twice.
    pub receipt: Option<stacks::Receipt>,
    /// If it is audited.
    pub entry: Option<Arc<audit::Draft>>,
}

/// A request whose signature is still to be checked.
pub struct Stranger<'a> {
    pub shared: &'a Arc<Shared>,
    pub request: &'a Parts,
    pub protocol: Protocol,
    pub id: &'a str,
}

/// It is no secret, so it need not cost a system call.
pub fn request_id() -> String {
    static FIRST: LazyLock<u128> = LazyLock::new(|| crate::random().unwrap_or_default());
    static GIVEN: AtomicU64 = AtomicU64::new(0);
    // An odd step meets every number once, and this one changes every digit.
    const STEP: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    let given = u128::from(GIVEN.fetch_add(1, Ordering::Relaxed));
    model::uuid(FIRST.wrapping_add(given.wrapping_mul(STEP)))
}

impl Stranger<'_> {
    pub async fn authenticate(
        &self,
        claim: &std::result::Result<Claim, Refusal>,
        body: &[u8],
        action: String,
    ) -> Result<Call> {
        let (shared, seen) = (self.shared.clone(), self.shared.writer.snapshot());
        let origin = shared.reach.origin(self.request);
        let proved = claim.as_ref().map_err(Clone::clone).and_then(|claim| {
            let credential = Credential::claimed(&shared, claim)?;
            Ok((credential.prove(&shared, &seen, claim, self.request, body)?, credential))
        });
        match proved {
            Ok((principal, credential)) => Call {
                shared,
                credential,
                principal,
                origin,
                id: self.id.to_owned(),
                action,
                seen,
                trail: None,
                receipt: None,
                entry: None,
            }
            .within_rate(),
            Err(refusal) => {
                let error = refusal.into_error(self.protocol);
                let key = claim.as_ref().ok().map(|claim| short(&claim.access_key_id));
                let event = event(&origin, self.id, &action, Some(&error));
                shared
                    .audit
                    .record(audit::Event {
                        access_key_id: key,
                        outcome: audit::DENIED.into(),
                        ..event
                    })
                    .await;
                Err(error.into())
            }
        }
    }
}

impl Call {
    /// For one who proved a credential earlier, which may have been revoked since.
    pub fn resume(
        shared: Arc<Shared>,
        credential: Credential,
        origin: Origin,
        action: String,
    ) -> Result<Self> {
        let seen = shared.writer.snapshot();
        let principal =
            credential.principal(&shared, &seen).map_err(|why| why.into_error(Protocol::Json))?;
        Ok(Self {
            shared,
            credential,
            principal,
            origin,
            id: request_id(),
            action,
            seen,
            trail: None,
            receipt: None,
            entry: None,
        })
    }

    pub fn within_rate(self) -> Result<Self> {
        match self.shared.api.rates.admit(&self.principal, Instant::now()) {
            true => Ok(self),
            false => Err(Error::throttling().into()),
        }
    }

    /// Authenticates a request for a WebSocket, which has no route.
    pub async fn for_socket(shared: &Arc<Shared>, request: &Parts, action: &str) -> Result<Self> {
        let stranger = Stranger { shared, request, protocol: Protocol::Json, id: &request_id() };
        let call = stranger.authenticate(&Claim::of(request), b"", action.to_owned()).await?;
        call.audit_denial(&[], call.check_possible(action)).await.and(Ok(call))
    }

    /// Authorizes a socket's action on a host, or on one of its tasks.
    pub async fn act_as(&self, instance: model::InstanceId, resource: String) -> Result<()> {
        let is_host = self.check_is_host(Some(instance), &resource);
        let needs = Needs::of(&self.action, vec![resource]);
        self.audit_denial(&needs.resources, self.authorize(&needs).await.and(is_host)).await
    }

    async fn audit_denial(&self, resources: &[String], outcome: Result<()>) -> Result<()> {
        if let Err(error) = &outcome {
            self.audit(&self.principal, &self.action, resources, Some(&error.0)).await;
        }
        outcome
    }

    /// `principal` is the caller, or a role that is used on its behalf.
    pub async fn audit(
        &self,
        principal: &Principal,
        action: &str,
        resources: &[String],
        error: Option<&Error>,
    ) {
        self.shared.audit.record(self.event(principal, action, resources, error)).await;
    }

    /// The entry that it has if it succeeds.
    pub fn draft_entry(&self, resources: &[String]) -> Arc<audit::Draft> {
        let event = self.event(&self.principal, &self.action, resources, None);
        Arc::new(self.shared.audit.draft(&event))
    }

    fn event(
        &self,
        principal: &Principal,
        action: &str,
        resources: &[String],
        error: Option<&Error>,
    ) -> audit::Event {
        let rest = resources.len().checked_sub(MOST_RESOURCES).filter(|rest| *rest > 0);
        let named = resources.iter().take(MOST_RESOURCES).map(|each| short(each));
        audit::Event {
            principal: Some(principal.arn(self.account())),
            access_key_id: Some(self.credential.key_id.clone()),
            resources: named.chain(rest.map(|rest| format!("and {rest} more"))).collect(),
            ..event(&self.origin, &self.id, action, error)
        }
    }

    pub fn account(&self) -> &Account {
        &self.shared.account
    }

    pub fn caller_arn(&self) -> String {
        self.principal.arn(self.account())
    }

    /// The latest state.
    pub fn read(&self) -> Arc<State> {
        self.shared.writer.snapshot()
    }

    pub fn policy(&self) -> &control::Policy {
        &self.shared.policy
    }

    pub fn history(&self) -> &History {
        &self.shared.history
    }

    pub fn logs(&self) -> &LogStore {
        &self.shared.logs
    }

    pub fn unseal(&self, label: &str) -> Result<Vec<u8>> {
        Ok(self.seen.unseal(&*self.shared.sealer, label)?)
    }

    /// Returns once the command is durable, with the state as it left it.
    pub async fn write<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    ) -> Result<(T, State)> {
        self.settle(self.shared.writer.write(self.trailed(command)).await)
    }

    /// As `write`, for a command that stores a secret.
    pub async fn write_sealed<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>, &dyn Seal) -> control::Result<T> + Send + 'static,
    ) -> Result<T> {
        let sealer = self.shared.sealer.clone();
        Ok(self.write(move |tx| command(tx, &*sealer)).await?.0)
    }

    /// As `write`, from the agents' share of the queue.
    pub async fn write_for_agent<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    ) -> Result<(T, State)> {
        self.settle(self.shared.writer.write_for_agent(self.trailed(command)).await)
    }

    fn settle<T>(&self, written: Written<T>) -> Result<(T, State)> {
        if let (Some(entry), Err(Refused::NotStored(_) | Refused::Ended)) = (&self.entry, &written)
        {
            entry.doubt();
        }
        Ok(written?)
    }

    /// So that a change is never stored without its event, its receipt or its audit entry.
    fn trailed<T, C: FnOnce(&mut Tx<'_>) -> control::Result<T>>(
        &self,
        command: C,
    ) -> impl FnOnce(&mut Tx<'_>) -> control::Result<T> + use<T, C> {
        let (trail, entry) = (self.trail.clone(), self.entry.clone());
        let receipt = self.receipt.clone().map(|it| (it, self.shared.sealer.clone()));
        move |tx| {
            let outcome = match receipt {
                Some((receipt, sealer)) => {
                    crate::stacks::keep_receipt(tx, &*sealer, &receipt, command)
                }
                None => command(tx),
            };
            outcome.inspect(|_| {
                entry.iter().for_each(|it| it.hold(tx));
                trail.iter().for_each(|it| it.record(tx));
            })
        }
    }

    /// The rules that led to it, if a task or a function of theirs has made it.
    pub fn causes(&self) -> Causes {
        let Principal::Role(_, session) = &self.principal else { return Causes::default() };
        let task = session.task.and_then(|id| self.seen.task_anywhere(id));
        let own = |task: &control::tasks::Task| task.trigger.as_ref().map(|it| it.causes.clone());
        task.and_then(|it| self.shared.invocations.causes(it).or_else(|| own(it)))
            .unwrap_or_default()
    }
}

fn event(origin: &Origin, id: &str, action: &str, error: Option<&Error>) -> audit::Event {
    let outcome =
        error.map_or("ok", |error| if error.code == DENIED { audit::DENIED } else { "failed" });
    audit::Event {
        at: Timestamp::now(),
        source_address: origin.address.map(|address| address.to_string()).unwrap_or_default(),
        action: short(action),
        outcome: outcome.to_owned(),
        error_code: error.map(|error| error.code.clone()),
        request_id: id.to_owned(),
        ..audit::Event::default()
    }
}

fn short(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
