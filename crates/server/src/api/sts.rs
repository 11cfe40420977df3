use aws::sts;
use model::Account;

use super::errors::Result;
use super::handler::{Call, Handler, Route, any_resource};

pub fn routes() -> Vec<Route> {
    vec![Route::to::<sts::GetCallerIdentity>()]
}

impl Handler for sts::GetCallerIdentity {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Account) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let account = Some(call.account().id.clone());
        let arn = Some(call.caller_arn());
        Ok(sts::GetCallerIdentityResponse { user_id: account.clone(), account, arn })
    }
}
