//! The work on one physical resource.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::Result;
use crate::context::{CANCELLED, Context, Site};
use crate::records::{Instance, Specification};

/// Of the types that get a stand-in, the common ones whose `Ref` is an ARN.
const KNOWN_BY_ARN: [&str; 5] = [
    "AWS::CertificateManager::Certificate",
    "AWS::SNS::Subscription",
    "AWS::SNS::Topic",
    "AWS::SecretsManager::SecretTargetAttachment",
    "AWS::StepFunctions::StateMachine",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Create,
    Update,
    Finish,
    Delete,
}

pub struct Job {
    pub work: Work,
    pub name: String,
    pub seed: String,
    /// As it is to be. Afterwards, as it has become.
    pub instance: Instance,
    earlier: Vec<Value>,
}

impl Job {
    pub fn create(name: &str, seed: String, specification: Specification) -> Self {
        let instance = Instance { serial: seed.clone(), specification, ..Instance::default() };
        Self { work: Work::Create, name: name.to_owned(), seed, instance, earlier: vec![json!({})] }
    }

    pub fn on(
        work: Work,
        name: &str,
        seed: String,
        own: &Instance,
        specification: Specification,
    ) -> Self {
        let earlier = own.doubts.iter().chain([&own.specification.properties]).cloned().collect();
        let instance = Instance { specification, doubts: Vec::new(), ..own.clone() };
        Self { work, name: name.to_owned(), seed, instance, earlier }
    }

    pub async fn perform(
        mut self,
        site: Arc<Site>,
        held_by_others: BTreeSet<String>,
    ) -> (Self, Result<()>) {
        let Some(kind) = self.instance.specification.of_type() else {
            let (service, id) = (
                self.instance.specification.kind.split("::").nth(1),
                format!("skipped-{}", self.name),
            );
            let arn = site.host.place().arn(&service.unwrap_or_default().to_lowercase(), &id);
            let is_arn = KNOWN_BY_ARN.contains(&&*self.instance.specification.kind);
            let id = if is_arn { arn.clone() } else { id };
            (self.instance.id, self.instance.attributes) =
                (id, [("Arn".to_owned(), arn.into())].into());
            return (self, Ok(()));
        };
        let (instance, earlier) =
            (std::mem::take(&mut self.instance), std::mem::take(&mut self.earlier));
        let mut context =
            Context::new(site, kind, (self.name.clone(), self.seed.clone()), instance, earlier);
        context.held_by_others = held_by_others;
        let outcome = match self.work {
            Work::Create => (kind.create)(&mut context).await,
            Work::Update => {
                async {
                    (kind.update)(&mut context).await?;
                    context.retag().await
                }
                .await
            }
            Work::Finish => (kind.finish)(&mut context).await,
            Work::Delete => (kind.delete)(&mut context).await,
        };
        let outcome = outcome.map_err(|mut error| {
            error.message = context.without_secrets(&error.message);
            if ![CANCELLED, "ValidationError"].contains(&&*error.code) {
                error.message = format!("{} ({})", error.message, error.code);
            }
            error
        });
        (Self { instance: context.instance, ..self }, outcome)
    }
}
