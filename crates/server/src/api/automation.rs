//! What the handlers of rules, schedules, functions, alarms and scaling have in common.

use aws::shape::Shape;
use aws::{
    EpochSeconds, Operation, application_autoscaling, cloudwatch, events, lambda, scheduler,
};
use control::automation;
use control::network::Found;
use model::automation::{Kind, id_of};
use model::capacity::Ec2Tags;
use model::{Name, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::access::Needs;
use super::access::needs::text;
use super::ecs::parameters::convert;
use super::elbv2::show_tags;
use super::errors::{Result, invalid};
use super::handler::{Call, Handler, Route};
use super::paging::PageSize;

pub fn arn(call: &Call, id: &str) -> String {
    model::automation::arn(call.account(), id)
}

pub fn resource<K: Kind>(call: &Call, name: &str) -> Result<Vec<String>> {
    Ok(vec![arn(call, &id_of::<K>(name))])
}

/// The service and the resource of an ARN of our account.
pub fn id_in(call: &Call, arn: &str) -> Result<Name> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, service, _, account, resource]
            if account == call.account().id && arn.len() <= 1600 =>
        {
            Ok(format!("{service}:{resource}").into())
        }
        _ => Err(invalid(format!("'{arn:.300}' is not an ARN of account {}.", call.account().id))),
    }
}

/// From a list of keys and values, or a map.
pub fn tags(given: &impl Serialize) -> Ec2Tags {
    match json!(given) {
        Value::Array(all) => all.iter().map(|it| (text(&it["Key"]), text(&it["Value"]))).collect(),
        Value::Object(all) => all.iter().map(|(key, value)| (key.clone(), text(value))).collect(),
        _ => Ec2Tags::new(),
    }
}

pub fn time(at: Option<EpochSeconds>) -> Option<Timestamp> {
    at.map(|at| Timestamp(at.millis()))
}

/// A page of the records of a kind, each as `show` gives it, or left out.
pub fn list<K: Kind>(
    call: &Call,
    (most, token): (Option<i32>, &Option<String>),
    show: impl Fn(&Found<'_, K>) -> Option<Value>,
) -> Result<(Vec<Value>, Option<String>)> {
    let page = call.page::<String>(PageSize::HUNDRED, most, token)?;
    let later = call.seen.each::<K>().filter(|it| page.after.as_deref() < Some(&**it.id));
    let (found, token) =
        page.of(later.filter_map(|it| Some((it.id, show(&it)?))), |it| it.0.to_string());
    Ok((found.into_iter().map(|it| it.1).collect(), token))
}

pub fn begins(name: &str, prefix: &Option<String>) -> bool {
    name.starts_with(prefix.as_deref().unwrap_or_default())
}

/// The id of what an operation on tags names, which must be of the operation's own service.
fn tagged<O: Operation>(call: &Call, text: &str) -> Result<Name> {
    let id = id_in(call, text)?;
    let is_own = id.split(':').next() == Some(super::action_prefix(O::SERVICE.signing_name));
    is_own
        .then_some(id)
        .ok_or_else(|| invalid(format!("'{text:.300}' is not a resource of this service.")))
}

macro_rules! tagging {
    ($($service:ident: $list:ident, $field:ident = $member:literal;)+) => {
        pub fn routes() -> Vec<Route> {
            vec![$(Route::to::<$service::$list>(), Route::to::<$service::TagResource>(), Route::to::<$service::UntagResource>(),)+]
        }

        $(impl Handler for $service::$list {
            const TAKES: &str = $member;

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                Ok(vec![arn(call, &tagged::<Self>(call, &input.$field)?)])
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let (id, none) = (tagged::<Self>(&call, &input.$field)?, Ec2Tags::new());
                let is_ready_made = id.ends_with(":schedule-group/default") || id.ends_with(":event-bus/default");
                let tags = if is_ready_made { &none } else { &call.seen.tagged(&id)?.tags };
                let is_map = matches!(Self::OUTPUT.at("Tags"), Shape::Map(_));
                convert(&json!({"Tags": if is_map { json!(tags) } else { show_tags(tags) }}))
            }
        }

        impl Handler for $service::TagResource {
            const TAKES: &str = concat!($member, " Tags");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                Ok(vec![arn(call, &tagged::<Self>(call, &input.$field)?)])
            }

            fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
                if Self::SERVICE.signing_name == "lambda" {
                    super::lambda::guard_cluster(needs, call, &tags(&input.tags));
                }
                Ok(())
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let (id, new) = (tagged::<Self>(&call, &input.$field)?, tags(&input.tags));
                call.write(move |tx| automation::edit_tags(tx, &id, |own| own.extend(new))).await?;
                Ok(Default::default())
            }
        }

        impl Handler for $service::UntagResource {
            const TAKES: &str = concat!($member, " TagKeys");

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                Ok(vec![arn(call, &tagged::<Self>(call, &input.$field)?)])
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let (id, keys) = (tagged::<Self>(&call, &input.$field)?, input.tag_keys);
                call.write(move |tx| automation::edit_tags(tx, &id, |own| own.retain(|it, _| !keys.contains(it)))).await?;
                Ok(Default::default())
            }
        })+
    };
}

tagging! {
    application_autoscaling: ListTagsForResource, resource_arn = "ResourceARN";
    cloudwatch: ListTagsForResource, resource_arn = "ResourceARN";
    events: ListTagsForResource, resource_arn = "ResourceARN";
    lambda: ListTags, resource = "Resource";
    scheduler: ListTagsForResource, resource_arn = "ResourceArn";
}
