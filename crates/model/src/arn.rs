use std::fmt::{Display, Write};

use serde::{Deserialize, Serialize};

use crate::{DefinitionId, InstanceId, Invalid, TaskId, require, uuid};

const USUAL_LENGTH: usize = 128;

/// The one account and region of an installation. It spells every ARN.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub id: String,
    pub region: String,
}

impl Account {
    pub fn new(id: &str, region: &str) -> Result<Self, Invalid> {
        let twelve_digits = id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_digit());
        require!(twelve_digits, "an account id has 12 digits, unlike {id:?}");
        let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        require!(
            (1..=63).contains(&region.len()) && region.bytes().all(plain),
            "a region has lower-case letters, digits and hyphens, unlike {region:?}"
        );
        Ok(Self { id: id.to_owned(), region: region.to_owned() })
    }

    pub fn partition(&self) -> &'static str {
        match &self.region {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    pub fn root_arn(&self) -> String {
        self.global_arn("iam", "root")
    }

    /// Of a service that has no regions.
    pub fn global_arn(&self, service: &str, resource: impl Display) -> String {
        format!("arn:{}:{service}::{}:{resource}", self.partition(), self.id)
    }

    pub fn ecs_arn(&self, resource: impl Display) -> String {
        self.arn("ecs", resource)
    }

    pub fn arn(&self, service: &str, resource: impl Display) -> String {
        // A reply may have thousands, and each would otherwise grow three times.
        let mut arn = String::with_capacity(USUAL_LENGTH);
        arn.extend(["arn:", self.partition(), ":", service, ":", &self.region, ":", &self.id, ":"]);
        let _ = write!(arn, "{resource}");
        arn
    }

    pub fn cluster_arn(&self, cluster: &str) -> String {
        self.ecs_arn(format_args!("cluster/{cluster}"))
    }

    pub fn definition_arn(&self, id: &DefinitionId) -> String {
        self.ecs_arn(format_args!("task-definition/{id}"))
    }

    pub fn instance_arn(&self, cluster: &str, id: InstanceId) -> String {
        self.ecs_arn(format_args!("container-instance/{cluster}/{id}"))
    }

    pub fn service_arn(&self, cluster: &str, service: &str) -> String {
        self.ecs_arn(format_args!("service/{cluster}/{service}"))
    }

    pub fn task_arn(&self, cluster: &str, id: TaskId) -> String {
        self.ecs_arn(format_args!("task/{cluster}/{id}"))
    }

    /// A container's id follows from its task and position, so that it needs no storing.
    pub fn container_arn(&self, cluster: &str, task: TaskId, position: usize) -> String {
        let id = uuid(task.0.rotate_left(64).wrapping_add(position as u128));
        self.ecs_arn(format_args!("container/{cluster}/{task}/{id}"))
    }
}

/// The parts of an ARN that matter to us. Its partition and region never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arn<'a> {
    pub service: &'a str,
    pub account: &'a str,
    /// The resource's type, such as `task`.
    pub kind: &'a str,
    /// What lies between the type and the name: in ECS the cluster, which old ARNs omit.
    pub parent: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.strip_prefix("arn:")?.splitn(5, ':');
        let (_partition, service, _region) = (parts.next()?, parts.next()?, parts.next()?);
        let account = parts.next()?;
        let (kind, path) = parts.next()?.split_once('/')?;
        let (parent, name) = path.rsplit_once('/').map_or((None, path), |(p, n)| (Some(p), n));
        Some(Self { service, account, kind, parent, name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_and_legacy_forms_parse() {
        let long = Arn::parse("arn:aws:ecs:eu-west-1:123456789012:service/prod/web").unwrap();
        assert_eq!((long.kind, long.parent, long.name), ("service", Some("prod"), "web"));
        let short = Arn::parse("arn:aws:ecs:eu-west-1:123456789012:task-definition/web:3").unwrap();
        assert_eq!((short.parent, short.name), (None, "web:3"));
        assert_eq!(Arn::parse("arn:aws:ecs:cluster/x"), None);
    }

    #[test]
    fn the_partition_follows_the_region() {
        let account = Account::new("123456789012", "cn-north-1").unwrap();
        assert_eq!(account.cluster_arn("c"), "arn:aws-cn:ecs:cn-north-1:123456789012:cluster/c");
    }
}
