//! One HTTP or TCP probe of a container.

use std::net::{IpAddr, SocketAddr};

use aws::client::root_cause;
use hyper_util::rt::TokioIo;
use model::Probe;
use tokio::net::TcpStream;

use crate::network::Network;

pub async fn run(network: &Network, probe: &Probe, address: Option<IpAddr>) -> Result<(), String> {
    let target = SocketAddr::new(address.ok_or("the container has no address")?, probe.port);
    let attempt = async {
        let stream = network.connect(target).await.map_err(|error| error.to_string())?;
        match &probe.path {
            Some(path) => get(stream, path).await,
            None => Ok(()),
        }
    };
    let outcome = tokio::time::timeout(probe.timeout, attempt).await;
    let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer in {:?}", probe.timeout)));
    outcome.map_err(|cause| {
        format!("port {}{}: {cause}", probe.port, probe.path.as_deref().unwrap_or(""))
    })
}

/// A redirect passes, and is never followed.
async fn get(stream: TcpStream, path: &str) -> Result<(), String> {
    let target = stream.peer_addr().map_err(|error| error.to_string())?;
    let request = http::Request::get(path).header("host", target.to_string());
    let request = request.header("user-agent", "homeport-probe").header("connection", "close");
    let request = request.body(String::new()).map_err(|error| error.to_string())?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = handshake.map_err(|error| root_cause(&error))?;
    // The connection's own end shows in the response.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    let response = tokio::select! { response = sender.send_request(request) => response, never = drive => never };
    match response.map_err(|error| root_cause(&error))?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("HTTP {status}")),
    }
}
