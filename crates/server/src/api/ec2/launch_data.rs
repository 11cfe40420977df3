//! Reading what a launch template says. The rest is for the driver.

use aws::{Error, ec2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use model::capacity::{LaunchData, MetadataOptions, check_ec2_tags};

use crate::api::access::{Needs, roles};
use crate::api::ecs::parameters::convert;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::Call;

pub const EC2: &str = "ec2.amazonaws.com";
const MOST_USER_DATA_BYTES: usize = 16 << 10;
const MOST_BYTES: usize = 64 << 10;

pub fn read(data: &ec2::RequestLaunchTemplateData) -> Result<LaunchData> {
    let market = data.instance_market_options.clone().unwrap_or_default();
    let (spot, metadata) = (
        market.spot_options.unwrap_or_default(),
        data.metadata_options.clone().unwrap_or_default(),
    );
    refuse_any([
        ("DisableApiTermination", data.disable_api_termination == Some(true)),
        ("InstanceRequirements", data.instance_requirements.is_some()),
        (
            "a MarketType other than spot",
            market.market_type.is_some_and(|kind| !["spot", "on-demand"].contains(&kind.as_str())),
        ),
        (
            "persistent spot requests",
            spot.spot_instance_type == Some(ec2::SpotInstanceType::Persistent),
        ),
        (
            "an InstanceInterruptionBehavior other than terminate",
            (spot.instance_interruption_behavior).is_some_and(|how| how.as_str() != "terminate"),
        ),
    ])?;
    if metadata.http_put_response_hop_limit.is_some_and(|hops| !(1..=64).contains(&hops)) {
        return Err(invalid("HttpPutResponseHopLimit must be from 1 to 64."));
    }
    if let Some(text) = &data.user_data {
        let malformed = |why: &str| Error::new("InvalidUserData.Malformed", why);
        let script =
            BASE64.decode(text).map_err(|_| malformed("Invalid BASE64 encoding of user data."))?;
        if script.len() > MOST_USER_DATA_BYTES {
            return Err(malformed("User data is limited to 16384 bytes.").into());
        }
    }
    let instance_tags = super::tags::specified(convert(&data.tag_specifications)?, "instance");
    check_ec2_tags(&instance_tags)?;
    let is = |setting: Option<&str>, value| setting == Some(value);
    Ok(LaunchData {
        instance_type: data.instance_type.clone().filter(|name| !name.is_empty()),
        image_id: data.image_id.clone().filter(|id| !id.is_empty()),
        is_spot: market.market_type == Some(ec2::MarketType::Spot),
        user_data: data.user_data.clone().filter(|text| !text.is_empty()),
        metadata: MetadataOptions {
            is_disabled: is(metadata.http_endpoint.map(|state| state.as_str()), "disabled"),
            requires_token: is(metadata.http_tokens.map(|state| state.as_str()), "required"),
            is_one_hop: metadata.http_put_response_hop_limit == Some(1),
            shows_tags: is(metadata.instance_metadata_tags.map(|state| state.as_str()), "enabled"),
        },
        instance_tags,
        document: document(data)?,
    })
}

pub fn document(settings: &impl serde::Serialize) -> Result<serde_json::Value> {
    let document: serde_json::Value = convert(settings)?;
    match document.to_string().len() {
        ..=MOST_BYTES => Ok(document),
        _ => Err(invalid(format!("The launch settings can have {MOST_BYTES} bytes at most."))),
    }
}

/// The profile's role, or else one with the profile's name, which a driver may know.
pub fn pass_profile(needs: &mut Needs, call: &Call, settings: &serde_json::Value) {
    if let Some(name) = control::identity::profiles::named_in(settings) {
        let role = call.seen.profile(name).ok().and_then(|profile| profile.role.as_deref());
        needs.pass_role(roles::role_arn(call, role.unwrap_or(name)), EC2);
    }
}
