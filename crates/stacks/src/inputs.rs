//! Gathers what a template needs from outside: its parameters' values, and facts.

use std::collections::BTreeMap;

use aws::{cloudformation, ec2};
use serde_json::{Map, Value, json};

use crate::plan::Plan;
use crate::records::{Argument, Stack, Tags};
use crate::storage::Storage;
use crate::template::{Fact, Inputs, Problems, Template};
use crate::values::{items, text};
use crate::{Call, Host, Owner, Result, dynamic, invalid};

const MOST_FACTS: usize = 1000;
/// A fact can be needed to spell the name of another.
const MOST_ROUNDS: usize = 6;
/// Newer than any that a CDK template asks for.
const BOOTSTRAP_VERSION: &str = "1000";
/// A parameter's type, the call that lists those, and the members with the list and the id.
const LISTS: [(&str, Call, &str, &str); 4] = [
    (
        "AWS::EC2::AvailabilityZone::Name",
        Call::of::<ec2::DescribeAvailabilityZones>(),
        "AvailabilityZones",
        "ZoneName",
    ),
    (
        "AWS::EC2::SecurityGroup::Id",
        Call::of::<ec2::DescribeSecurityGroups>(),
        "SecurityGroups",
        "GroupId",
    ),
    ("AWS::EC2::Subnet::Id", Call::of::<ec2::DescribeSubnets>(), "Subnets", "SubnetId"),
    ("AWS::EC2::VPC::Id", Call::of::<ec2::DescribeVpcs>(), "Vpcs", "VpcId"),
];

pub fn is_listed(kind: &str) -> bool {
    LISTS.iter().any(|it| it.0 == kind)
}

pub struct Gatherer<'a> {
    pub host: &'a dyn Host,
    pub owner: &'a Owner,
    pub stack: &'a Stack,
}

impl Gatherer<'_> {
    /// Fails with every problem that the template and its parameters have.
    pub async fn plan(
        &self,
        body: &str,
        mut given: BTreeMap<String, String>,
        tags: &Tags,
    ) -> Result<(Plan, Vec<Argument>)> {
        let text = body.to_owned();
        let template = apart(move || Template::read(&text, &mut Problems::default())).await?;
        let (mut inputs, mut problems, mut arguments) =
            (self.pseudo_parameters(), Problems::default(), Vec::new());
        for (key, own) in &template.parameters {
            let Some(value) = given.remove(key).or_else(|| own.default()) else {
                problems.add(&own.node, format_args!("The parameter {key} must have a value."));
                continue;
            };
            let resolved = match own.fault(&value) {
                Some(fault) => Err(fault),
                None if own.is_from_ssm => self.parameter(&value).await.map(Some),
                None => Ok(None),
            };
            match resolved {
                Ok(resolved) => {
                    inputs
                        .parameters
                        .insert(key.clone(), own.value(resolved.as_ref().unwrap_or(&value)));
                    arguments.push(Argument {
                        key: key.clone(),
                        value,
                        resolved,
                        is_hidden: own.is_hidden(),
                    });
                }
                Err(fault) => problems.add(&own.node, format_args!("The parameter {key} {fault}.")),
            }
        }
        let at = template.root.get("Parameters").unwrap_or(&template.root);
        for key in given.keys() {
            problems.add_unknown(
                at,
                (key, "a parameter of the template"),
                template.parameters.keys().map(String::as_str),
            );
        }
        for _ in 0..MOST_ROUNDS {
            let (text, tags) = (body.to_owned(), tags.clone());
            let mut plan = match apart(move || Plan::read(&text, inputs, tags)).await {
                Ok(plan) => plan,
                Err(error) => return problems.into_result().and(Err(error)),
            };
            if plan.wanted.is_empty() {
                problems.extend(std::mem::take(&mut plan.problems));
                return problems.into_result().and(Ok((plan, arguments)));
            }
            inputs = plan.inputs;
            if inputs.facts.len() + plan.wanted.len() > MOST_FACTS {
                break;
            }
            for fact in plan.wanted {
                let value = self.look_up(&fact).await.map_err(|why| why.message);
                inputs.facts.push((fact, value));
            }
        }
        Err(invalid(format!(
            "A template can have {MOST_FACTS} imports and SSM references, nested {MOST_ROUNDS} deep."
        )))
    }

    fn pseudo_parameters(&self) -> Inputs {
        let place = self.host.place();
        let all = [
            ("AWS::AccountId", json!(place.account)),
            ("AWS::NotificationARNs", json!([])),
            ("AWS::Partition", json!(place.partition)),
            ("AWS::Region", json!(place.region)),
            ("AWS::StackId", json!(self.stack.arn(&place))),
            ("AWS::StackName", json!(self.stack.name)),
            ("AWS::URLSuffix", json!("amazonaws.com")),
        ];
        Inputs {
            parameters: all.map(|(name, value)| (name.to_owned(), value)).into(),
            facts: Vec::new(),
        }
    }

    async fn parameter(&self, name: &str) -> std::result::Result<String, String> {
        if name.starts_with("/cdk-bootstrap/") && name.ends_with("/version") {
            return Ok(BOOTSTRAP_VERSION.to_owned());
        }
        let value = dynamic::fetch(self.host, self.owner, &format!("ssm:{name}")).await;
        value.map_err(|why| {
            format!("cannot be read from {name}: {}", why.message.trim_end_matches('.'))
        })
    }

    async fn look_up(&self, fact: &Fact) -> Result<Value> {
        match fact {
            Fact::Reference(reference) => {
                dynamic::fetch(self.host, self.owner, reference).await.map(Into::into)
            }
            Fact::Export(name) => {
                let all = Storage::of(self.host).exports()?;
                let found =
                    all.get(name).filter(|it| it.0.id != self.stack.id).map(|it| json!(it.1));
                found.ok_or_else(|| invalid(format!("No export named {name} found.")))
            }
            Fact::Output(stack, key) => {
                let call = Call::of::<cloudformation::DescribeStacks>();
                let reply =
                    self.host.call(self.owner, call, json!({"StackName": stack}), None).await?;
                let found = items(&reply["Stacks"][0]["Outputs"])
                    .iter()
                    .find(|it| it["OutputKey"] == **key);
                found
                    .map(|it| it["OutputValue"].clone())
                    .ok_or_else(|| invalid(format!("The stack {stack} has no output {key}.")))
            }
            Fact::All(kind) => self.list(kind).await,
        }
    }

    async fn list(&self, kind: &str) -> Result<Value> {
        let Some((_, call, list, id)) = LISTS.iter().find(|it| it.0 == kind) else {
            return Err(invalid(format!("Homeport cannot list {kind}.")));
        };
        let (mut all, mut input) = (Map::new(), json!({}));
        loop {
            let page = self.host.call(self.owner, *call, input, None).await?;
            for own in items(&page[list]) {
                let mut facts =
                    json!({"VpcId": own["VpcId"], "AvailabilityZone": own["AvailabilityZone"]});
                items(&own["Tags"]).iter().for_each(|it| {
                    facts[format!("Tags.{}", text(&it["Key"]))] = it["Value"].clone()
                });
                all.insert(text(&own[id]), facts);
            }
            match page.get("NextToken") {
                Some(token) => input = json!({"NextToken": token}),
                None => return Ok(all.into()),
            }
        }
    }
}

/// A large template would hold up other requests.
pub async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| aws::Error::server("Homeport hit a bug."))?
}
