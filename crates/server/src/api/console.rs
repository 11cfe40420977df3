//! Lets the console call the API as whoever has signed in.

use std::sync::Arc;

use aws::client::{CallError, Reply, Transport};
use aws::{EpochSeconds, Error, Service, homeport};
use axum::extract::{Request, State};
use http::Response;

use super::access::Credential;
use super::errors::Result;
use super::handler::{Call, Handler, any_resource};
use crate::Shared;
use crate::reach::Origin;

struct SignedIn {
    shared: Arc<Shared>,
    credential: Credential,
    origin: Origin,
}

impl Transport for SignedIn {
    fn exchange(
        &self,
        service: &'static Service,
        operation: &'static str,
        body: Vec<u8>,
    ) -> Reply<'_> {
        let answer = async move {
            let route = self.shared.api.route(service.signing_name, Some(operation))?;
            let input = serde_json::from_slice(&body)
                .map_err(|e| Error::serialization(e.to_string()).into());
            let call = Call::resume(
                self.shared.clone(),
                self.credential.clone(),
                self.origin.clone(),
                route.action(),
            );
            route.run(call?.within_rate()?, input).await
        };
        Box::pin(async { answer.await.map_err(|error| CallError::Refused(error.0)) })
    }
}

pub async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response<String> {
    let (request, body) = request.into_parts();
    // A form that cannot be read lacks its token too, and is refused for that.
    let form =
        super::body::read(&request, body, super::Sender::Stranger).await.unwrap_or_default().bytes;
    let origin = shared.reach.origin(&request);
    let is_https = origin.url.starts_with("https:");
    let api_for = |credential: Credential| {
        credential.principal(&shared, &shared.writer.snapshot()).ok()?;
        Some(SignedIn { shared: shared.clone(), credential, origin })
    };
    shared.console.answer(&request, &form, is_https, api_for).await
}

impl Handler for homeport::CreateSignInLink {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let (path, life) = call.shared.console.invite(call.credential.clone())?;
        Ok(homeport::CreateSignInLinkResponse {
            url: call.origin.url + &path,
            expires_at: EpochSeconds::from_millis((model::Timestamp::now() + life).0),
        })
    }
}
