//! Live logs. The script asks for more, and adds each line as text.

use aws::homeport::{ReadTaskLogs, ReadTaskLogsRequest};
use maud::{Markup, html};

use crate::{Result, Visit};

const FIRST_LINES: i32 = 200;
const WAIT_SECONDS: i32 = 15;

pub fn viewer(visit: &Visit<'_>, kind: &str, name: &str) -> Markup {
    html! {
        section {
            h2 { "Logs" }
            pre #logs role="log" aria-live="off" aria-label="Logs" tabindex="0" data-source={ (visit.url("logs", "")) "?" (kind) "=" (name) } {}
        }
    }
}

pub async fn next(visit: &Visit<'_>) -> Result<String> {
    let request = ReadTaskLogsRequest {
        cluster: visit.cluster.named(),
        task: visit.query.given("task"),
        service: visit.query.given("service"),
        next_token: visit.query.given("after"),
        tail: Some(FIRST_LINES),
        wait_seconds: Some(WAIT_SECONDS),
        ..Default::default()
    };
    Ok(serde_json::json!(visit.cluster.call::<ReadTaskLogs>(request).await?).to_string())
}
