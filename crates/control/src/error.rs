use model::TaskId;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a command changed nothing. Each variant is one of ECS's error codes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Client(String),
    #[error("{0}")]
    InvalidParameter(String),
    #[error("Cluster not found.")]
    ClusterNotFound,
    #[error(
        "The Cluster cannot be deleted while Container Instances are active or draining. It has {0}."
    )]
    ClusterContainsContainerInstances(String),
    #[error("The Cluster cannot be deleted while Services are active. It has {0}.")]
    ClusterContainsServices(String),
    #[error("The Cluster cannot be deleted while Tasks are active. It has {0}.")]
    ClusterContainsTasks(String),
    #[error("Service not found.")]
    ServiceNotFound,
    #[error("Service was not ACTIVE.")]
    ServiceNotActive,
    #[error("The specified service deployment was not found.")]
    ServiceDeploymentNotFound,
    #[error("{0}")]
    DeploymentConflict(String),
    #[error("The specified task set was not found.")]
    TaskSetNotFound,
    #[error("The target {0} was not found.")]
    TargetNotFound(model::InstanceId),
    #[error("A container instance can have at most 10 custom attributes.")]
    AttributeLimitExceeded,
    /// Holds the tasks that the token's first use started.
    #[error("The clientToken is already in use by a RunTask request with different parameters.")]
    Conflict(Vec<TaskId>),
    /// One of the many codes of EC2 and Auto Scaling, and a message.
    #[error("{1}")]
    Coded(&'static str, String),
    /// A fault of ours.
    #[error("{0}")]
    Server(String),
}

impl Error {
    pub(crate) fn client(message: impl Into<String>) -> Self {
        Self::Client(message.into())
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::InvalidParameter(message.into())
    }
}

impl From<model::Invalid> for Error {
    fn from(invalid: model::Invalid) -> Self {
        Self::InvalidParameter(invalid.0)
    }
}

/// The first few of what is in the way, for a message. `None` if nothing is.
pub(crate) fn some_of(mut holders: impl Iterator<Item = impl ToString>) -> Option<String> {
    let named: Vec<_> = holders.by_ref().take(5).map(|each| each.to_string()).collect();
    let rest = Some(holders.count()).filter(|rest| *rest > 0).map(|n| format!(" and {n} more"));
    (!named.is_empty()).then(|| named.join(", ") + &rest.unwrap_or_default())
}
