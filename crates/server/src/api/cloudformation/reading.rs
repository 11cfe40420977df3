use aws::cloudformation as api;
use serde_json::{Value, json};
use stacks::records::{Stack, Status};

use super::views;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;
use crate::api::reply;

const EVENTS: PageSize = PageSize { usual: 200, most: 200 };
/// Of DescribeStackResources, which has no pages.
const MOST_DESCRIBED: usize = 100;

fn position(stack: &Stack) -> String {
    format!("{}/{}", stack.name, stack.id)
}

impl Handler for api::DescribeStacks {
    const TAKES: &str = "NextToken StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        input.stack_name.as_ref().map_or_else(any_resource, |name| call.stack_resource(name))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = match &input.stack_name {
            Some(name) => vec![call.stacks().stack(name)?],
            None => call
                .stacks()
                .stacks()?
                .into_iter()
                .filter(|it| it.status != Status::DeleteComplete)
                .collect(),
        };
        let (all, token) = call.page(PageSize::HUNDRED, None, &input.next_token)?.of(all, position);
        reply(
            json!({"Stacks": Value::from_iter(all.iter().map(|it| views::stack(&call, it))), "NextToken": token}),
        )
    }
}

impl Handler for api::ListStacks {
    const TAKES: &str = "NextToken StackStatusFilter";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (wanted, mut all) =
            (input.stack_status_filter.unwrap_or_default(), call.stacks().stacks()?);
        all.retain(|own| {
            wanted.is_empty() || wanted.iter().any(|it| it.as_str() == own.status.name())
        });
        let (all, token) = call.page(PageSize::HUNDRED, None, &input.next_token)?.of(all, position);
        let all = all.iter().map(|it| views::summary(&call, it, "TemplateDescription"));
        reply(json!({"StackSummaries": Value::from_iter(all), "NextToken": token}))
    }
}

impl Handler for api::DescribeStackEvents {
    const TAKES: &str = "NextToken StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (storage, page) = (call.stacks(), call.page(EVENTS, None, &input.next_token)?);
        let stack = storage.stack(&input.stack_name)?;
        let all = storage.events(&stack, page.after, page.size() + 1)?;
        let (_, token) = page.fill(all.iter().map(|it| it.0), |_| ());
        let all = all
            .iter()
            .take(page.size())
            .map(|(number, it)| views::event(&call, &stack, *number, it));
        reply(json!({"StackEvents": Value::from_iter(all), "NextToken": token}))
    }
}

impl Handler for api::ListStackResources {
    const TAKES: &str = "NextToken StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (storage, page) =
            (call.stacks(), call.page(PageSize::THOUSAND, None, &input.next_token)?);
        let (all, token) =
            page.of(storage.resources(&storage.stack(&input.stack_name)?)?, |it| it.0.clone());
        let all = all.iter().map(|(name, it)| views::resource(name, it, "LastUpdatedTimestamp"));
        reply(json!({"StackResourceSummaries": Value::from_iter(all), "NextToken": token}))
    }
}

impl Handler for api::DescribeStackResource {
    const TAKES: &str = "LogicalResourceId StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (storage, name) = (call.stacks(), input.logical_resource_id);
        let stack = storage.stack(&input.stack_name)?;
        let own = storage.resources(&stack)?.remove(&name);
        let own = own.ok_or_else(|| {
            invalid(format!("Resource {name} does not exist for stack {}", stack.name))
        })?;
        let mut shown =
            views::within(&call, &stack, views::resource(&name, &own, "LastUpdatedTimestamp"));
        let metadata = own.current.map(|it| it.specification.metadata).filter(|it| !it.is_null());
        shown["Metadata"] = json!(metadata.map(|it| it.to_string()));
        reply(json!({"StackResourceDetail": shown}))
    }
}

/// The one that is named, or that has the physical resource.
fn holder(call: &Call, input: &api::DescribeStackResourcesInput) -> Result<Stack> {
    let storage = call.stacks();
    let id = match (&input.stack_name, &input.physical_resource_id) {
        (Some(name), None) => return Ok(storage.stack(name)?),
        (None, Some(id)) => id,
        _ => return Err(invalid("Give either a StackName or a PhysicalResourceId.")),
    };
    for stack in storage.stacks()? {
        if storage.resources(&stack)?.values().any(|it| it.physical_id() == Some(id)) {
            return Ok(stack);
        }
    }
    Err(invalid(format!("Stack for {id} does not exist")))
}

impl Handler for api::DescribeStackResources {
    const TAKES: &str = "LogicalResourceId PhysicalResourceId StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        match &input.stack_name {
            Some(name) => call.stack_resource(name),
            None => holder(call, input)
                .map_or_else(|_| any_resource(), |it| Ok(vec![call.stack_arn(&it)])),
        }
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let stack = holder(&call, &input)?;
        let all = call.stacks().resources(&stack)?;
        let all = all
            .iter()
            .filter(|it| input.logical_resource_id.as_ref().is_none_or(|name| name == it.0))
            .take(MOST_DESCRIBED);
        let all = all
            .map(|(name, it)| views::within(&call, &stack, views::resource(name, it, "Timestamp")));
        reply(json!({"StackResources": Value::from_iter(all)}))
    }
}

impl Handler for api::ListExports {
    const TAKES: &str = "NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (all, token) = call
            .page(PageSize::HUNDRED, None, &input.next_token)?
            .of(call.stacks().exports()?, |it| it.0.clone());
        let all = all.iter().map(|(name, (stack, value))| json!({"ExportingStackId": call.stack_arn(stack), "Name": name, "Value": value}));
        reply(json!({"Exports": Value::from_iter(all), "NextToken": token}))
    }
}

impl Handler for api::ListImports {
    const TAKES: &str = "ExportName NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let mut all = call.stacks().importers(&input.export_name)?;
        if all.is_empty() {
            return Err(invalid(format!(
                "Export '{}' is not imported by any stack.",
                input.export_name
            )));
        }
        all.sort();
        let (all, token) =
            call.page(PageSize::HUNDRED, None, &input.next_token)?.of(all, String::clone);
        reply(json!({"Imports": all, "NextToken": token}))
    }
}
