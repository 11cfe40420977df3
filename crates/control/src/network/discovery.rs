//! Cloud Map's namespaces and services. Their instances are the tasks that name them.

use std::net::Ipv4Addr;

use model::capacity::Ec2Tags;
use model::network::discovery::{Namespace, Registry};
use model::network::is_dns_name;
use model::network::vpc::Vpc;
use model::{Arn, HealthStatus, Name, Status};

use super::{Found, add, check_unused, remove};
use crate::services::{Service, ServiceStatus};
use crate::tasks::Task;
use crate::{Error, Result, State, Tx};

pub struct Instance<'a> {
    pub task: &'a Task,
    pub registry: &'a Name,
    pub address: Ipv4Addr,
    pub port: Option<u16>,
    pub is_healthy: bool,
}

pub fn create_namespace(tx: &mut Tx<'_>, own: Namespace, tags: Ec2Tags) -> Result<Name> {
    check_name(&own.name)?;
    if let Some(vpc) = &own.vpc {
        tx.find::<Vpc>(vpc).map_err(|error| Error::Coded("InvalidInput", error.to_string()))?;
    }
    if tx.all::<Namespace>().any(|it| it.name.eq_ignore_ascii_case(&own.name) && it.vpc == own.vpc)
    {
        return Err(Error::Coded(
            "NamespaceAlreadyExists",
            format!("The namespace {} exists.", own.name),
        ));
    }
    add(tx, tags, own)
}

/// Of a cluster's `serviceConnectDefaults`, which makes one that is missing.
pub(crate) fn ensure_namespace(tx: &mut Tx<'_>, text: &str) -> Result<Name> {
    match tx.namespace(text) {
        Ok(found) => Ok(found.id.clone()),
        Err(Error::Coded(..)) if !text.starts_with("arn:") => create_namespace(
            tx,
            Namespace { name: text.to_owned(), vpc: None, description: None },
            Ec2Tags::new(),
        ),
        Err(error) => Err(error),
    }
}

pub fn delete_namespace(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let registries = tx.all::<Registry>().filter(|it| *it.namespace == *id).map(|it| it.id);
    check_unused(
        "ResourceInUse",
        id,
        registries.chain(tx.services_in_namespace(id).map(|it| &it.name)),
    )?;
    remove::<Namespace>(tx, id)
}

pub fn create_registry(tx: &mut Tx<'_>, own: Registry, tags: Ec2Tags) -> Result<Name> {
    check_name(&own.name)?;
    if tx.find::<Namespace>(&own.namespace)?.vpc.is_none() && !own.records.is_empty() {
        return Err(Error::Coded(
            "InvalidInput",
            "An HTTP namespace has no DNS records.".to_owned(),
        ));
    }
    if tx.registry_named(&own.namespace, &own.name).is_some() {
        return Err(Error::Coded(
            "ServiceAlreadyExists",
            format!("The service {} exists.", own.name),
        ));
    }
    add(tx, tags, own)
}

pub fn delete_registry(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let instances = tx.discoverable().filter(|it| **it.registry == *id);
    check_unused("ResourceInUse", id, instances.map(|it| format!("task {}", it.task.id)))?;
    remove::<Registry>(tx, id)
}

fn check_name(name: &str) -> Result<()> {
    let wrong = || Error::Coded("InvalidInput", format!("'{name:.300}' is not a valid DNS name."));
    is_dns_name(name).then_some(()).ok_or_else(wrong)
}

impl State {
    /// By its ARN, its id or its name.
    pub fn namespace(&self, text: &str) -> Result<Found<'_, Namespace>> {
        let text = Arn::parse(text).map_or(text, |arn| arn.name);
        let mut all = self.all::<Namespace>().filter(|it| **it.id == *text || it.name == text);
        let found = all.next();
        if all.next().is_some() {
            return Err(Error::invalid(format!(
                "Several namespaces are called '{text}'. Give the ARN of one."
            )));
        }
        found.ok_or_else(|| {
            Error::Coded(
                "NamespaceNotFoundException",
                format!("The namespace '{text:.300}' was not found."),
            )
        })
    }

    pub fn registry_named(&self, namespace: &str, name: &str) -> Option<Found<'_, Registry>> {
        self.all::<Registry>()
            .find(|it| *it.namespace == *namespace && it.name.eq_ignore_ascii_case(name))
    }

    /// Those that use it for Service Connect.
    pub fn services_in_namespace<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Service> {
        self.services.values().map(AsRef::as_ref).filter(move |service: &&Service| {
            service.status == ServiceStatus::Active
                && service.networking.connect.as_ref().is_some_and(|it| *it.namespace == *id)
        })
    }

    pub fn discoverable(&self) -> impl Iterator<Item = Instance<'_>> {
        self.networked_tasks().filter(|(task, _)| task.status == Status::Running).filter_map(
            |(task, own)| {
                let asked = own.settings.registries.first()?;
                let mapped = asked
                    .container
                    .as_ref()
                    .zip(asked.container_port)
                    .and_then(|(name, port)| self.address_of(task, name, port));
                let address = task
                    .interface()
                    .map(|it| it.address)
                    .or_else(|| self.host_of_task(task)?.address())?;
                let port = mapped.map(|it| it.port()).or(asked.port);
                Some(Instance {
                    task,
                    registry: &asked.registry,
                    address,
                    port,
                    is_healthy: self.is_serving(task),
                })
            },
        )
    }

    /// Whether clients should be sent to it by name.
    pub(super) fn is_serving(&self, task: &Task) -> bool {
        task.status == Status::Running
            && task.health() <= Some(HealthStatus::Healthy)
            && self.lost_at(task).is_none()
            && !self.is_standing_by(task)
    }
}
