//! How hosts and gateways learn of the network: each asks for a plan other than the one that it has.

use std::time::Duration;

use crate::api::ecs::names::{INSTANCE, Names, member_resources};
use aws::homeport;
use control::network::{gateways, plans};
use model::Timestamp;
use model::network::balancing::Gateway;
use model::network::plan::{Plan, Report};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::monitoring::sources;
use model::Name;
use model::network::Kind;

/// Within a client's deadline.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// The plan's version and, unless the caller has that, the plan.
async fn poll<F: Future<Output = Result<Plan>>>(
    call: &Call,
    known: Option<String>,
    plan: impl Fn() -> F,
) -> Result<(String, Option<String>)> {
    let (mut news, deadline) = (call.shared.wakers.for_network(), Instant::now() + LONGEST_WAIT);
    loop {
        let text = json!(plan().await?).to_string();
        let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        let version: String =
            digest.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        if known.as_ref() != Some(&version) {
            return Ok((version, Some(text)));
        }
        let woken =
            call.shared.shutdown.run_until_cancelled(timeout_at(deadline, news.changed())).await;
        if !matches!(woken, Some(Ok(Ok(())))) {
            return Ok((version, None));
        }
    }
}

fn gateway_id(name: &str) -> Result<Name> {
    let id = model::is_valid_name(name).then(|| format!("{}{name}", Gateway::PREFIX).into());
    id.ok_or_else(|| invalid("gateway must be 1 to 255 letters, digits, hyphens and underscores."))
}

impl Handler for homeport::PollNetwork {
    const TAKES: &str = "cluster containerInstance version";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(
            call.account(),
            &Some(input.cluster.clone()),
            INSTANCE,
            [&input.container_instance],
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), Some(&input.cluster))?;
        let host = names.instance(&input.container_instance)?;
        call.check_is_host(Some(host), &names.instance_arn(host))?;
        let (version, plan) = poll(&call, input.version, || async {
            Ok(plans::for_host(&call.read(), host, &call.shared.gateways.ids()))
        })
        .await?;
        Ok(homeport::PollNetworkResponse { version, plan })
    }
}

impl Handler for homeport::PollGateway {
    const TAKES: &str = "endpoint gateway version";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = gateway_id(&input.gateway)?;
        let endpoint = input
            .endpoint
            .map(|text| text.parse::<std::net::SocketAddrV4>().map(Into::into))
            .transpose()
            .map_err(|_| invalid("endpoint must be an IPv4 address and a port."))?;
        call.shared.gateways.greet(&id);
        let plan = || async {
            if call.read().gateway_needs_admitting(&id, endpoint, Timestamp::now()) {
                let id = id.clone();
                call.write_for_agent(move |tx| gateways::admit(tx, &id, endpoint)).await?;
            }
            Ok(plans::for_gateway(&call.read(), &id, &*call.shared.sealer))
        };
        let (version, plan) = poll(&call, input.version, plan).await?;
        Ok(homeport::PollGatewayResponse { version, plan })
    }
}

impl Handler for homeport::SubmitTargetHealth {
    const TAKES: &str = "gateway report";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let mut report: Report = serde_json::from_str(&input.report)
            .map_err(|error| invalid(format!("report: {error}.")))?;
        let (id, gateways) =
            (call.seen.find::<Gateway>(&gateway_id(&input.gateway)?)?.id, &call.shared.gateways);
        if let Some(traffic) = report.traffic.take() {
            sources::record_traffic(&call.shared.monitoring, &call.seen, &report, &traffic);
            gateways.note_traffic(id, &traffic);
        }
        gateways.hear(id, report);
        Ok(homeport::SubmitTargetHealthResponse {})
    }
}
