//! `homeport stack deploy`: a change set, and then its execution.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use aws::client::CallError;
use aws::cloudformation::{self as api, StackStatus};
use serde_json::{Value, json};
use stacks::SKIP_TAG;
use stacks::template::{FILE, Problems, Template};

use super::progress::Progress;
use super::{images, remove, tell_outcome};
use crate::cli::stack::DeployStack;
use crate::cli::user::Waiting;
use crate::commands::context::Context;
use crate::commands::output::{count, table};
use crate::files::assembly::{self, Stack};

pub async fn deploy(context: &Context, args: DeployStack) -> Result<bool> {
    let all = assembly::load(&args.path, &args.name)?;
    ensure!(
        all.len() == 1 || !args.waiting.detach,
        "--detach is for one stack, since a later one may need an earlier"
    );
    let declared = |own: &Stack| {
        let template = Template::read(&own.template, &mut Problems::default())
            .map_err(|it| in_file(own, &it.message))?;
        Ok(Vec::from_iter(template.parameters.into_keys()))
    };
    let declared = all.iter().map(declared).collect::<Result<Vec<_>>>()?;
    if let Some((key, _)) =
        args.parameter.iter().find(|(key, _)| !declared.iter().any(|it| it.contains(key)))
    {
        let hint = document::nearest(key, declared.iter().flatten().map(String::as_str))
            .map(|it| format!(" Did you mean {it}?"));
        bail!("{} has no parameter {key}.{}", args.path.display(), hint.unwrap_or_default());
    }
    let (mut results, mut is_success) = (Vec::new(), true);
    for (own, declared) in all.iter().zip(&declared) {
        let result;
        (result, is_success) = Deployment { context, args: &args, own }.run(declared).await?;
        results.push(result);
        if !is_success {
            break;
        }
    }
    context.out.result(&results, || {});
    Ok(is_success)
}

struct Deployment<'a> {
    context: &'a Context,
    args: &'a DeployStack,
    own: &'a Stack,
}

impl Deployment<'_> {
    async fn run(&self, declared: &[String]) -> Result<(Value, bool)> {
        let Self { context, args, own } = self;
        let (api, earlier) = (context.cluster(), self.earlier().await?);
        let created = api
            .call::<api::CreateChangeSet>(self.request(declared, earlier.as_ref()))
            .await
            .map_err(|error| match error {
                CallError::Refused(refusal) => in_file(own, &refusal.message),
                other => other.into(),
            })?;
        let (id, arn) = (created.id.unwrap_or_default(), created.stack_id.unwrap_or_default());
        let changes = self.changes(&id).await?;
        self.show(changes.as_deref());
        let is_wanted = changes.is_some() && !args.dry_run;
        let built = own
            .images
            .iter()
            .filter(|_| !args.dry_run)
            .try_for_each(|(directory, asset)| images::build(directory, asset, &arn));
        let mut progress = Progress::from_now(context, &arn).await?;
        if is_wanted && built.is_ok() {
            let request = api::ExecuteChangeSetInput {
                change_set_name: id.clone(),
                client_request_token: id.rsplit('/').next().map(Into::into),
                disable_rollback: Some(args.no_rollback),
                ..Default::default()
            };
            api.call::<api::ExecuteChangeSet>(request).await?;
        } else if earlier.is_some() {
            api.call::<api::DeleteChangeSet>(api::DeleteChangeSetInput {
                change_set_name: id,
                stack_name: None,
            })
            .await?;
        } else {
            api.call::<api::DeleteStack>(api::DeleteStackInput {
                stack_name: arn.clone(),
                ..Default::default()
            })
            .await?;
        }
        built?;
        if args.dry_run {
            return Ok((json!({"name": own.name, "changes": changes.unwrap_or_default()}), true));
        }
        let stack = progress.follow(&args.waiting).await?;
        let is_success = !is_wanted
            || stack.is_busy()
            || matches!(
                stack.stack_status,
                StackStatus::CreateComplete | StackStatus::UpdateComplete
            );
        if let Some(wanted) = own
            .is_protected
            .filter(|it| is_success && Some(*it) != stack.enable_termination_protection)
        {
            let request = api::UpdateTerminationProtectionInput {
                stack_name: arn,
                enable_termination_protection: wanted,
            };
            api.call::<api::UpdateTerminationProtection>(request).await?;
        }
        let stack_status_reason = stack.stack_status_reason.clone().or(progress.first_failure);
        let stack = api::Stack { stack_status_reason, ..stack };
        tell_outcome(context, &stack);
        Ok((
            json!({"name": own.name, "changes": changes.unwrap_or_default(), "stack": stack}),
            is_success,
        ))
    }

    /// A stack whose creation was rolled back has nothing, and can only be deleted.
    async fn earlier(&self) -> Result<Option<api::Stack>> {
        let Self { context, args, own } = self;
        match context.cluster().stack(&own.name).await? {
            Some(stack) if stack.is_busy() => {
                bail!(
                    "{} is {}. `homeport stack events {0} -f` follows it",
                    own.name,
                    stack.status()
                )
            }
            Some(stack) if stack.stack_status == StackStatus::UpdateRollbackFailed => {
                bail!(
                    "{} is {}: finish that with `homeport stack rollback {0}`",
                    own.name,
                    stack.status()
                )
            }
            Some(stack) if stack.stack_status == StackStatus::RollbackComplete && args.dry_run => {
                bail!(
                    "{} was never created, so a deployment would first delete what is left of it. Try another --name",
                    own.name
                )
            }
            Some(stack) if stack.stack_status == StackStatus::RollbackComplete => {
                context.out.say(format!(
                    "{} was never created, and what is left of it goes first.",
                    own.name
                ));
                remove(
                    context,
                    stack,
                    Default::default(),
                    &Waiting { detach: false, ..args.waiting },
                )
                .await
                .and(Ok(None))
            }
            found => Ok(found),
        }
    }

    fn request(
        &self,
        declared: &[String],
        earlier: Option<&api::Stack>,
    ) -> api::CreateChangeSetInput {
        let Self { args, own, .. } = self;
        let earlier = earlier.filter(|it| it.stack_status != StackStatus::ReviewInProgress);
        let parameter = |key: &String| {
            let given = args
                .parameter
                .iter()
                .rfind(|it| it.0 == *key)
                .map(|it| &it.1)
                .or(own.parameters.get(key));
            let had = earlier
                .and_then(|it| it.parameters.as_ref())
                .into_iter()
                .flatten()
                .any(|it| it.parameter_key.as_ref() == Some(key));
            (given.is_some() || had).then(|| api::Parameter {
                parameter_key: Some(key.clone()),
                parameter_value: given.cloned(),
                use_previous_value: Some(given.is_none()),
                resolved_value: None,
            })
        };
        let had = earlier.and_then(|it| it.tags.clone()).into_iter().flatten();
        let mut had = BTreeMap::from_iter(had.map(|it| (it.key, it.value)));
        let skipped =
            (!args.skip_type.is_empty()).then(|| args.skip_type.join(" ")).or(had.remove(SKIP_TAG));
        let mut tags =
            own.tags.clone().unwrap_or(if args.tag.is_empty() { had } else { BTreeMap::new() });
        tags.extend(skipped.filter(|it| !it.trim().is_empty()).map(|it| (SKIP_TAG.to_owned(), it)));
        tags.extend(args.tag.iter().cloned());
        api::CreateChangeSetInput {
            stack_name: own.name.clone(),
            change_set_name: format!("homeport-{}", model::Timestamp::now().0),
            change_set_type: Some(if earlier.is_some() {
                api::ChangeSetType::Update
            } else {
                api::ChangeSetType::Create
            }),
            template_body: Some(own.template.clone()),
            parameters: Some(declared.iter().filter_map(parameter).collect()),
            tags: Some(tags.into_iter().map(|(key, value)| api::Tag { key, value }).collect()),
            capabilities: Some(vec![api::Capability::CapabilityNamedIam]),
            role_arn: args.role.clone(),
            ..Default::default()
        }
    }

    /// `None` if there is nothing to execute.
    async fn changes(&self, id: &str) -> Result<Option<Vec<api::ResourceChange>>> {
        let (mut all, mut request) = (
            Vec::new(),
            api::DescribeChangeSetInput { change_set_name: id.to_owned(), ..Default::default() },
        );
        loop {
            let page =
                self.context.cluster().call::<api::DescribeChangeSet>(request.clone()).await?;
            all.extend(page.changes.into_iter().flatten().filter_map(|it| it.resource_change));
            request.next_token = page.next_token;
            if request.next_token.is_none() {
                return Ok(
                    (page.status == Some(api::ChangeSetStatus::CreateComplete)).then_some(all)
                );
            }
        }
    }

    fn show(&self, changes: Option<&[api::ResourceChange]>) {
        let (out, name) = (self.context.out, &self.own.name);
        match changes {
            None => out.say(format!("{name}: no changes.")),
            Some([]) => out.say(format!(
                "{name}: its outputs, parameters or tags change, and none of its resources."
            )),
            Some(all) if out.is_json => out.say(format!("{name}: {}.", count(all.len(), "change"))),
            Some(all) => {
                out.say(format!("{name}: {}.", count(all.len(), "change")));
                table(["CHANGE", "RESOURCE", "TYPE", "DETAIL"], all.iter().map(row));
            }
        }
    }
}

fn row(own: &api::ResourceChange) -> [String; 4] {
    let verb = match (own.action, own.replacement) {
        (Some(api::ChangeAction::Add), _) => "add",
        (Some(api::ChangeAction::Remove), _) => "remove",
        (_, Some(api::Replacement::True)) => "replace",
        (_, Some(api::Replacement::Conditional)) => "may replace",
        _ => "modify",
    };
    let targets = own.details.iter().flatten().filter_map(|it| it.target.as_ref());
    let mut details = Vec::from_iter(
        targets.filter_map(|it| it.name.as_deref().or(it.attribute.map(|it| it.as_str()))),
    );
    details.dedup();
    details.extend(
        own.policy_action
            .filter(|it| it.as_str().ends_with("Retain"))
            .map(|_| "what is there now is retained"),
    );
    details.extend(own.note.as_deref());
    [
        verb.to_owned(),
        own.logical_resource_id.clone().unwrap_or_default(),
        own.resource_type.clone().unwrap_or_default(),
        details.join(", "),
    ]
}

/// The server does not know what the file is called.
fn in_file(own: &Stack, report: &str) -> anyhow::Error {
    let named = |line: &str| {
        line.strip_prefix(FILE)
            .filter(|it| it.starts_with([':', ' ']))
            .map_or(line.to_owned(), |rest| format!("{}{rest}", own.path.display()))
    };
    anyhow!(Vec::from_iter(report.lines().map(named)).join("\n"))
}
