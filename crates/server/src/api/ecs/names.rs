//! How a request names things: by name or id, or by an ARN of our account in any region.

use std::fmt::Display;
use std::sync::Arc;

use aws::Error;
use control::State;
use control::clusters::{self, Cluster};
use control::definitions::Selector;
use control::services::{DeploymentId, Service};
use model::{Account, Arn, DefinitionId, InstanceId, Name, TaskId};

use crate::api::access::MOST_RESOURCES;
use crate::api::errors::{Result, invalid};

pub const CLUSTER: &str = "cluster";
pub const DEFINITION: &str = "task-definition";
pub const INSTANCE: &str = "container-instance";
pub const PROVIDER: &str = "capacity-provider";
pub const SERVICE: &str = "service";
pub const SERVICE_DEPLOYMENT: &str = "service-deployment";
pub const SERVICE_REVISION: &str = "service-revision";
pub const TASK: &str = "task";
pub const TASK_SET: &str = "task-set";
/// With room for a revision. Each member's ARN repeats its cluster's name.
const LONGEST_NAME: usize = 266;

/// The names within the cluster that a request is about.
pub struct Names<'a> {
    pub account: &'a Account,
    pub cluster: String,
}

impl<'a> Names<'a> {
    pub fn new(account: &'a Account, cluster: Option<&str>) -> Result<Self> {
        let text = cluster.filter(|text| !text.is_empty()).unwrap_or(clusters::DEFAULT);
        Ok(Self { account, cluster: split(account, CLUSTER, text)?.1.to_owned() })
    }

    /// Elsewhere an empty name means `default`, which a script's unset variable must not delete.
    pub fn to_delete(account: &'a Account, cluster: &str) -> Result<Self> {
        match cluster.is_empty() {
            true => Err(invalid("cluster cannot be empty.")),
            false => Self::new(account, Some(cluster)),
        }
    }

    /// A deleted cluster is found too, because clients wait to see what was in it end.
    pub fn cluster<'s>(&self, state: &'s State) -> Result<&'s Arc<Cluster>> {
        Ok(state.cluster(&self.cluster).ok_or(control::Error::ClusterNotFound)?)
    }

    /// The name or id of something in the cluster.
    pub fn member<'t>(&self, kind: &str, text: &'t str) -> Result<&'t str> {
        match split(self.account, kind, text)? {
            (Some(other), _) if other != self.cluster => Err(invalid(format!(
                "Invalid identifier: Identifier is for cluster {other}. Your cluster is {}",
                self.cluster
            ))),
            (_, name) => Ok(name),
        }
    }

    pub fn task(&self, text: &str) -> Result<TaskId> {
        let id = self.member(TASK, text)?;
        id.parse().map_err(|why| invalid(format!("'{id}' is not a task. {why}")))
    }

    pub fn instance(&self, text: &str) -> Result<InstanceId> {
        let id = self.member(INSTANCE, text)?;
        id.parse().map_err(|why| invalid(format!("'{id}' is not a container instance. {why}")))
    }

    pub fn service<'s>(&self, state: &'s State, text: &str) -> Result<&'s Service> {
        let found = state.service(self.cluster(state)?.id, self.member(SERVICE, text)?);
        Ok(found.ok_or(control::Error::ServiceNotFound)?)
    }

    pub fn service_arn(&self, name: &str) -> String {
        self.account.service_arn(&self.cluster, name)
    }

    /// Of a service's deployment, revision or task set.
    pub fn part_arn(&self, kind: &str, service: &str, id: impl Display) -> String {
        self.account.ecs_arn(format_args!("{kind}/{}/{service}/{id}", self.cluster))
    }

    pub fn cluster_arn(&self) -> String {
        self.account.cluster_arn(&self.cluster)
    }

    pub fn task_arn(&self, id: TaskId) -> String {
        self.account.task_arn(&self.cluster, id)
    }

    pub fn instance_arn(&self, id: InstanceId) -> String {
        self.account.instance_arn(&self.cluster, id)
    }

    /// Whether or not it exists.
    pub fn member_arn(&self, kind: &str, text: &str) -> Result<String> {
        let name = self.member(kind, text)?;
        Ok(self.account.ecs_arn(format_args!("{kind}/{}/{name}", self.cluster)))
    }
}

/// What the ARN of a service's deployment, revision or task set names.
pub struct ServicePart<'a, 't> {
    pub names: Names<'a>,
    pub service: &'t str,
    /// `None` if it is not one that we could have given.
    pub id: Option<DeploymentId>,
}

impl<'a, 't> ServicePart<'a, 't> {
    pub fn parse(account: &'a Account, kind: &str, text: &'t str) -> Result<Self> {
        let arn = own_arn(account, text)?;
        let mut path = arn.parent.filter(|_| arn.kind == kind).unwrap_or_default().split('/');
        let (cluster, service) = (path.next().zip(path.next()))
            .ok_or_else(|| invalid(format!("'{text}' is not the ARN of a {kind}.")))?;
        Ok(Self { names: Names::new(account, Some(cluster))?, service, id: arn.name.parse().ok() })
    }
}

/// For a handler that acts on a cluster.
pub fn cluster_resource(account: &Account, cluster: Option<&str>) -> Result<Vec<String>> {
    Ok(vec![Names::new(account, cluster)?.cluster_arn()])
}

/// For a handler that acts on things in a cluster.
pub fn member_resources<'t>(
    account: &Account,
    cluster: &Option<String>,
    kind: &str,
    members: impl IntoIterator<Item = &'t String>,
) -> Result<Vec<String>> {
    let names = Names::new(account, cluster.as_deref())?;
    // An id is found in either case, and a policy must see it in one.
    let arn = |member| match kind {
        INSTANCE | TASK => names.member_arn(kind, &names.member(kind, member)?.to_lowercase()),
        _ => names.member_arn(kind, member),
    };
    members.into_iter().take(MOST_RESOURCES + 1).map(String::as_str).map(arn).collect()
}

pub fn definition_resource(account: &Account, text: &str) -> Result<Vec<String>> {
    let (_, name) = split(account, DEFINITION, text)?;
    // A revision can be written as `01`.
    let name = name.parse().map_or(name.to_owned(), |id: DefinitionId| id.to_string());
    Ok(vec![account.ecs_arn(format_args!("{DEFINITION}/{name}"))])
}

pub fn provider(account: &Account, text: &str) -> Result<Name> {
    Ok(split(account, PROVIDER, text)?.1.into())
}

pub fn provider_arn(account: &Account, name: &str) -> String {
    account.ecs_arn(format_args!("{PROVIDER}/{name}"))
}

/// A family alone means its latest ACTIVE revision.
pub fn definition(account: &Account, text: &str) -> Result<Selector> {
    let (_, name) = split(account, DEFINITION, text)?;
    Ok(match name.contains(':') {
        true => Selector::Revision(revision(account, name)?),
        false => Selector::LatestActive(name.into()),
    })
}

pub fn revision(account: &Account, text: &str) -> Result<DefinitionId> {
    let (_, name) = split(account, DEFINITION, text)?;
    Ok(name.parse().map_err(|why: model::Invalid| Error::client(why.0))?)
}

/// An ECS ARN of our account.
pub fn own_arn<'t>(account: &Account, text: &'t str) -> Result<Arn<'t>> {
    let arn = Arn::parse(text).filter(|arn| arn.service == "ecs");
    let arn = arn.ok_or_else(|| invalid(format!("'{text}' is not the ARN of an ECS resource.")))?;
    if arn.account != account.id {
        return Err(invalid(format!(
            "Invalid identifier: Identifier is for account {}. This installation is account {}",
            arn.account, account.id
        )));
    }
    Ok(arn)
}

/// The cluster, if an ARN gives one, and the name.
fn split<'t>(account: &Account, kind: &str, text: &'t str) -> Result<(Option<&'t str>, &'t str)> {
    if text.rsplit('/').next().is_some_and(|name| name.len() > LONGEST_NAME)
        || text.len() > 3 * LONGEST_NAME
    {
        return Err(invalid(format!("The name of a {kind} has at most 255 characters.")));
    }
    if !text.starts_with("arn:") {
        return Ok((None, text));
    }
    let arn = own_arn(account, text)?;
    if arn.kind != kind || (arn.parent.is_some() && [CLUSTER, DEFINITION, PROVIDER].contains(&kind))
    {
        return Err(invalid(format!("'{text}' is not the ARN of a {kind}.")));
    }
    Ok((arn.parent, arn.name))
}
