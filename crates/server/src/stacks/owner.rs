//! Whose rights a stack's operation has. It is stored with the stack.

use std::net::IpAddr;
use std::time::Duration;

use model::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::access::sessions::Session;
use crate::api::access::{Credential, roles};
use crate::api::call::Call;
use crate::api::errors::{Result, invalid};
use crate::reach::Origin;

pub const CLOUDFORMATION: &str = "cloudformation.amazonaws.com";
/// Longer than any operation with its rollback.
const SESSION_LIFE: Duration = Duration::from_hours(72);

#[derive(Serialize, Deserialize)]
pub struct Owner {
    key_id: String,
    session: Option<Session>,
    address: Option<IpAddr>,
    is_tls: bool,
}

impl Owner {
    /// The caller, or the stack's role. A caller's session lasts until the operation has ended.
    pub fn of(call: &Call, role: Option<&str>, stack_arn: &str) -> Result<Self> {
        let mut session = match role {
            Some(role) => {
                let role =
                    roles::trusting(&call.seen, call.account(), (role, CLOUDFORMATION), stack_arn)
                        .map_err(invalid)?;
                Some(Session::new(role, "AWSCloudFormation".to_owned(), SESSION_LIFE))
            }
            None => call.credential.session.as_deref().cloned(),
        };
        session
            .iter_mut()
            .for_each(|it| (it.expires_at, it.task) = (Timestamp::now() + SESSION_LIFE, None));
        Ok(Self {
            key_id: call.credential.key_id.clone(),
            session,
            address: call.origin.address,
            is_tls: call.origin.is_tls,
        })
    }

    pub fn into_parts(self) -> (Credential, Origin) {
        let Self { key_id, session, address, is_tls } = self;
        (
            Credential { key_id, session: session.map(Into::into) },
            Origin { address, is_tls, url: String::new() },
        )
    }
}
