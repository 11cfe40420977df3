use aws::{Empty, Error, logs};
use model::Timestamp;
use model::capacity::{Ec2Tags, check_ec2_tags};
use serde::{Deserialize, Serialize};
use store::logs::Group;

use super::{absent, check_new, group_arn, group_name, group_resource};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const RETENTION_DAYS: [i32; 22] = [
    1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922,
    3288, 3653,
];

/// Stored with the group. An empty text is the default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Settings {
    tags: Ec2Tags,
    is_protected: bool,
    kms_key_id: Option<String>,
    class: Option<logs::LogGroupClass>,
}

impl Settings {
    fn of(group: &Group) -> Self {
        serde_json::from_str(&group.settings).unwrap_or_default()
    }

    fn encode(&self) -> Result<String> {
        check_ec2_tags(&self.tags)?;
        Ok(serde_json::to_string(self).map_err(|error| Error::server(error.to_string()))?)
    }

    fn class(&self) -> logs::LogGroupClass {
        self.class.unwrap_or(logs::LogGroupClass::Standard)
    }
}

async fn edit(
    call: &Call,
    name: String,
    edit: impl FnOnce(&mut Group) -> Result<()> + Send + 'static,
) -> Result<Empty> {
    let edited = call
        .logs()
        .with(move |logs| logs.edit_group(&name, edit)?.ok_or_else(|| absent("group", &name))?);
    edited.await.and(Ok(Empty {}))
}

async fn edit_tags(
    call: &Call,
    arn: &str,
    change: impl FnOnce(&mut Ec2Tags) + Send + 'static,
) -> Result<Empty> {
    edit(call, group_name(call.account(), arn)?, |group| {
        let mut settings = Settings::of(group);
        change(&mut settings.tags);
        settings.encode().map(|text| group.settings = text)
    })
    .await
}

impl Handler for logs::CreateLogGroup {
    const TAKES: &str = "deletionProtectionEnabled kmsKeyId logGroupClass logGroupName tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        model::logs::check_group_name(&input.log_group_name)?;
        let settings = Settings {
            tags: input.tags.unwrap_or_default(),
            is_protected: input.deletion_protection_enabled == Some(true),
            kms_key_id: crate::api::ecs::parameters::text("kmsKeyId", input.kms_key_id, 256)?,
            class: input.log_group_class,
        };
        let group = Group {
            name: input.log_group_name,
            created_at: Timestamp::now().0,
            settings: settings.encode()?,
            ..Group::default()
        };
        call.logs().with(move |logs| check_new("group", logs.create_group(&group)?)).await
    }
}

impl Handler for logs::DescribeLogGroups {
    const TAKES: &str =
        "limit logGroupClass logGroupIdentifiers logGroupNamePattern logGroupNamePrefix nextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page::<String>(PageSize::FIFTY, input.limit, &input.next_token)?;
        let listed = input.log_group_identifiers.iter().flatten();
        let listed: Vec<_> =
            listed.map(|text| group_name(call.account(), text)).collect::<Result<_>>()?;
        let is_wanted = move |group: &Group| {
            input.log_group_name_prefix.as_ref().is_none_or(|text| group.name.starts_with(text))
                && input
                    .log_group_name_pattern
                    .as_ref()
                    .is_none_or(|text| group.name.contains(text))
                && input.log_group_class.is_none_or(|class| class == Settings::of(group).class())
                && (listed.is_empty() || listed.contains(&group.name))
        };
        let (after, most) = (page.after.clone().unwrap_or_default(), page.size() + 1);
        let found =
            call.logs().search(move |logs| Ok(logs.groups(&after, most, is_wanted)?)).await?;
        let (found, next_token) = page.of(found, |group| group.name.clone());
        let show = |group: Group| {
            let (arn, settings) = (group_arn(call.account(), &group.name), Settings::of(&group));
            logs::LogGroup {
                arn: Some(format!("{arn}:*")),
                log_group_arn: Some(arn),
                log_group_name: Some(group.name),
                creation_time: Some(group.created_at),
                retention_in_days: group.retention_days,
                stored_bytes: Some(group.bytes),
                metric_filter_count: Some(0),
                log_group_class: Some(settings.class()),
                deletion_protection_enabled: Some(settings.is_protected),
                kms_key_id: settings.kms_key_id,
                ..Default::default()
            }
        };
        let log_groups = Some(found.into_iter().map(show).collect());
        Ok(logs::DescribeLogGroupsResponse { log_groups, next_token })
    }
}

impl Handler for logs::DeleteLogGroup {
    const TAKES: &str = "logGroupName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let deleted = call.logs().with(move |logs| {
            let group = super::group(logs, &input.log_group_name)?;
            if Settings::of(&group).is_protected {
                Err(Error::new("ValidationException", "The log group has deletion protection."))?;
            }
            Ok(logs.delete_group(group.id)?)
        });
        deleted.await.and(Ok(Empty {}))
    }
}

impl Handler for logs::PutRetentionPolicy {
    const TAKES: &str = "logGroupName retentionInDays";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let days = input.retention_in_days;
        if !RETENTION_DAYS.contains(&days) {
            return Err(invalid(format!("retentionInDays must be one of {RETENTION_DAYS:?}.")));
        }
        let retain = move |group: &mut Group| {
            group.retention_days = Some(days);
            Ok(())
        };
        edit(&call, input.log_group_name, retain).await?;
        call.logs().with(|logs| Ok(logs.expire(Timestamp::now().0)?)).await.and(Ok(Empty {}))
    }
}

impl Handler for logs::DeleteRetentionPolicy {
    const TAKES: &str = "logGroupName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &input.log_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let keep = |group: &mut Group| {
            group.retention_days = None;
            Ok(())
        };
        edit(&call, input.log_group_name, keep).await
    }
}

impl Handler for logs::TagResource {
    const TAKES: &str = "resourceArn tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &group_name(call.account(), &input.resource_arn)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        edit_tags(&call, &input.resource_arn, |tags| tags.extend(input.tags)).await
    }
}

impl Handler for logs::UntagResource {
    const TAKES: &str = "resourceArn tagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &group_name(call.account(), &input.resource_arn)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let keys = input.tag_keys;
        edit_tags(&call, &input.resource_arn, move |tags| tags.retain(|key, _| !keys.contains(key)))
            .await
    }
}

impl Handler for logs::ListTagsForResource {
    const TAKES: &str = "resourceArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_resource(call.account(), &group_name(call.account(), &input.resource_arn)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = group_name(call.account(), &input.resource_arn)?;
        let group = call.logs().with(move |logs| super::group(logs, &name)).await?;
        Ok(logs::ListTagsForResourceResponse { tags: Some(Settings::of(&group).tags) })
    }
}

pub async fn tags_of_group(call: &Call, name: String) -> Result<Option<Ec2Tags>> {
    call.logs()
        .with(move |logs| Ok(logs.group(&name)?.map(|group| Settings::of(&group).tags)))
        .await
}
