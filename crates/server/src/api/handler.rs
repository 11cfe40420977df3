//! What an operation must declare, and what it is given.

use std::marker::PhantomData;
use std::sync::OnceLock;

use aws::shape::{self, Shape};
use aws::{Error, Operation, Service};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::access::{DENIED, Needs, Principal};
use super::errors::{Result, unsupported};
use crate::automation::calls::Trail;

/// Operations that begin so change nothing, and are audited only when they are denied.
const READS: [&str; 10] = [
    "Describe", "Discover", "Explain", "Filter", "Find", "Get", "List", "Read", "Test", "Validate",
];
/// Except for these, which give out secrets.
const SECRET_READS: [&str; 2] = ["GetParameter", "GetSecretValue"];
/// What tasks and agents write all day. A secret that a task is given is audited as its role's.
const ROUTINE: [&str; 11] = [
    "Invoke",
    "Poll",
    "PutEvents",
    "PutMetricData",
    "SubmitInvocationResult",
    "SubmitTargetHealth",
    "CreateLogStream",
    "PutLogEvents",
    "ResolveTaskSecrets",
    "SubmitTaskLogs",
    "SubmitTaskStateChange",
];

/// An operation that we serve. Its action is `SERVICE:NAME`.
pub trait Handler: Operation {
    /// The parameters that it acts on, between spaces. Any other is refused unless it is blank, so
    /// one that a newer API model adds is never ignored.
    const TAKES: &str;

    /// The ARNs that the caller must be allowed to act on, or `*`.
    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>>;

    /// Adds further actions, and condition keys that `Needs::read` cannot find. It is not called
    /// for the root.
    fn also_needs(_: &Self::Input, _: &Call, _: &mut Needs) -> Result<()> {
        Ok(())
    }

    fn handle(call: Call, input: Self::Input) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// An operation whose handler reads checked JSON and writes its own, so that a large document does
/// not pass through the wire's types on its way to ours and back.
pub struct Untyped<O>(PhantomData<O>);

impl<O: Operation> Operation for Untyped<O> {
    type Input = Value;
    type Output = Vec<u8>;
    const NAME: &str = O::NAME;
    const SERVICE: &Service = O::SERVICE;
    const INPUT: &Shape = O::INPUT;
    const OUTPUT: &Shape = O::OUTPUT;

    fn decode(input: Value) -> serde_json::Result<Value> {
        Ok(input)
    }

    fn encode(output: &Vec<u8>) -> serde_json::Result<Vec<u8>> {
        Ok(output.clone())
    }
}

pub fn any_resource() -> Result<Vec<String>> {
    Ok(vec!["*".to_owned()])
}

pub use super::call::Call;

/// A handler with its types erased.
pub struct Route {
    pub service: &'static Service,
    pub operation: &'static str,
    pub output: &'static Shape,
    pub input: &'static Shape,
    takes: &'static str,
    refused: OnceLock<Vec<&'static str>>,
    is_audited: bool,
    prepare: fn(&Call, Value, &mut Needs) -> Result<Job>,
}

type Job = Box<dyn FnOnce(Call) -> BoxFuture<'static, Result<Vec<u8>>> + Send>;

impl Route {
    pub fn to<H: Handler>() -> Self {
        Self {
            service: H::SERVICE,
            operation: H::NAME,
            output: H::OUTPUT,
            input: H::INPUT,
            takes: H::TAKES,
            refused: OnceLock::new(),
            is_audited: is_audited(H::NAME),
            prepare: prepare::<H>,
        }
    }

    pub fn action(&self) -> String {
        super::action(self.service.signing_name, self.operation)
    }

    pub async fn run(&self, mut call: Call, input: Result<Value>) -> Result<Vec<u8>> {
        let mut needs = Needs::of(&call.action, Vec::new());
        let job = input.and_then(|mut input| {
            self.check(&mut input)?;
            if self.is_audited && !self.operation.starts_with("Get") {
                call.trail = Trail::begin(
                    &call,
                    (self.service.signing_name, self.operation),
                    self.input,
                    &input,
                );
            }
            (self.prepare)(&call, input, &mut needs)
        });
        let job = match job {
            Ok(job) => call.authorize(&needs).await.and(Ok(job)),
            Err(error) if error.0.code == DENIED => Err(error),
            Err(error) => call.check_possible(&call.action).and(Err(error)),
        };
        let is_audited = self.is_audited && job.is_ok();
        if is_audited {
            call.shared.influences.note(&needs.resources, &call.causes());
        }
        call.entry = is_audited.then(|| call.draft_entry(&needs.resources));
        let (service, output) = (self.service.signing_name, self.output);
        let run = async move {
            let outcome = async { job?(call.clone()).await }.await;
            if let Some(trail) = &call.trail {
                trail.complete(&call, service, output, &outcome).await;
            }
            let error = outcome.as_ref().err().map(|error| &error.0);
            let is_unsaid = call.entry.as_ref().is_some_and(|it| error.is_some() || !it.is_held());
            if is_unsaid || error.is_some_and(|error| error.code == DENIED) {
                call.audit(&call.principal, &call.action, &needs.resources, error).await;
            }
            outcome
        };
        match is_audited {
            // A caller that hangs up must not stop it between its change and its entry.
            true => tokio::spawn(run).await.map_err(|_| Error::server("Homeport hit a bug."))?,
            false => run.await,
        }
    }

    pub fn check(&self, input: &mut Value) -> Result<()> {
        shape::check(self.input, input)?;
        let refused: Vec<_> = self.refused().filter(|name| !is_blank(&input[name])).collect();
        match refused.is_empty() {
            true => Ok(()),
            false => Err(unsupported(format_args!("{} in {}", refused.join(", "), self.operation))),
        }
    }

    /// The parameters that the model has and the handler does not take.
    pub fn refused(&self) -> impl Iterator<Item = &'static str> {
        let is_refused = |name: &&str| self.takes.split_whitespace().all(|taken| taken != *name);
        self.refused.get_or_init(|| self.parameters().filter(is_refused).collect()).iter().copied()
    }

    fn parameters(&self) -> impl Iterator<Item = &'static str> {
        let members = if let Shape::Structure(members) = self.input { *members } else { &[] };
        members.iter().map(|member| member.name)
    }
}

fn prepare<H: Handler>(call: &Call, input: Value, needs: &mut Needs) -> Result<Job> {
    let is_judged = !matches!(call.principal, Principal::Root);
    if is_judged {
        needs.read(&input);
    }
    let input = H::decode(input).map_err(|error| Error::serialization(error.to_string()))?;
    needs.resources = H::resources(&input, call)?;
    if is_judged {
        H::also_needs(&input, call, needs)?;
        needs.spell_providers(call.account());
        needs.guard_new_tags(call.account());
    }
    let encode = |output: Result<H::Output>| -> Result<_> {
        Ok(H::encode(&output?).map_err(|error| Error::server(error.to_string()))?)
    };
    Ok(Box::new(move |call| H::handle(call, input).map(encode).boxed()))
}

fn is_audited(operation: &str) -> bool {
    let begins = |all: &[&str]| all.iter().any(|prefix| operation.starts_with(prefix));
    begins(&SECRET_READS) || !(begins(&READS) || begins(&ROUTINE))
}

/// Tools send these for a setting that their user left out.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_blank),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

#[test]
fn every_parameter_that_a_handler_takes_is_in_the_model() {
    for route in super::routes() {
        for name in route.takes.split_whitespace() {
            assert!(route.parameters().any(|known| known == name), "{}: {name}", route.operation);
        }
    }
}
