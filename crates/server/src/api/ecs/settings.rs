use aws::ecs;
use control::settings::{self, Setting, SettingKey};
use model::{Account, Arn};

use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

impl Handler for ecs::PutAccountSetting {
    const TAKES: &str = "name principalArn value";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let key = key(Some(principal(&call, input.principal_arn)?), input.name);
        let setting = Some(put(&call, Setting { key, value: input.value }).await?);
        Ok(ecs::PutAccountSettingResponse { setting })
    }
}

impl Handler for ecs::PutAccountSettingDefault {
    const TAKES: &str = "name value";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let setting =
            Some(put(&call, Setting { key: key(None, input.name), value: input.value }).await?);
        Ok(ecs::PutAccountSettingDefaultResponse { setting })
    }
}

async fn put(call: &Call, setting: Setting) -> Result<ecs::Setting> {
    let (setting, _) = call.write(|tx| settings::put(tx, setting)).await?;
    Ok(view(call.account(), &setting))
}

impl Handler for ecs::DeleteAccountSetting {
    const TAKES: &str = "name principalArn";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let key = key(Some(principal(&call, input.principal_arn)?), input.name);
        let (setting, _) = call.write(|tx| Ok(settings::delete(tx, key))).await?;
        Ok(ecs::DeleteAccountSettingResponse { setting: Some(view(call.account(), &setting)) })
    }
}

impl Handler for ecs::ListAccountSettings {
    const TAKES: &str = "effectiveSettings maxResults name nextToken principalArn value";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        // The model makes zero this parameter's default.
        let max_results = input.max_results.filter(|asked| *asked != 0);
        let size = PageSize { usual: 10, most: 10 };
        let page = call.page::<String>(size, max_results, &input.next_token)?;
        let (state, principal) = (call.read(), principal(&call, input.principal_arn)?);
        let value = |name: &str| match input.effective_settings {
            Some(true) => Some(state.effective_setting(Some(&principal), name)),
            // ECS shows the account's defaults as the root's settings.
            _ => (state.own_setting(Some(&principal), name)).or_else(|| {
                state.own_setting(None, name).filter(|_| principal == call.account().root_arn())
            }),
        };
        let names = settings::names()
            .filter(|name| page.after.as_deref().is_none_or(|after| *name > after))
            .filter(|name| input.name.is_none_or(|asked| asked.as_str() == *name))
            .filter(|name| {
                value(name).is_some_and(|v| input.value.as_deref().is_none_or(|a| a == v))
            });
        let (settings, next_token) = page.fill(names.map(str::to_owned), |name| {
            let key = SettingKey { principal: Some(principal.clone()), name: name.clone() };
            view(
                call.account(),
                &Setting { key, value: value(name).unwrap_or_default().to_owned() },
            )
        });
        Ok(ecs::ListAccountSettingsResponse { settings, next_token })
    }
}

fn key(principal: Option<String>, name: ecs::SettingName) -> SettingKey {
    SettingKey { principal, name: name.as_str().to_owned() }
}

fn principal(call: &Call, arn: Option<String>) -> Result<String> {
    let Some(arn) = super::parameters::text("principalArn", arn, 2048)? else {
        return Ok(call.caller_arn());
    };
    let is_ours = |arn: Arn<'_>| arn.service == "iam" && arn.account == call.account().id;
    if arn == call.account().root_arn() || Arn::parse(&arn).is_some_and(is_ours) {
        return Ok(arn);
    }
    Err(invalid("principalArn must be the ARN of this account's root, or of a user or role in it."))
}

fn view(account: &Account, setting: &Setting) -> ecs::Setting {
    ecs::Setting {
        name: ecs::SettingName::parse(&setting.key.name),
        value: Some(setting.value.clone()),
        principal_arn: Some(setting.key.principal.clone().unwrap_or_else(|| account.root_arn())),
        r#type: Some(ecs::SettingType::User),
    }
}
