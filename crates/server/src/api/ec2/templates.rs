use crate::api::access::Needs;
use std::collections::BTreeMap;

use aws::ec2;
use control::capacity::templates::{self, LaunchTemplate, NewVersion, TemplateVersion};
use model::Name;
use model::capacity::TemplateReference;
use serde_json::{Map, Value};

use super::{launch_data, tags};
use crate::api::ecs::parameters::{self, check_batch, convert};
use crate::api::ecs::views::{text, time};
use crate::api::errors::{Result, invalid};
use crate::api::filters::{Facts, Filters, is_listed};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const TEMPLATE_FACTS: &Facts<LaunchTemplate> = &[("launch-template-name", |each| text(&each.name))];
const VERSION_FACTS: &Facts<ec2::LaunchTemplateVersion> = &[
    ("image-id", |each| each.launch_template_data.as_ref()?.image_id.clone()),
    ("instance-type", |each| each.launch_template_data.as_ref()?.instance_type.clone()),
    ("is-default-version", |each| text(each.default_version?)),
];

fn reference(id: &Option<String>, name: &Option<String>) -> Result<TemplateReference> {
    let [id, name] = [id, name].map(|text| text.as_deref().map(Name::from));
    match id.is_some() == name.is_some() {
        true => Err(invalid("Give either a LaunchTemplateId or a LaunchTemplateName.")),
        false => Ok(TemplateReference { id, name, version: None }),
    }
}

fn at_version(template: &TemplateReference, version: &str) -> TemplateReference {
    TemplateReference { version: Some(version.to_owned()), ..template.clone() }
}

fn template_resource(
    call: &Call,
    id: &Option<String>,
    name: &Option<String>,
) -> Result<Vec<String>> {
    let found = call.seen.launch_template(&reference(id, name)?).map(|template| &*template.id);
    Ok(vec![call.account().arn("ec2", format_args!("launch-template/{}", found.unwrap_or("*")))])
}

fn show(state: &control::State, template: &LaunchTemplate) -> ec2::LaunchTemplate {
    let latest = state.template_versions(template).next_back().map(|version| version.number);
    ec2::LaunchTemplate {
        launch_template_id: text(&template.id),
        launch_template_name: text(&template.name),
        create_time: time(template.created_at),
        created_by: text(&template.created_by),
        default_version_number: Some(template.default_version.into()),
        latest_version_number: Some(latest.unwrap_or(template.last_version).into()),
        tags: tags::show(&template.tags),
        operator: None,
    }
}

fn show_version(
    template: &LaunchTemplate,
    version: &TemplateVersion,
) -> Result<ec2::LaunchTemplateVersion> {
    Ok(ec2::LaunchTemplateVersion {
        launch_template_id: text(&template.id),
        launch_template_name: text(&template.name),
        version_number: Some(version.number.into()),
        version_description: version.description.clone(),
        create_time: time(version.created_at),
        created_by: text(&version.created_by),
        default_version: Some(version.number == template.default_version),
        launch_template_data: Some(convert(&version.data.document)?),
        operator: None,
    })
}

impl Handler for ec2::CreateLaunchTemplate {
    const TAKES: &str = "ClientToken LaunchTemplateData LaunchTemplateName TagSpecifications \
        VersionDescription";

    fn resources(_: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![call.account().arn("ec2", "launch-template/*")])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        launch_data::pass_profile(needs, call, &convert(&input.launch_template_data)?);
        Ok(())
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let token = parameters::client_token(input.client_token.take(), 128)?;
        let first = NewVersion {
            idempotency: parameters::idempotency(token, &input),
            description: parameters::text("VersionDescription", input.version_description, 255)?,
            data: launch_data::read(&input.launch_template_data)?,
            created_by: call.caller_arn(),
        };
        let mut kinds =
            input.tag_specifications.iter().flatten().map(|each| each.resource_type.as_deref());
        if kinds.any(|kind| kind != Some(tags::TEMPLATE)) {
            return Err(invalid("The ResourceType of TagSpecifications must be launch-template."));
        }
        let (name, tags) =
            (input.launch_template_name, tags::specified(input.tag_specifications, tags::TEMPLATE));
        let (template, state) =
            call.write(move |tx| templates::create(tx, &name, tags, first)).await?;
        Ok(ec2::CreateLaunchTemplateResult {
            launch_template: Some(show(&state, &template)),
            warning: None,
        })
    }
}

impl Handler for ec2::CreateLaunchTemplateVersion {
    const TAKES: &str = "ClientToken LaunchTemplateData LaunchTemplateId LaunchTemplateName \
        SourceVersion VersionDescription";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        template_resource(call, &input.launch_template_id, &input.launch_template_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        launch_data::pass_profile(needs, call, &convert(&input.launch_template_data)?);
        Ok(())
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let template = reference(&input.launch_template_id, &input.launch_template_name)?;
        let token = parameters::client_token(input.client_token.take(), 128)?;
        let mut data = Map::<String, Value>::new();
        if let Some(source) = &input.source_version {
            data = convert(
                &call.read().template_version(&at_version(&template, source))?.1.data.document,
            )?;
        }
        data.extend(convert::<Map<_, _>>(&input.launch_template_data)?);
        let new = NewVersion {
            idempotency: parameters::idempotency(token, &input),
            description: parameters::text("VersionDescription", input.version_description, 255)?,
            data: launch_data::read(&convert(&data)?)?,
            created_by: call.caller_arn(),
        };
        let ((template, version), _) =
            call.write(move |tx| templates::add_version(tx, &template, new)).await?;
        let launch_template_version = Some(show_version(&template, &version)?);
        Ok(ec2::CreateLaunchTemplateVersionResult { launch_template_version, warning: None })
    }
}

impl Handler for ec2::ModifyLaunchTemplate {
    const TAKES: &str = "ClientToken DefaultVersion LaunchTemplateId LaunchTemplateName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        template_resource(call, &input.launch_template_id, &input.launch_template_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let template = reference(&input.launch_template_id, &input.launch_template_name)?;
        let version = TemplateReference { version: input.default_version, ..template };
        let (template, state) = call.write(move |tx| templates::set_default(tx, &version)).await?;
        Ok(ec2::ModifyLaunchTemplateResult { launch_template: Some(show(&state, &template)) })
    }
}

impl Handler for ec2::DeleteLaunchTemplate {
    const TAKES: &str = "LaunchTemplateId LaunchTemplateName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        template_resource(call, &input.launch_template_id, &input.launch_template_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let template = reference(&input.launch_template_id, &input.launch_template_name)?;
        let (template, state) = call.write(move |tx| templates::delete(tx, &template)).await?;
        Ok(ec2::DeleteLaunchTemplateResult { launch_template: Some(show(&state, &template)) })
    }
}

impl Handler for ec2::DeleteLaunchTemplateVersions {
    const TAKES: &str = "LaunchTemplateId LaunchTemplateName Versions";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        template_resource(call, &input.launch_template_id, &input.launch_template_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("Versions", &input.versions, 200)?;
        let asked = reference(&input.launch_template_id, &input.launch_template_name)?;
        let numbers = input.versions.iter().map(|text| number("Each of Versions", text));
        let numbers = numbers.collect::<Result<Vec<_>>>()?;
        let delete = move |tx: &mut control::Tx<'_>| {
            let template = tx.launch_template(&asked)?.clone();
            let each = numbers.into_iter().map(|number| {
                (number, templates::delete_version(tx, &at_version(&asked, &number.to_string())))
            });
            Ok((template, each.collect::<Vec<_>>()))
        };
        let ((template, outcomes), _) = call.write(delete).await?;
        let (mut deleted, mut kept) = (Vec::new(), Vec::new());
        for (number, outcome) in outcomes {
            let item = ec2::DeleteLaunchTemplateVersionsResponseSuccessItem {
                launch_template_id: text(&template.id),
                launch_template_name: text(&template.name),
                version_number: Some(number.into()),
            };
            let Err(error) = outcome else {
                deleted.push(item);
                continue;
            };
            let code = Some(match error {
                control::Error::Coded(..) => {
                    ec2::LaunchTemplateErrorCode::LaunchTemplateVersionDoesNotExist
                }
                _ => ec2::LaunchTemplateErrorCode::UnexpectedError,
            });
            let response_error = Some(ec2::ResponseError { code, message: text(error) });
            kept.push(ec2::DeleteLaunchTemplateVersionsResponseErrorItem {
                response_error,
                ..convert(&item)?
            });
        }
        Ok(ec2::DeleteLaunchTemplateVersionsResult {
            successfully_deleted_launch_template_versions: Some(deleted),
            unsuccessfully_deleted_launch_template_versions: Some(kept),
        })
    }
}

fn number(name: &str, text: &str) -> Result<u32> {
    text.parse().map_err(|_| invalid(format!("{name} must be a version number, not '{text}'.")))
}

impl Handler for ec2::DescribeLaunchTemplates {
    const TAKES: &str = "Filters IncludeManagedResources LaunchTemplateIds LaunchTemplateNames \
        MaxResults NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, ids, names) =
            (call.read(), &input.launch_template_ids, &input.launch_template_names);
        for id in ids.iter().flatten() {
            state.launch_template(&reference(&text(id), &None)?)?;
        }
        for name in names.iter().flatten() {
            state.launch_template(&templates::named(name))?;
        }
        let filters = Filters::new(&input.filters, TEMPLATE_FACTS, Some(|each| &each.tags))?;
        let wanted = (state.launch_templates()).filter(|each| {
            is_listed(ids, &each.id) && is_listed(names, &each.name) && filters.pass(each)
        });
        let page = call.page(PageSize::THOUSAND, input.max_results, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |template| template.id.to_string());
        let launch_templates = Some(found.into_iter().map(|each| show(&state, each)).collect());
        Ok(ec2::DescribeLaunchTemplatesResult { launch_templates, next_token })
    }
}

impl Handler for ec2::DescribeLaunchTemplateVersions {
    const TAKES: &str = "Filters IncludeManagedResources LaunchTemplateId LaunchTemplateName \
        MaxResults MaxVersion MinVersion NextToken Versions";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, asked) =
            (call.read(), reference(&input.launch_template_id, &input.launch_template_name)?);
        let template = state.launch_template(&asked)?;
        let mut versions = BTreeMap::new();
        for text in input.versions.iter().flatten() {
            let (_, version) = state.template_version(&at_version(&asked, text))?;
            versions.insert(version.number, version);
        }
        if versions.is_empty() {
            versions.extend(state.template_versions(template).map(|each| (each.number, &**each)));
        }
        let least = input.min_version.map_or(Ok(0), |text| number("MinVersion", &text))?;
        let most = input.max_version.map_or(Ok(u32::MAX), |text| number("MaxVersion", &text))?;
        let filters = Filters::new(&input.filters, VERSION_FACTS, None)?;
        // Newest first.
        let wanted = (versions.into_values().rev())
            .filter(|each| (least..=most).contains(&each.number))
            .map(|each| (u32::MAX - each.number, show_version(template, each)))
            .filter(|(_, shown)| shown.as_ref().map_or(true, |shown| filters.pass(shown)));
        let page = call.page(PageSize::THOUSAND, input.max_results, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |(key, _)| *key);
        let found = found.into_iter().map(|(_, shown)| shown).collect::<Result<_>>()?;
        Ok(ec2::DescribeLaunchTemplateVersionsResult {
            launch_template_versions: Some(found),
            next_token,
        })
    }
}
