//! Our own versions of AWS's managed policies. Users' roles name them, so none is ever taken away.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use model::iam::Policy;
use model::{Name, Timestamp};
use serde_json::{Value, json};

use super::policies::ManagedPolicy;
use super::{Head, key_of};

pub const READ_ONLY: &str = "ReadOnlyAccess";
pub const GATEWAY: &str = "HomeportGateway";
pub const TASK_EXECUTION: &str = "service-role/AmazonECSTaskExecutionRolePolicy";

const WRITES_LOGS: &str = "logs:CreateLogStream logs:PutLogEvents";
const READS_LOGS: &str = "logs:Describe* logs:FilterLogEvents logs:Get* logs:List*";
const READS_ECS: &str = "ecs:Describe* ecs:Get* ecs:List* homeport:Describe* \
    homeport:ExplainPlacement homeport:FindResources homeport:GetUsage homeport:ReadTaskLogs \
    homeport:CreateSignInLink autoscaling:Describe* ec2:Describe* \
    elasticloadbalancing:Describe* homeport:FindDefaultNetwork servicediscovery:Discover* \
    servicediscovery:Get* servicediscovery:List* acm:Describe* acm:List* \
    application-autoscaling:Describe* application-autoscaling:List*";
const READS_METRICS: &str = "cloudwatch:Describe* cloudwatch:Get* cloudwatch:List*";
const READS_RULES: &str = "events:Describe* events:List* events:TestEventPattern scheduler:Get* \
    scheduler:List* homeport:DescribeRules";
const READS_STACKS: &str = "cloudformation:Describe* cloudformation:Get* cloudformation:List* \
    cloudformation:ValidateTemplate";
const READS_PARAMETERS: &str = "ssm:Describe* ssm:Get* ssm:List*";
const PULLS: &str = "ecr:BatchCheckLayerAvailability ecr:BatchGetImage ecr:GetAuthorizationToken \
    ecr:GetDownloadUrlForLayer";

/// By name, in lower case.
pub static POLICIES: LazyLock<BTreeMap<Name, ManagedPolicy>> =
    LazyLock::new(|| statements().into_iter().filter_map(policy).collect());

fn statements() -> Vec<(&'static str, Value)> {
    let passes = passes_to(&["ecs-tasks"]);
    let manages = "ecs:* autoscaling:* ec2:CreateLaunchTemplate ec2:DeleteLaunchTemplate \
        homeport:AddCapacity homeport:DestroyCluster homeport:RemoveCapacity \
        homeport:PublishService homeport:AddAlternateTargetGroup elasticloadbalancing:* \
        servicediscovery:* application-autoscaling:* cloudwatch:DeleteAlarms cloudwatch:PutMetricAlarm \
        events:DeleteRule events:PutRule events:PutTargets events:RemoveTargets \
        homeport:StartExecSession iam:ListInstanceProfiles iam:ListRoles logs:CreateLogGroup";
    let is_agent = "ec2:DescribeTags ecs:CreateCluster ecs:DeregisterContainerInstance \
        ecs:DiscoverPollEndpoint ecs:ListTagsForResource ecs:Poll ecs:RegisterContainerInstance \
        ecs:StartTelemetrySession ecs:Submit* ecs:UpdateContainerInstancesState";
    // Unlike AWS's, it reads no parameter, since KMS does not guard those here.
    let reads_names = "iam:Get* iam:List* secretsmanager:Describe* secretsmanager:List* \
        secretsmanager:GetResourcePolicy ssm:Describe* ssm:List* lambda:Get* lambda:List*";
    vec![
        ("AdministratorAccess", allow(&["*"])),
        ("AmazonEC2ContainerRegistryFullAccess", allow(&["ecr:*"])),
        ("AmazonEC2ContainerRegistryPowerUser", allow(&[PULLS, "ecr:*Upload* ecr:PutImage"])),
        ("AmazonS3FullAccess", allow(&["s3:*"])),
        ("AmazonS3ReadOnlyAccess", allow(&["s3:Get* s3:List*"])),
        ("AWSXRayDaemonWriteAccess", allow(&["xray:Put* xray:GetSampling*"])),
        ("PowerUserAccess", json!({"Effect": "Allow", "NotAction": "iam:*", "Resource": "*"})),
        ("AmazonEC2ContainerRegistryPullOnly", allow(&[PULLS])),
        ("AmazonEC2ContainerRegistryReadOnly", allow(&[PULLS])),
        (
            "AmazonECS_FullAccess",
            json!([allow(&[manages, READS_ECS, READS_LOGS, READS_METRICS, READS_RULES]), passes]),
        ),
        (
            "AmazonECSInfrastructureRolePolicyForLoadBalancers",
            allow(&["elasticloadbalancing:Describe* elasticloadbalancing:Modify*"]),
        ),
        (
            "AmazonEventBridgeFullAccess",
            json!([
                allow(&["events:* scheduler:*", READS_RULES]),
                passes_to(&["events", "scheduler"])
            ]),
        ),
        ("AmazonEventBridgeReadOnlyAccess", allow(&[READS_RULES])),
        (
            "AmazonEventBridgeSchedulerFullAccess",
            json!([allow(&["scheduler:* homeport:DescribeRules"]), passes_to(&["scheduler"])]),
        ),
        ("AWSCloudFormationFullAccess", allow(&["cloudformation:*"])),
        ("AWSCloudFormationReadOnlyAccess", allow(&[READS_STACKS])),
        ("AWSLambda_FullAccess", json!([allow(&["lambda:*", READS_LOGS]), passes_to(&["lambda"])])),
        ("CloudWatchFullAccess", allow(&["cloudwatch:* logs:*"])),
        ("CloudWatchReadOnlyAccess", allow(&[READS_METRICS, READS_LOGS])),
        ("service-role/AWSLambdaBasicExecutionRole", allow(&[WRITES_LOGS, "logs:CreateLogGroup"])),
        ("service-role/AWSLambdaRole", allow(&["lambda:InvokeFunction"])),
        ("AmazonSSMFullAccess", allow(&["ssm:*"])),
        ("AmazonSSMManagedInstanceCore", allow(&["ec2messages:* ssmmessages:*"])),
        ("service-role/AmazonEC2RoleforSSM", allow(&["ec2messages:* ssmmessages:*"])),
        ("service-role/AutoScalingNotificationAccessRole", allow(&["sns:Publish sqs:SendMessage"])),
        ("AmazonSSMReadOnlyAccess", allow(&[READS_PARAMETERS])),
        ("AWSDenyAll", json!({"Effect": "Deny", "Action": "*", "Resource": "*"})),
        (
            "CloudWatchAgentServerPolicy",
            allow(&[WRITES_LOGS, "logs:CreateLogGroup cloudwatch:PutMetricData"]),
        ),
        ("CloudWatchLogsFullAccess", allow(&["logs:*"])),
        ("CloudWatchLogsReadOnlyAccess", allow(&[READS_LOGS])),
        (
            "IAMFullAccess",
            allow(&["iam:* homeport:AddUser homeport:GrantSecret homeport:RemoveUser"]),
        ),
        ("ElasticLoadBalancingFullAccess", allow(&["elasticloadbalancing:* ec2:Describe*"])),
        (GATEWAY, allow(&["homeport:PollGateway homeport:SubmitTargetHealth"])),
        ("IAMReadOnlyAccess", allow(&["iam:Get* iam:List*"])),
        (
            READ_ONLY,
            allow(&[READS_ECS, READS_LOGS, READS_METRICS, READS_RULES, READS_STACKS, reads_names]),
        ),
        ("SecretsManagerReadWrite", allow(&["secretsmanager:*"])),
        (
            "service-role/AmazonEC2ContainerServiceAutoscaleRole",
            allow(&["ecs:DescribeServices ecs:UpdateService"]),
        ),
        (
            "service-role/AmazonEC2ContainerServiceEventsRole",
            json!([allow(&["ecs:RunTask"]), passes]),
        ),
        (
            "service-role/AmazonEC2ContainerServiceforEC2Role",
            allow(&[is_agent, PULLS, WRITES_LOGS]),
        ),
        (
            "service-role/AmazonEC2ContainerServiceRole",
            allow(&["ec2:Describe* elasticloadbalancing:Describe*"]),
        ),
        (TASK_EXECUTION, allow(&[PULLS, WRITES_LOGS])),
    ]
}

fn passes_to(services: &[&str]) -> Value {
    let services = Vec::from_iter(services.iter().map(|it| format!("{it}.amazonaws.com")));
    json!({
        "Effect": "Allow", "Action": "iam:PassRole", "Resource": "*",
        "Condition": {"StringLike": {"iam:PassedToService": services}},
    })
}

fn allow(actions: &[&str]) -> Value {
    let actions: Vec<_> = actions.iter().flat_map(|each| each.split_whitespace()).collect();
    json!({"Effect": "Allow", "Action": actions, "Resource": "*"})
}

fn policy((place, statement): (&str, Value)) -> Option<(Name, ManagedPolicy)> {
    let (path, name) = place.split_at(place.rfind('/').map_or(0, |at| at + 1));
    let head = Head {
        name: name.into(),
        path: format!("/{path}"),
        id: format!("HPPO{}", name.to_uppercase().replace('_', "")),
        // 2026-01-01, since some clients take zero for no date.
        created_at: Timestamp(1_767_225_600_000),
        ..Head::default()
    };
    let document = json!({"Version": "2012-10-17", "Statement": statement}).to_string();
    let policy = ManagedPolicy::new(head, None, Policy::of_permissions(&document).ok()?);
    Some((key_of(name), ManagedPolicy { is_builtin: true, ..policy }))
}

#[test]
fn every_one_is_valid() {
    assert_eq!(POLICIES.len(), statements().len());
}
