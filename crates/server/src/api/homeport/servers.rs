use aws::{EpochSeconds, homeport};

use crate::api::ecs::views::number;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};

impl Handler for homeport::DescribeServers {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let roster = &call.shared.roster;
        let servers = roster.describe().into_iter().map(|(card, status, note)| homeport::Server {
            id: card.id,
            url: card.url,
            status: status.to_string(),
            version: card.version,
            started_at: EpochSeconds::from_millis(card.started_at.0),
            note,
        });
        let unknown = call.shared.unknown_tasks.list(&call.seen).len();
        Ok(homeport::DescribeServersResponse {
            store: if roster.is_shared { "POSTGRESQL" } else { "SQLITE" }.to_owned(),
            servers: servers.collect(),
            unknown_task_count: number(unknown).unwrap_or_default(),
        })
    }
}
