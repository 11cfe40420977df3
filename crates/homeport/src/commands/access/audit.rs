use anyhow::Result;
use aws::{EpochSeconds, homeport};
use model::Timestamp;

use crate::cli::access::Audit;
use crate::commands::context::Context;
use crate::commands::output::table;

const LARGEST_PAGE: usize = 1000;

pub async fn audit(context: &Context, args: Audit) -> Result<()> {
    let mut request = homeport::ReadAuditLogRequest {
        since: args.since.map(|ago| EpochSeconds::from_millis((Timestamp::now() - ago).0)),
        only_denied: Some(args.denied),
        principal: args.principal,
        action: args.action,
        ..Default::default()
    };
    let mut events = Vec::new();
    while events.len() < args.limit {
        request.max_results = (args.limit - events.len()).min(LARGEST_PAGE).try_into().ok();
        let page = context.client.call::<homeport::ReadAuditLog>(&request).await?;
        events.extend(page.events);
        request.next_token = page.next_token;
        if request.next_token.is_none() {
            break;
        }
    }
    events.reverse();
    let rows = events.iter().map(|event| {
        let who = event.principal.as_deref().map(resource).or(event.access_key_id.as_deref());
        let resources: Vec<_> = event.resources.iter().map(|arn| resource(arn)).collect();
        [
            event.at.spelt(),
            aws::brief(who.unwrap_or_default()),
            event.source_address.clone(),
            event.action.clone(),
            event.error_code.clone().unwrap_or_else(|| event.outcome.clone()),
            aws::brief(&resources.join(" ")),
        ]
    });
    context
        .out
        .result(&events, || table(["WHEN", "WHO", "FROM", "ACTION", "OUTCOME", "RESOURCES"], rows));
    Ok(())
}

/// What follows the account in an ARN.
fn resource(arn: &str) -> &str {
    arn.splitn(6, ':').nth(5).unwrap_or(arn)
}
