//! All that one request must be allowed, and what it tells a policy's conditions.

use serde_json::Value;

use crate::api::ecs::names::provider_arn;

/// Those that need `ecs:TagResource` too, if they are given tags.
const TAGS_AT_CREATION: [&str; 7] = [
    "ecs:CreateCapacityProvider",
    "ecs:CreateCluster",
    "ecs:CreateService",
    "ecs:CreateTaskSet",
    "ecs:RegisterTaskDefinition",
    "ecs:RunTask",
    "ecs:StartTask",
];

/// Parameters that are condition keys as they stand. Each has a path, a member's name at each step.
const KEYS: [(&str, &str); 19] = [
    ("capacityProviderStrategy/capacityProvider", "ecs:capacity-provider"),
    ("capacityProviders", "ecs:capacity-provider"),
    ("enableECSManagedTags", "ecs:enable-ecs-managed-tags"),
    ("enableExecuteCommand", "ecs:enable-execute-command"),
    ("propagateTags", "ecs:propagate-tags"),
    ("requiresCompatibilities", "ecs:compute-compatibility"),
    ("ExternalId", "sts:externalid"),
    ("RoleSessionName", "sts:rolesessionname"),
    ("Name", "secretsmanager:name"),
    ("SecretId", "secretsmanager:secretid"),
    ("VersionId", "secretsmanager:versionid"),
    ("VersionStage", "secretsmanager:versionstage"),
    ("ForceDeleteWithoutRecovery", "secretsmanager:forcedeletewithoutrecovery"),
    ("RecoveryWindowInDays", "secretsmanager:recoverywindowindays"),
    ("Overwrite", "ssm:overwrite"),
    ("Recursive", "ssm:recursive"),
    ("MaxSize", "autoscaling:maxsize"),
    ("MinSize", "autoscaling:minsize"),
    ("InstanceType", "autoscaling:instancetype"),
];

/// Names are in lower case.
pub type Keys = Vec<(String, String)>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Demand {
    #[default]
    Allowed,
    /// The resource's own policy allows it, which the caller's must only not deny.
    NotDenied,
    /// Whoever can sign may do it.
    Signed,
}

#[derive(Default)]
pub struct Needs {
    pub action: String,
    pub resources: Vec<String>,
    pub demand: Demand,
    pub(super) keys: Keys,
    /// A policy may name the stream, and not its group.
    pub(super) log_stream: String,
    pub(super) further: Vec<Further>,
}

pub(super) struct Further {
    pub action: &'static str,
    pub resource: String,
    pub keys: Keys,
}

impl Needs {
    pub fn of(action: impl Into<String>, resources: Vec<String>) -> Self {
        Self { action: action.into(), resources, ..Self::default() }
    }

    pub fn key(&mut self, name: &str, value: impl ToString) {
        self.keys.push((name.to_lowercase(), value.to_string()));
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// Another action, whose work this one does too.
    pub fn also(&mut self, action: &'static str, resource: String) {
        self.also_with(action, resource, &[]);
    }

    pub fn also_with(&mut self, action: &'static str, resource: String, keys: &[(&str, &str)]) {
        let keys = keys.iter().map(|(name, value)| (name.to_lowercase(), (*value).to_owned()));
        self.further.push(Further { action, resource, keys: keys.collect() });
    }

    pub fn pass_role(&mut self, arn: String, service: &str) {
        self.also_with("iam:PassRole", arn, &[("iam:PassedToService", service)]);
    }

    /// Finds the keys that any operation may have, so that no handler can forget them.
    pub fn read(&mut self, input: &Value) {
        let service = self.action.split_inclusive(':').next().unwrap_or_default().to_owned();
        for (path, key) in KEYS.iter().filter(|(_, key)| key.starts_with(&service)) {
            at(input, path).into_iter().for_each(|value| self.key(key, text(value)));
        }
        if service == "logs:" {
            self.log_stream = text(&input["logStreamName"]);
        }
        for tags in
            ["tags", "Tags", "TagSpecifications/Tags"].iter().flat_map(|path| at(input, path))
        {
            let member = |names: [&str; 2]| names.iter().find_map(|name| tags.get(name)).map(text);
            let is_map = ["application-autoscaling:", "lambda:", "logs:"].contains(&&*service);
            let pairs: Vec<_> = match tags.as_object().filter(|_| is_map) {
                Some(all) => all.iter().map(|(key, value)| (key.clone(), text(value))).collect(),
                None => vec![(
                    member(["key", "Key"]).unwrap_or_default(),
                    member(["value", "Value"]).unwrap_or_default(),
                )],
            };
            for (key, value) in pairs {
                self.key(&format!("aws:RequestTag/{key}"), value);
                self.key("aws:TagKeys", key);
            }
        }
        for key in ["tagKeys", "TagKeys"].iter().flat_map(|path| at(input, path)) {
            self.key("aws:TagKeys", text(key));
        }
    }

    /// A policy must see a name and an ARN as one.
    pub fn spell_providers(&mut self, account: &model::Account) {
        for (_, text) in self.keys.iter_mut().filter(|(name, _)| name == "ecs:capacity-provider") {
            *text = provider_arn(account, text.rsplit('/').next().unwrap_or_default());
        }
    }

    /// Call it once the resources are known.
    pub fn guard_new_tags(&mut self, account: &model::Account) {
        let has_tags = self.keys.iter().any(|(name, _)| name == "aws:tagkeys");
        if !has_tags || !TAGS_AT_CREATION.contains(&self.action.as_str()) {
            return;
        }
        let cluster = self.keys.iter().find(|(name, _)| name == "ecs:cluster");
        let tasks = cluster
            .and_then(|(_, arn)| arn.split_once('/'))
            .map(|(_, name)| account.ecs_arn(format_args!("task/{name}/*")));
        let operation = self.action.trim_start_matches("ecs:").to_owned();
        if let Some(resource) = tasks.or(self.resources.first().cloned()) {
            self.also_with("ecs:TagResource", resource, &[("ecs:CreateAction", &operation)]);
        }
    }
}

/// The values at a path, through any lists on the way.
pub fn at<'a>(input: &'a Value, path: &str) -> Vec<&'a Value> {
    // Most requests have none of most paths.
    if path.split('/').next().is_some_and(|name| input.get(name).is_none()) {
        return Vec::new();
    }
    path.split('/').fold(vec![input], |found, name| {
        let members = found.into_iter().filter_map(|each| each.get(name));
        members
            .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
            .collect()
    })
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
