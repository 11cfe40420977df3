use aws::{EpochSeconds, homeport};
use model::Timestamp;
use model::iam::Pattern;

use crate::api::ecs::parameters::text;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;
use crate::audit::{DENIED, Event};

impl Handler for homeport::ReadAuditLog {
    const TAKES: &str = "action maxResults nextToken onlyDenied principal since";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page::<String>(
            PageSize { usual: 100, most: 1000 },
            input.max_results,
            &input.next_token,
        )?;
        let within = |name, given| -> Result<_> {
            Ok(Pattern::plain(&format!(
                "*{}*",
                text(name, given, 255)?.unwrap_or_default().to_lowercase()
            )))
        };
        let (principal, action) =
            (within("principal", input.principal)?, within("action", input.action)?);
        let is_wanted = move |event: &Event| {
            let who = [&event.principal, &event.access_key_id]
                .map(|it| it.as_deref().unwrap_or_default());
            (input.only_denied != Some(true) || event.outcome == DENIED)
                && action.matches(&event.action.to_lowercase())
                && who.iter().any(|name| principal.matches(&name.to_lowercase()))
        };
        let since = Timestamp(input.since.map_or(0, EpochSeconds::millis));
        let found = call.shared.audit.read(
            &call.seen,
            page.after.clone().unwrap_or_default(),
            since,
            page.size() + 1,
            is_wanted,
        );
        let (found, next_token) = page.of(found.await?, |(key, _)| key.clone());
        let events = found.into_iter().map(|(_, event)| homeport::AuditEvent {
            at: EpochSeconds::from_millis(event.at.0),
            principal: event.principal,
            access_key_id: event.access_key_id,
            source_address: event.source_address,
            action: event.action,
            resources: event.resources,
            outcome: event.outcome,
            error_code: event.error_code,
            request_id: event.request_id,
        });
        Ok(homeport::ReadAuditLogResponse { events: events.collect(), next_token })
    }
}
