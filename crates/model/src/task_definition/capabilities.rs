//! The fields that ECS derives from a definition. AWS publishes no rule for either; these follow
//! definitions saved from it.

use std::collections::BTreeSet;

use super::{Compatibility, ContainerDefinition, NetworkMode, TaskDefinition, fargate, is_set};

const OLD: &str = "com.amazonaws.ecs.capability.";
const NEW: &str = "ecs.capability.";

impl TaskDefinition {
    pub fn compatibilities(&self) -> Vec<Compatibility> {
        let external = self.network_mode() != NetworkMode::Awsvpc
            && self.volumes.iter().all(|volume| volume.efs_volume_configuration.is_none())
            && self.port_mappings().all(|mapping| mapping.app_protocol.is_none());
        let required = self.requires_compatibilities.as_deref().unwrap_or_default();
        let fits = |each: &Compatibility| match each {
            Compatibility::External => external,
            Compatibility::Ec2 => true,
            Compatibility::ManagedInstances => false,
            Compatibility::Fargate => fargate::check(self).is_ok(),
        };
        Compatibility::ALL.iter().copied().filter(|c| required.contains(c) || fits(c)).collect()
    }

    pub fn requires_attributes(&self) -> BTreeSet<String> {
        let mut needs = Needs::default();
        let awsvpc = self.network_mode() == NetworkMode::Awsvpc;
        let role = is_set(&self.task_role_arn);
        let host = self.network_mode() == NetworkMode::Host;
        needs.add(awsvpc, NEW, "task-eni");
        needs.docker(awsvpc || host, 18);
        needs.add(role && !host, OLD, "task-iam-role");
        needs.add(role && host, OLD, "task-iam-role-network-host");
        needs.add(self.pid_mode.or(self.ipc_mode).is_some(), NEW, "pid-ipc-namespace-sharing");
        needs.add(self.proxy_configuration.is_some(), NEW, "aws-appmesh");
        for volume in &self.volumes {
            let efs = volume.efs_volume_configuration.is_some();
            needs.add(efs, NEW, "efs");
            needs.add(efs, NEW, "efsAuth");
            needs.docker(efs, 25);
            if let Some(docker) = &volume.docker_volume_configuration {
                let driver = docker.driver.as_deref().unwrap_or("local");
                needs.add(true, NEW, &format!("docker-plugin.{driver}"));
                needs.docker(true, 25);
            }
        }
        for container in &self.container_definitions {
            needs.add_features(container, is_set(&self.execution_role_arn));
            needs.add_docker_versions(container);
        }
        needs.0
    }
}

#[derive(Default)]
struct Needs(BTreeSet<String>);

impl Needs {
    fn add(&mut self, needed: bool, prefix: &str, name: &str) {
        if needed {
            self.0.insert(format!("{prefix}{name}"));
        }
    }

    fn docker(&mut self, needed: bool, minor_version: u8) {
        self.add(needed, OLD, &format!("docker-remote-api.1.{minor_version}"));
    }

    fn add_features(&mut self, container: &ContainerDefinition, execution_role: bool) {
        let ecr = container.image.contains(".dkr.ecr.");
        self.add(ecr, OLD, "ecr-auth");
        self.add(ecr && execution_role, NEW, "execution-role-ecr-pull");
        let login = container.repository_credentials.is_some();
        self.add(login, NEW, "private-registry-authentication.secretsmanager");
        self.add(container.privileged == Some(true), OLD, "privileged-container");
        self.add(container.health_check.is_some(), NEW, "container-health-check");
        let timed = container.start_timeout.or(container.stop_timeout).is_some();
        self.add(timed || is_set(&container.depends_on), NEW, "container-ordering");
        let restarts = container.restart_policy.as_ref().is_some_and(|policy| policy.enabled);
        self.add(restarts, NEW, "container-restart-policy");
        self.add(is_set(&container.environment_files), NEW, "env-files.s3");
        let ranges = container.port_mappings.iter().any(|m| m.container_port_range.is_some());
        self.add(ranges, NEW, "network.container-port-range");
        let options =
            container.log_configuration.as_ref().and_then(|log| log.secret_options.as_ref());
        for (secrets, usage) in [
            (container.secrets.as_ref(), "environment-variables"),
            (options, "bootstrap.log-driver"),
        ] {
            for secret in secrets.into_iter().flatten() {
                let store =
                    if secret.value_from.contains(":secretsmanager:") { "asm" } else { "ssm" };
                self.add(true, NEW, &format!("secrets.{store}.{usage}"));
            }
        }
        if let Some(driver) = container.log_driver() {
            self.add(true, OLD, &format!("logging-driver.{driver}"));
            self.add(driver == "awslogs" && execution_role, NEW, "execution-role-awslogs");
        }
        if let Some(firelens) = &container.firelens_configuration {
            self.add(true, NEW, &format!("firelens.{}", firelens.r#type));
        }
    }

    fn add_docker_versions(&mut self, container: &ContainerDefinition) {
        let linux = container.linux_parameters.as_ref();
        let basics = is_set(&container.user)
            || is_set(&container.working_directory)
            || is_set(&container.hostname)
            || is_set(&container.dns_servers)
            || is_set(&container.extra_hosts)
            || container.privileged == Some(true);
        self.docker(basics, 17);
        self.docker(container.ulimits.is_some() || container.docker_labels.is_some(), 18);
        self.docker(container.log_configuration.is_some(), 19);
        self.docker(container.memory_reservation.is_some(), 21);
        self.docker(linux.is_some_and(|l| l.shared_memory_size.is_some() || is_set(&l.tmpfs)), 22);
        self.docker(container.health_check.is_some(), 24);
        self.docker(linux.is_some_and(|linux| linux.init_process_enabled == Some(true)), 25);
        let grace = container.health_check.as_ref().is_some_and(|c| c.start_period.is_some());
        self.docker(grace || container.log_option("awslogs-create-group").is_some(), 29);
    }
}
