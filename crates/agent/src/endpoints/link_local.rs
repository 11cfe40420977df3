//! Sends 169.254.170.2, where ECS has its metadata, to our listener on the bridge.
//!
//! Amazon's agent sends it to loopback, which needs `route_localnet`, and that opens every
//! loopback service to the host's neighbours. The rules stay when the agent stops, so that
//! containers' requests are refused and do not leave by the default route.

use std::net::Ipv4Addr;

pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 170, 2);

pub async fn install(
    agent_id: &str,
    device: &str,
    gateway: Ipv4Addr,
    port: u16,
) -> Result<(), String> {
    if !device.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err(format!("the bridge has the odd name {device:?}"));
    }
    let redirect = format!("ip daddr {ADDRESS} tcp dport 80 dnat to {gateway}:{port}");
    // Before Docker's rules, and before those that Amazon's agent may have left.
    let rules = format!(
        r#"
            chain prerouting {{ type nat hook prerouting priority -110; iifname "{device}" {redirect}; }}
            chain output {{ type nat hook output priority -110; {redirect}; }}
            chain input {{
                type filter hook input priority 0;
                ip daddr {gateway} tcp dport {port} iifname != {{ "{device}", "lo" }} drop;
            }}
        "#
    );
    replace(agent_id, Some(rules)).await
}

pub async fn remove(agent_id: &str) -> Result<(), String> {
    replace(agent_id, None).await
}

async fn replace(agent_id: &str, rules: Option<String>) -> Result<(), String> {
    let table = table(agent_id);
    let set = tokio::task::spawn_blocking(move || overlay::tables::set(&table, rules.as_deref()));
    set.await.map_err(|it| it.to_string())?.map_err(|it| it.to_string())
}

fn table(agent_id: &str) -> String {
    format!("homeport_{}", agent_id.replace(|c: char| !c.is_ascii_alphanumeric(), ""))
}
