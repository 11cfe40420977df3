#![cfg(test)]

use model::{TaskDefinition, TaskOverride};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// A valid definition with `task` laid over it, and `container` over its one container.
fn register(task: Value, container: Value) -> Result<TaskDefinition, String> {
    let merge = |mut base: Value, patch: Value| {
        base.as_object_mut().unwrap().extend(patch.as_object().unwrap().clone());
        base
    };
    let container = merge(json!({"name": "app", "image": "app:1", "memory": 64}), container);
    let task = merge(json!({"family": "web", "containerDefinitions": [container]}), task);
    let definition: TaskDefinition = serde_json::from_value(task).unwrap();
    definition.into_registered().map_err(|invalid| invalid.0)
}

#[test]
fn only_the_defaults_of_ecs_are_added() {
    let container = json!({
        "portMappings": [{"containerPort": 80}],
        "healthCheck": {"command": ["CMD", "true"]},
        "ulimits": [],
        "privileged": false,
    });
    let registered = register(json!({"cpu": ".25 vCPU", "memory": "1GB"}), container).unwrap();
    let expected = json!({
        "family": "web", "cpu": "256", "memory": "1024", "volumes": [], "placementConstraints": [],
        "containerDefinitions": [{
            "name": "app", "image": "app:1", "memory": 64, "cpu": 0, "essential": true,
            "portMappings": [{"containerPort": 80, "hostPort": 0, "protocol": "tcp"}],
            "healthCheck": {"command": ["CMD", "true"], "interval": 30, "timeout": 5, "retries": 3},
            "ulimits": [], "privileged": false,
            "environment": [], "mountPoints": [], "volumesFrom": [], "systemControls": [],
        }],
    });
    assert_eq!(serde_json::to_value(registered).unwrap(), expected);
}

#[test]
fn each_broken_rule_is_named() {
    let none = || json!({});
    let fargate = |cpu: &str| json!({"requiresCompatibilities": ["FARGATE"], "networkMode": "awsvpc", "cpu": cpu, "memory": "512"});
    let ports = |mappings: Value| json!({"portMappings": mappings});
    let waits =
        |name, condition| json!({"dependsOn": [{"containerName": name, "condition": condition}]});
    let cases = [
        (json!({"family": "a b"}), none(), "Family contains invalid characters"),
        (json!({"containerDefinitions": []}), none(), "Container list cannot be empty"),
        (json!({"cpu": "64"}), none(), "Invalid 'cpu' setting for task"),
        (json!({"memory": "lots"}), none(), "Invalid 'memory' setting for task"),
        (json!({"memory": "32"}), none(), "greater than for the task"),
        (json!({"cpu": "128"}), json!({"cpu": 256}), "greater than the task's 'cpu'"),
        (json!({"taskRoleArn": "{{role}}"}), none(), "taskRoleArn"),
        (json!({"volumes": [{"name": "a"}, {"name": "a"}]}), none(), "Volume name 'a'"),
        (fargate("512"), none(), "No Fargate configuration exists"),
        (fargate("256"), json!({"privileged": true}), "Fargate does not support privileged"),
        (json!({"requiresCompatibilities": ["FARGATE"]}), none(), "only supports network mode"),
        (json!({"networkMode": "none"}), ports(json!([{"containerPort": 80}])), "networkMode=none"),
        (
            json!({"networkMode": "host"}),
            ports(json!([{"containerPort": 80, "hostPort": 81}])),
            "must match",
        ),
        (none(), json!({"image": ""}), "Container.image should not be null or empty"),
        (none(), json!({"image": "a b"}), "Container.image contains invalid characters"),
        (none(), json!({"memory": null}), "At least one of 'memory' or 'memoryReservation'"),
        (none(), json!({"memory": 0}), "Invalid 'memory' setting for container 'app'"),
        (none(), json!({"memoryReservation": 65}), "greater than or equal to"),
        (none(), json!({"essential": false}), "doesn't have any essential container"),
        (none(), ports(json!([{"containerPort": 70000}])), "'containerPort' from 1 to 65535"),
        (
            none(),
            ports(
                json!([{"containerPort": 1, "hostPort": 9}, {"containerPort": 2, "hostPort": 9}]),
            ),
            "TCP host port '9' is mapped multiple times",
        ),
        (
            none(),
            ports(json!([{"containerPortRange": "10-20"}, {"containerPort": 20}])),
            "cannot overlap",
        ),
        (none(), waits("app", "START"), "cycle"),
        (none(), waits("app", "SUCCESS"), "cannot be an essential container"),
        (none(), waits("app", "HEALTHY"), "must have health check"),
        (none(), waits("db", "START"), "container 'db', which does not exist"),
        (none(), json!({"mountPoints": [{"sourceVolume": "v"}]}), "Unknown volume 'v'"),
        (none(), json!({"healthCheck": {"command": ["x"], "retries": 11}}), "between 1 and 10"),
        (none(), json!({"logConfiguration": {"logDriver": "awslogs"}}), "awslogs-group"),
        (none(), json!({"environment": [{"value": "1"}]}), "name cannot be null or blank"),
    ];
    for (task, container, expected) in cases {
        let refusal = register(task, container).expect_err(expected);
        assert!(refusal.contains(expected), "{refusal:?} lacks {expected:?}");
    }
}

#[test]
fn a_task_is_charged_its_own_size_or_else_its_containers() {
    let container = json!({
        "cpu": 100,
        "memoryReservation": 32,
        "portMappings": [{"containerPort": 80, "hostPort": 8080}, {"containerPort": 81}],
    });
    let summed = register(json!({}), container.clone()).unwrap().resources();
    assert_eq!((summed.cpu, summed.memory_mib), (100, 32));
    assert_eq!(Vec::from_iter(summed.ports.iter().map(|port| port.number)), [8080]);
    let sized = register(json!({"cpu": "256", "memory": "512"}), container).unwrap().resources();
    assert_eq!((sized.cpu, sized.memory_mib), (256, 512));
}

#[test]
fn overrides_replace_the_command_and_merge_the_environment() {
    let environment = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    let definition = register(json!({}), json!({"environment": environment})).unwrap();
    let check = |change: Value| {
        let overrides = json!({"containerOverrides": [change]});
        serde_json::from_value::<TaskOverride>(overrides).unwrap().check(&definition)
    };

    let change =
        json!({"name": "app", "command": ["x"], "environment": [{"name": "B", "value": "3"}]});
    let container = &check(change).unwrap().container_definitions[0];
    assert_eq!(container.command, Some(vec!["x".to_owned()]));
    assert_eq!(json!(container.variables()), json!({"A": "1", "B": "3"}));
    assert!(check(json!({"name": "db"})).unwrap_err().0.contains("named db"));
    assert!(check(json!({"name": "app", "memory": -1})).unwrap_err().0.contains("'memory'"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// People register again what DescribeTaskDefinition gave them.
    #[test]
    fn registering_twice_changes_nothing(
        cpu in proptest::option::of("[0-9.]{0,5}( ?vCPU)?"),
        mode in proptest::sample::select(vec!["bridge", "host", "awsvpc"]),
        memory in prop_oneof![any::<i32>(), 1..4096],
        port in prop_oneof![any::<i32>(), 1..65536],
    ) {
        let container = json!({"memory": memory, "portMappings": [{"containerPort": port}]});
        if let Ok(once) = register(json!({"cpu": cpu, "networkMode": mode}), container) {
            prop_assert_eq!(once.clone().into_registered().unwrap(), once);
        }
    }
}
