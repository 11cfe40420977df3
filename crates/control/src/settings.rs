//! Account settings: a principal's own, over the account's default, over ECS's.

use std::sync::Arc;

use crate::{Error, Result, State, Tx};

pub const CONTAINER_INSIGHTS: &str = "containerInsights";

/// Each setting with the values that we take. The first is the one in force until it is set.
const KNOWN: &[(&str, &[&str])] = &[
    ("awsvpcTrunking", &["disabled", "enabled"]),
    (CONTAINER_INSIGHTS, &["disabled", "enabled", "enhanced"]),
    ("containerInstanceLongArnFormat", &["enabled"]),
    ("defaultLogDriverMode", &["non-blocking", "blocking"]),
    ("fargateEventWindows", &["disabled", "enabled"]),
    ("fargateFIPSMode", &["disabled"]),
    ("fargateTaskRetirementWaitPeriod", &["7", "0", "14"]),
    ("guardDutyActivate", &["off"]),
    ("serviceLongArnFormat", &["enabled"]),
    ("tagResourceAuthorization", &["on"]),
    ("taskLongArnFormat", &["enabled"]),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SettingKey {
    /// `None` is the account's default.
    pub principal: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: SettingKey,
    pub value: String,
}

pub fn put(tx: &mut Tx<'_>, setting: Setting) -> Result<Arc<Setting>> {
    check(&setting.key.name, &setting.value)?;
    Ok(tx.put(setting))
}

/// Returns the value that was in force.
pub fn delete(tx: &mut Tx<'_>, key: SettingKey) -> Setting {
    let value = tx.effective_setting(key.principal.as_deref(), &key.name).to_owned();
    tx.remove::<Setting>(&key);
    Setting { key, value }
}

pub(crate) fn check(name: &str, value: &str) -> Result<()> {
    let values = values(name);
    if values.contains(&value) {
        return Ok(());
    }
    let choices = values.join(", ");
    Err(Error::invalid(format!("In Homeport, {name} must be one of [{choices}], not '{value}'.")))
}

/// In alphabetical order.
pub fn names() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|(name, _)| *name)
}

fn values(name: &str) -> &'static [&'static str] {
    KNOWN.iter().find(|(known, _)| *known == name).map_or(&[], |(_, values)| values)
}

impl State {
    pub fn own_setting(&self, principal: Option<&str>, name: &str) -> Option<&str> {
        let key = SettingKey { principal: principal.map(str::to_owned), name: name.to_owned() };
        self.settings.get(&key).map(|setting| setting.value.as_str())
    }

    pub fn effective_setting(&self, principal: Option<&str>, name: &str) -> &str {
        let set = self.own_setting(principal, name).or_else(|| self.own_setting(None, name));
        set.or(values(name).first().copied()).unwrap_or_default()
    }

    /// The root's, which is every caller's.
    pub(crate) fn account_setting(&self, name: &str) -> &str {
        self.effective_setting(self.account().map(model::Account::root_arn).as_deref(), name)
    }
}
