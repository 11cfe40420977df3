use http::StatusCode;

/// Messages quote the request, which may be large.
const LONGEST_MESSAGE: usize = 2048;

/// An error as AWS's clients know it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Error {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
    /// What a `ConflictException` conflicts with.
    pub resource_ids: Vec<String>,
}

impl Error {
    /// The caller's fault. Clients retry a 500 many times, so most errors are this.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > LONGEST_MESSAGE {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            message.push('…');
        }
        let (status, code) = (StatusCode::BAD_REQUEST, code.to_owned());
        Self { status, code, message, resource_ids: Vec::new() }
    }

    /// A message of many lines, whose length its writer has bounded.
    pub fn with_report(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn client(message: impl Into<String>) -> Self {
        Self::new("ClientException", message)
    }

    pub fn invalid_parameter(message: impl Into<String>) -> Self {
        Self::new("InvalidParameterException", message)
    }

    pub fn serialization(message: impl Into<String>) -> Self {
        Self::new("SerializationException", message)
    }

    pub fn server(message: impl Into<String>) -> Self {
        Self::new("ServerException", message).with_status(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// No server can serve just now. The request may have taken effect all the same.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::server(message).with_status(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub fn throttling() -> Self {
        Self::new("ThrottlingException", "Rate exceeded")
    }

    pub fn is_retryable(&self) -> bool {
        self.status.is_server_error() || self.code == "ThrottlingException"
    }
}
