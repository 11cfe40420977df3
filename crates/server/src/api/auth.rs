//! Who is calling, and whether they may.

use std::time::SystemTime;

use aws::sigv4::{Claim, Refusal};
use http::request::Parts;
use model::Account;

use super::Api;

#[derive(Clone, Copy, Debug)]
pub enum Principal {
    /// Holds the root access key, and may do anything.
    Root,
}

impl Principal {
    pub fn arn(self, account: &Account) -> String {
        match self {
            Self::Root => account.root_arn(),
        }
    }

    pub fn authorize(self, action: &str, resources: &[String]) -> Result<(), aws::Error> {
        tracing::debug!(principal = ?self, action, ?resources, "authorizing");
        match self {
            Self::Root => Ok(()),
        }
    }
}

impl Api {
    /// Also gives the signing name, which says what service is meant.
    pub fn authenticate(
        &self,
        request: &Parts,
        body: &[u8],
    ) -> Result<(Principal, String), Refusal> {
        let claim = Claim::of(request)?;
        if claim.access_key_id != self.root_key.id || claim.has_session_token {
            return Err(Refusal::UnknownKey);
        }
        claim.verify(request, body, &self.root_key, SystemTime::now())?;
        Ok((Principal::Root, claim.signing_name))
    }
}
