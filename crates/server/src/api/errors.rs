//! Whatever stops a handler, under ECS's codes.

use aws::{Error, Protocol};
use http::StatusCode;

use super::access::DENIED;
use crate::writer::Refused;

pub type Result<T> = std::result::Result<T, ApiError>;

/// Exists so that `?` can convert other crates' errors.
#[derive(Debug)]
pub struct ApiError(pub Error);

pub fn invalid(message: impl Into<String>) -> ApiError {
    ApiError(Error::invalid_parameter(message))
}

pub fn unsupported(what: impl std::fmt::Display) -> ApiError {
    invalid(format!("Homeport does not support {what}."))
}

/// Refuses the first of these settings that is used.
pub fn refuse_any<const N: usize>(settings: [(&str, bool); N]) -> Result<()> {
    settings.iter().find(|(_, is_used)| *is_used).map_or(Ok(()), |(name, _)| Err(unsupported(name)))
}

impl ApiError {
    /// Other services have other codes for a bad parameter and a denial.
    pub fn spoken_in(self, protocol: Protocol, signing_name: &str) -> Error {
        let general = ["ClientException", "InvalidParameterException", "SerializationException"];
        let status = match (protocol, self.0.code.as_str()) {
            (Protocol::Query | Protocol::Ec2, DENIED) => {
                let code = if protocol == Protocol::Ec2 {
                    "UnauthorizedOperation"
                } else {
                    "AccessDenied"
                };
                return Error::new(code, self.0.message).with_status(StatusCode::FORBIDDEN);
            }
            (Protocol::Rest, DENIED) => StatusCode::FORBIDDEN,
            (Protocol::Rest, "ConflictException" | "ResourceConflictException") => {
                StatusCode::CONFLICT
            }
            (Protocol::Rest, "TooManyRequestsException") => StatusCode::TOO_MANY_REQUESTS,
            (Protocol::Rest, "ResourceNotFoundException")
            | (_, "NoSuchEntity" | "ResourceNotFound") => StatusCode::NOT_FOUND,
            (_, "DeleteConflict" | "EntityAlreadyExists") => StatusCode::CONFLICT,
            _ => self.0.status,
        };
        let code = match (signing_name, protocol) {
            _ if !general.contains(&self.0.code.as_str()) => return self.0.with_status(status),
            ("application-autoscaling" | "events" | "scheduler", _) => "ValidationException",
            ("lambda", _) => "InvalidParameterValueException",
            ("monitoring", _) | (_, Protocol::Ec2) => "InvalidParameterValue",
            (_, Protocol::Query) => "ValidationError",
            _ => return self.0,
        };
        Error::new(code, self.0.message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<model::Invalid> for ApiError {
    fn from(error: model::Invalid) -> Self {
        invalid(error.0)
    }
}

impl From<crate::history::Error> for ApiError {
    fn from(error: crate::history::Error) -> Self {
        Self(Error::server(error.to_string()))
    }
}

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        Self(Error::server(format!("The log store failed: {error}.")))
    }
}

impl From<Refused> for ApiError {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::ByControl(error) => error.into(),
            Refused::Busy => Self(Error::throttling()),
            Refused::Ended => Self(Error::unavailable(refused.to_string())),
            Refused::NotStored(_) => Self(Error::server(refused.to_string())),
        }
    }
}

impl From<control::Error> for ApiError {
    fn from(error: control::Error) -> Self {
        use control::Error::*;
        let code = match &error {
            Client(_) => "ClientException",
            InvalidParameter(_) => "InvalidParameterException",
            ClusterNotFound => "ClusterNotFoundException",
            ClusterContainsContainerInstances(_) => "ClusterContainsContainerInstancesException",
            ClusterContainsServices(_) => "ClusterContainsServicesException",
            ClusterContainsTasks(_) => "ClusterContainsTasksException",
            Coded(code, _) => code,
            ServiceNotFound => "ServiceNotFoundException",
            ServiceNotActive => "ServiceNotActiveException",
            ServiceDeploymentNotFound => "ServiceDeploymentNotFoundException",
            TaskSetNotFound => "TaskSetNotFoundException",
            TargetNotFound(_) => "TargetNotFoundException",
            AttributeLimitExceeded => "AttributeLimitExceededException",
            Conflict(_) | DeploymentConflict(_) => "ConflictException",
            Server(message) => return Self(Error::server(message)),
        };
        Self(Error::new(code, error.to_string()))
    }
}
