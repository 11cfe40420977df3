use aws::lambda;
use control::automation::functions::{self, Code};
use control::network::Found;
use model::automation::{FUNCTION_LABEL, Function, name_of};
use model::{Name, TaskDefinition};
use serde::Serialize;
use serde_json::{Value, json};

use super::{FAMILY_PREFIX, LATEST, id, resource};
use crate::api::access::{Needs, roles};
use crate::api::automation::{arn, list, tags};
use crate::api::ecs::parameters::convert;
use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};

/// `document` is a CreateFunction request.
fn code(name: &str, mut document: Value) -> control::Result<Code> {
    let wrong = |text: String| control::Error::InvalidParameter(text);
    let usual = [("Timeout", 3, 1..=900), ("MemorySize", 128, 16..=10_240)];
    for (member, usual, range) in usual {
        document[member] = Some(document[member].as_i64().unwrap_or(usual))
            .filter(|it| range.contains(it))
            .ok_or_else(|| {
                wrong(format!("{member} must be from {} to {}.", range.start(), range.end()))
            })?
            .into();
    }
    if document["LoggingConfig"]["LogGroup"].is_null() {
        document["LoggingConfig"] =
            json!({"LogFormat": "Text", "LogGroup": format!("/aws/lambda/{name}")});
    }
    if document.to_string().len() > 16 << 10 {
        return Err(wrong("A function's settings have at most 16 KiB.".to_owned()));
    }
    let (group, config) = (&document["LoggingConfig"]["LogGroup"], &document["ImageConfig"]);
    let mut variables =
        document["Environment"]["Variables"].as_object().cloned().unwrap_or_default();
    variables.extend(
        [
            ("AWS_LAMBDA_FUNCTION_NAME", json!(name)),
            ("AWS_LAMBDA_FUNCTION_VERSION", json!(LATEST)),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", json!(document["MemorySize"].to_string())),
            ("AWS_LAMBDA_LOG_GROUP_NAME", group.clone()),
            ("AWS_LAMBDA_LOG_STREAM_NAME", json!(name)),
        ]
        .map(|(name, value)| (name.to_owned(), value)),
    );
    let architecture = document["Architectures"][0]
        .as_str()
        .map(|it| json!({"cpuArchitecture": it.to_uppercase()}));
    let definition = json!({
        "family": format!("{FAMILY_PREFIX}{name}"), "taskRoleArn": document["Role"], "runtimePlatform": architecture,
        "containerDefinitions": [{
            "name": "function", "image": document["Code"]["ImageUri"], "memory": document["MemorySize"],
            "entryPoint": config["EntryPoint"], "command": config["Command"], "workingDirectory": config["WorkingDirectory"],
            "environment": Vec::from_iter(variables.into_iter().map(|(name, value)| json!({"name": name, "value": value}))),
            "dockerLabels": {FUNCTION_LABEL: name}, "stopTimeout": 2,
            "logConfiguration": {"logDriver": "awslogs", "options": {
                "awslogs-group": group, "awslogs-create-group": "true", "awslogs-stream-prefix": name, "awslogs-region": "local",
            }},
        }],
    });
    let definition: TaskDefinition =
        serde_json::from_value(definition).map_err(|it| wrong(it.to_string()))?;
    let timeout_seconds =
        document["Timeout"].as_u64().and_then(|it| it.try_into().ok()).unwrap_or_default();
    Ok(Code { definition: definition.into_registered()?, timeout_seconds, document })
}

fn check(asked: &Value) -> Result<()> {
    let logging = &asked["LoggingConfig"];
    refuse_any([
        (
            "a function that is not an image: give Code.ImageUri",
            asked.get("Code").is_some_and(|it| it["ImageUri"].is_null()),
        ),
        ("the PackageType Zip", asked["PackageType"] == "Zip"),
        ("the LogFormat JSON", logging["LogFormat"] == "JSON"),
        ("tracing", asked["TracingConfig"]["Mode"] == "Active"),
    ])
}

fn show(call: &Call, own: &Found<'_, Function>) -> Value {
    let mut view = json!({
        "FunctionName": name_of::<Function>(own.id), "FunctionArn": arn(call, own.id), "Version": LATEST,
        "State": "Active", "LastUpdateStatus": "Successful", "PackageType": "Image", "CodeSize": 0,
        "LastModified": own.modified_at.to_the_millisecond().replace('Z', "+0000"),
        "RevisionId": own.definition.revision.to_string(),
        "ImageConfigResponse": own.document.get("ImageConfig").map(|it| json!({"ImageConfig": it})),
    });
    let members =
        own.document.as_object().into_iter().flatten().filter(|it| it.0 != "FunctionName");
    members.for_each(|(name, value)| view[name] = value.clone());
    view
}

fn pass_role(needs: &mut Needs, call: &Call, role: &str) {
    needs.pass_role(roles::role_arn(call, role), roles::LAMBDA);
}

fn check_role(call: &Call, id: &Name, role: &str) -> Result<()> {
    let trusted =
        roles::trusting(&call.seen, call.account(), (role, roles::LAMBDA), &arn(call, id));
    trusted.map(drop).map_err(|why| {
        crate::api::errors::invalid(format!(
            "The role defined for the function cannot be assumed by Lambda. {why}"
        ))
    })
}

async fn update(
    call: &Call,
    name: &str,
    changes: &impl Serialize,
) -> Result<lambda::FunctionConfiguration> {
    let (id, changes) = (id(call, name, &None)?, json!(changes));
    check(&changes)?;
    changes["Role"].as_str().iter().try_for_each(|role| check_role(call, &id, role))?;
    let own = id.clone();
    let changed = move |tx: &mut control::Tx<'_>| {
        functions::update(tx, &own, |earlier| {
            let mut document = earlier.clone();
            let given = changes.as_object().into_iter().flatten().filter(|it| !it.1.is_null());
            given.for_each(|(name, value)| document[name] = value.clone());
            code(name_of::<Function>(&own), document)
        })
    };
    convert(&show(call, &call.write(changed).await?.1.get(&id)?))
}

impl Handler for lambda::CreateFunction {
    const TAKES: &str = "Architectures Code Description Environment EphemeralStorage FunctionName ImageConfig \
        KMSKeyArn LoggingConfig MemorySize PackageType Role Tags Timeout TracingConfig";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role);
        super::guard_cluster(needs, call, &tags(&input.tags));
        Ok(())
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let (id, tags) = (id(&call, &input.function_name, &None)?, tags(&input.tags.take()));
        check(&json!(input)).and(check_role(&call, &id, &input.role))?;
        let (code, own) = (code(name_of::<Function>(&id), json!(input))?, id.clone());
        let (_, state) = call.write(move |tx| functions::create(tx, &own, code, tags)).await?;
        convert(&show(&call, &state.get(&id)?))
    }
}

impl Handler for lambda::UpdateFunctionCode {
    const TAKES: &str = "Architectures FunctionName ImageUri";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let changes =
            json!({"Code": {"ImageUri": input.image_uri}, "Architectures": input.architectures});
        update(&call, &input.function_name, &changes).await
    }
}

impl Handler for lambda::UpdateFunctionConfiguration {
    const TAKES: &str = "Description Environment EphemeralStorage FunctionName ImageConfig KMSKeyArn \
        LoggingConfig MemorySize Role Timeout TracingConfig";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        input.role.iter().for_each(|role| pass_role(needs, call, role));
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        update(&call, &input.function_name, &input).await
    }
}

impl Handler for lambda::GetFunction {
    const TAKES: &str = "FunctionName Qualifier";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.get::<Function>(&id(&call, &input.function_name, &input.qualifier)?)?;
        let code = json!({"RepositoryType": "ECR", "ImageUri": own.document["Code"]["ImageUri"]});
        convert(&json!({"Configuration": show(&call, &own), "Code": code, "Tags": own.tags}))
    }
}

impl Handler for lambda::GetFunctionConfiguration {
    const TAKES: &str = "FunctionName Qualifier";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        convert(&show(&call, &call.seen.get(&id(&call, &input.function_name, &input.qualifier)?)?))
    }
}

impl Handler for lambda::ListVersionsByFunction {
    /// There is one.
    const TAKES: &str = "FunctionName MaxItems";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let mut view = show(&call, &call.seen.get(&id(&call, &input.function_name, &None)?)?);
        view["FunctionArn"] =
            format!("{}:{LATEST}", view["FunctionArn"].as_str().unwrap_or_default()).into();
        convert(&json!({"Versions": [view]}))
    }
}

impl Handler for lambda::ListFunctions {
    const TAKES: &str = "FunctionVersion Marker MaxItems";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let most = input.max_items.map(|it| it.min(50));
        let (all, token) = list(&call, (most, &input.marker), |it| Some(show(&call, it)))?;
        convert(&json!({"Functions": all, "NextMarker": token}))
    }
}

impl Handler for lambda::DeleteFunction {
    const TAKES: &str = "FunctionName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id(&call, &input.function_name, &None)?;
        call.write(move |tx| functions::delete(tx, &id)).await?;
        Ok(lambda::DeleteFunctionResponse { status_code: Some(204) })
    }
}
