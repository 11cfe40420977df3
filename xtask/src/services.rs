//! What to generate. A new service or operation is one more entry here.

pub struct Service {
    pub module: &'static str,
    /// The folder under botocore's `data/`.
    pub model: &'static str,
    pub operations: &'static [&'static str],
    /// String members that real clients send but the public model omits: (structure, member).
    pub private_members: &'static [(&'static str, &'static str)],
}

pub const SERVICES: &[Service] = &[
    Service {
        module: "ecs",
        model: "ecs/2014-11-13",
        operations: &[
            "CreateCluster",
            "CreateService",
            "DeleteAccountSetting",
            "DeleteCluster",
            "DeleteService",
            "DeleteTaskDefinitions",
            "DeregisterContainerInstance",
            "DeregisterTaskDefinition",
            "DescribeClusters",
            "DescribeContainerInstances",
            "DescribeServices",
            "DescribeTaskDefinition",
            "DescribeTasks",
            "DiscoverPollEndpoint",
            "ListAccountSettings",
            "ListClusters",
            "ListContainerInstances",
            "ListServices",
            "ListTagsForResource",
            "ListTaskDefinitionFamilies",
            "ListTaskDefinitions",
            "ListTasks",
            "PutAccountSetting",
            "PutAccountSettingDefault",
            "RegisterContainerInstance",
            "RegisterTaskDefinition",
            "RunTask",
            "StartTask",
            "StopTask",
            "SubmitTaskStateChange",
            "TagResource",
            "UntagResource",
            "UpdateCluster",
            "UpdateClusterSettings",
            "UpdateContainerInstancesState",
            "UpdateService",
        ],
        private_members: &[
            ("DiscoverPollEndpointRequest", "zoneId"),
            ("RegisterContainerInstanceRequest", "clientToken"),
        ],
    },
    Service {
        module: "sts",
        model: "sts/2011-06-15",
        operations: &["GetCallerIdentity"],
        private_members: &[],
    },
];
