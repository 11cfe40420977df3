use aws::{Empty, iam};
use control::identity::access_keys;
use control::identity::entities::Kind;

use super::users::named_or_caller;
use super::{date, entity_resource, new_secret, page};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler};

impl Handler for iam::CreateAccessKey {
    const TAKES: &str = "UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::User, named_or_caller(call, &input.user_name)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let user = named_or_caller(&call, &input.user_name)?.to_owned();
        let secret_access_key = new_secret()?;
        let secret = secret_access_key.clone();
        let key = call
            .write_sealed(move |tx, seal| access_keys::create(tx, seal, &user, &secret))
            .await?;
        let access_key = iam::AccessKey {
            access_key_id: key.id.to_string(),
            create_date: Some(date(key.created_at)),
            secret_access_key,
            status: iam::StatusType::Active,
            user_name: key.user.to_string(),
        };
        Ok(iam::CreateAccessKeyResponse { access_key })
    }
}

impl Handler for iam::ListAccessKeys {
    const TAKES: &str = "Marker MaxItems UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::User, named_or_caller(call, &input.user_name)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let user = call.seen.entity(Kind::User, named_or_caller(&call, &input.user_name)?)?;
        let (found, is_truncated, marker) = page(
            &call,
            (input.max_items, &input.marker),
            call.seen.access_keys_of(&user.head.name),
            |key| &key.id,
        )?;
        let shown = found.into_iter().map(|key| iam::AccessKeyMetadata {
            access_key_id: Some(key.id.to_string()),
            create_date: Some(date(key.created_at)),
            status: Some(if key.is_active {
                iam::StatusType::Active
            } else {
                iam::StatusType::Inactive
            }),
            user_name: Some(key.user.to_string()),
        });
        Ok(iam::ListAccessKeysResponse {
            access_key_metadata: shown.collect(),
            is_truncated,
            marker,
        })
    }
}

impl Handler for iam::UpdateAccessKey {
    const TAKES: &str = "AccessKeyId Status UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::User, named_or_caller(call, &input.user_name)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let user = named_or_caller(&call, &input.user_name)?.to_owned();
        let is_active = input.status == iam::StatusType::Active;
        call.write(move |tx| access_keys::set_active(tx, &user, &input.access_key_id, is_active))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for iam::DeleteAccessKey {
    const TAKES: &str = "AccessKeyId UserName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        entity_resource(call, Kind::User, named_or_caller(call, &input.user_name)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let user = named_or_caller(&call, &input.user_name)?.to_owned();
        call.write(move |tx| access_keys::delete(tx, &user, &input.access_key_id))
            .await
            .and(Ok(Empty {}))
    }
}
