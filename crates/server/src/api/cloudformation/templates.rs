use std::collections::BTreeSet;

use aws::cloudformation as api;
use serde_json::{Value, json};
use stacks::plan;
use stacks::template::{Template, literal};

use super::change_sets;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;

fn text_of(call: &Call, stack_name: &str) -> Result<String> {
    let (storage, stack) = (call.stacks(), call.stacks().stack(stack_name)?);
    Ok(storage.revision(&stack, &stack.settings.revision)?.template)
}

/// What ValidateTemplate and GetTemplateSummary both give.
fn outline(template: &Template) -> Value {
    let parameters = template.parameters.iter().map(|(key, it)| {
        let description = it.settings["Description"].as_str();
        json!({"ParameterKey": key, "DefaultValue": it.default(), "NoEcho": it.is_hidden(), "Description": description})
    });
    let capability = plan::capability(template, template.resources.keys());
    json!({
        "Parameters": Value::from_iter(parameters), "Description": template.text_of("Description"),
        "Capabilities": capability.map(|it| [it]), "CapabilitiesReason": capability.map(|_| "The template has resources of IAM."),
        "DeclaredTransforms": template.is_extended.then_some(["AWS::LanguageExtensions"]),
    })
}

impl Handler for api::GetTemplate {
    const TAKES: &str = "ChangeSetName StackName TemplateStage";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        change_sets::resource(
            call,
            &input.stack_name,
            input.change_set_name.as_deref().unwrap_or_default(),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let body = match (&input.stack_name, &input.change_set_name) {
            (stack, Some(name)) => {
                let (stack, own) = change_sets::existing(&call, stack, name)?;
                call.stacks().revision(&stack, &own.settings.revision)?.template
            }
            (stack, None) => text_of(&call, stack.as_deref().unwrap_or_default())?,
        };
        reply(json!({"TemplateBody": body, "StagesAvailable": ["Original", "Processed"]}))
    }
}

impl Handler for api::ValidateTemplate {
    const TAKES: &str = "TemplateBody";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(_: Call, input: Self::Input) -> Result<Self::Output> {
        let body = input.template_body.ok_or_else(|| invalid("TemplateBody is required."))?;
        reply(outline(&stacks::apart(move || plan::validate(&body)).await?))
    }
}

impl Handler for api::GetTemplateSummary {
    const TAKES: &str = "StackName TemplateBody";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        input.stack_name.as_ref().map_or_else(any_resource, |name| call.stack_resource(name))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let body = match (input.template_body, &input.stack_name) {
            (Some(body), None) => body,
            (None, Some(name)) => text_of(&call, name)?,
            _ => return Err(invalid("Give either a TemplateBody or a StackName.")),
        };
        let template = stacks::apart(move || plan::validate(&body)).await?;
        let mut shown = outline(&template);
        for (shown, own) in shown["Parameters"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .zip(template.parameters.values())
        {
            shown["ParameterType"] = own.settings["Type"].clone();
            shown["ParameterConstraints"] =
                json!({"AllowedValues": Some(own.allowed()).filter(|it| !it.is_empty())});
        }
        shown["ResourceTypes"] =
            json!(BTreeSet::from_iter(template.resources.keys().map(|it| template.type_of(it))));
        shown["Version"] = json!("2010-09-09");
        shown["Metadata"] = json!(template.root.get("Metadata").map(|it| literal(it).to_string()));
        reply(shown)
    }
}
