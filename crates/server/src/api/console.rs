//! Lets the console call the API as whoever has signed in.

use std::sync::Arc;

use aws::client::{CallError, Reply, Transport};
use aws::{EpochSeconds, Error, Service, homeport};
use axum::extract::{Request, State};
use http::Response;
use model::Account;

use super::auth::Principal;
use super::errors::Result;
use super::handler::{Call, Handler, any_resource};
use crate::Shared;

struct SignedIn {
    shared: Arc<Shared>,
    principal: Principal,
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
            let input =
                serde_json::from_slice(&body).map_err(|e| Error::serialization(e.to_string()))?;
            let (shared, principal) = (self.shared.clone(), self.principal);
            route.run(Call { shared, principal, operation, host: String::new() }, input).await
        };
        Box::pin(async { answer.await.map_err(|error| CallError::Refused(error.0)) })
    }
}

pub async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response<String> {
    let (request, body) = request.into_parts();
    // A form that cannot be read lacks its token too, and is refused for that.
    let form = super::body::read(&request, body).await.unwrap_or_default();
    let api_for = |principal| SignedIn { shared: shared.clone(), principal };
    shared.console.answer(&request, &form, api_for).await
}

impl Handler for homeport::CreateSignInLink {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Account) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let (path, life) = call.shared.console.invite(call.principal)?;
        Ok(homeport::CreateSignInLinkResponse {
            url: format!("http://{}{path}", call.host),
            expires_at: EpochSeconds::from_millis((model::Timestamp::now() + life).0),
        })
    }
}
