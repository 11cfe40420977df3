//! `AWS API Call via CloudTrail` events.
//!
//! A reply exists only after its change is stored. So the change is stored with an event that lacks
//! the reply, and that is replaced before the caller is answered. After a crash it is sent as it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws::encoding::for_event;
use aws::shape::Shape;
use control::Tx;
use control::automation::deliveries;
use model::Timestamp;
use model::automation::{Delivery, Destination, Lane, Order};
use serde_json::{Value, json};

use crate::api::access::Principal;
use crate::api::call::Call;
use crate::api::errors::Result;

/// Longer than any handler takes after its write.
const COMPLETED_WITHIN: Duration = Duration::from_secs(20);
const HIDDEN_MEMBERS: &str = "authparameters driveropts environment hookdetails httpparameters input \
    inputtransformer invocationendpoint instanceidentitydocumentsignature options parametervalue privatekey secretaccesskey \
    secretbinary secretstring sessiontoken templatebody tokenvalue userdata";

pub struct Trail {
    event: Value,
    draft: Delivery,
    is_recorded: AtomicBool,
}

impl Trail {
    /// `None` if no rule could match it.
    pub fn begin(
        call: &Call,
        (service, operation): (&str, &str),
        shape: &Shape,
        input: &Value,
    ) -> Option<Arc<Self>> {
        let (matcher, account) = (call.shared.rules.of(&call.seen)?, call.account());
        let kind = match call.principal {
            Principal::Root => "Root",
            Principal::User(_) => "IAMUser",
            Principal::Role(..) | Principal::Host(_) | Principal::Joiner(_) => "AssumedRole",
        };
        let detail = json!({
            "eventVersion": "1.08", "eventType": "AwsApiCall", "eventCategory": "Management",
            "eventTime": Timestamp::now().to_the_second(), "eventName": operation,
            "eventSource": format!("{service}.amazonaws.com"), "awsRegion": account.region,
            "sourceIPAddress": call.origin.address, "requestID": call.id, "eventID": call.id,
            "readOnly": false, "managementEvent": true, "recipientAccountId": account.id,
            "userIdentity": {
                "type": kind, "arn": call.caller_arn(), "accountId": account.id,
                "principalId": call.principal.user_id(account), "accessKeyId": call.credential.key_id,
            },
            "requestParameters": shown(service, shape, input.clone()), "responseElements": null,
        });
        let event = super::event(
            account,
            (&format!("aws.{service}"), "AWS API Call via CloudTrail"),
            &[],
            detail,
        );
        let is_unknown =
            |name: &str| ["responseElements", "errorCode", "errorMessage"].contains(&name);
        matcher.may_match(&event, &is_unknown).then(|| {
            let (lane, order) =
                (Lane::new(&"calls".into(), "bus"), Arc::new(Order::to(Destination::Bus)));
            let due_at = Timestamp::now() + COMPLETED_WITHIN;
            let draft = Delivery::new(lane, call.id.clone(), order, &event.to_string(), due_at);
            let draft = Delivery { causes: call.causes(), ..draft };
            Arc::new(Self { event, draft, is_recorded: AtomicBool::new(false) })
        })
    }

    /// Within the call's own command.
    pub fn record(&self, tx: &mut Tx<'_>) {
        self.is_recorded.store(true, Ordering::Relaxed);
        deliveries::queue(tx, self.draft.clone());
    }

    pub async fn complete(
        &self,
        call: &Call,
        service: &str,
        shape: &Shape,
        outcome: &Result<Vec<u8>>,
    ) {
        let mut event = self.event.clone();
        let detail = &mut event["detail"];
        match outcome {
            Ok(json) => {
                detail["responseElements"] =
                    shown(service, shape, serde_json::from_slice(json).unwrap_or_default())
            }
            // If its write is in doubt, the draft is stored just if the change is.
            Err(error) if error.0.is_retryable() || !self.is_recorded.load(Ordering::Relaxed) => {
                return;
            }
            Err(error) => {
                (detail["errorCode"], detail["errorMessage"]) =
                    (json!(error.0.code), json!(error.0.message))
            }
        }
        let matcher = call.shared.rules.of(&call.seen).unwrap_or_default();
        let (found, draft) = (
            matcher.route(&event, &self.draft.causes, Timestamp::now()),
            deliveries::key(&self.draft),
        );
        let replace = call.shared.writer.queue_for_agent(move |tx| {
            deliveries::fan_out(tx, &draft, found);
            Ok(())
        });
        drop(replace.await.await);
    }
}

/// Our own operations pass keys and tokens under many names, so nothing of theirs is shown.
fn shown(service: &str, shape: &Shape, mut value: Value) -> Value {
    let is_secret = |name: &str| {
        HIDDEN_MEMBERS.split_whitespace().any(|it| it.eq_ignore_ascii_case(name))
            || (service, name) == ("ssm", "Value")
    };
    for_event(shape, &mut value, &is_secret);
    let is_shown = service != "homeport" && value.as_object().is_some_and(|it| !it.is_empty());
    if is_shown { value } else { Value::Null }
}
