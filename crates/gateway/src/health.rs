//! Health checks. A new target is asked often until it first passes, so that no deployment waits for
//! an interval. Failures count only once an interval.

use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http_body_util::{BodyExt, Either, Empty, Limited};
use model::network::balancing::{HealthCheck, Protocol, Version};
use model::network::plan::TargetState::{Healthy, Initial, Unhealthy};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::target::{Target, Way};

const EAGERLY_EVERY: Duration = Duration::from_millis(200);

/// Until the guard is dropped.
pub fn watch(target: Arc<Target>, check: HealthCheck) -> DropGuard {
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move { run(&target, &check).await }));
    stop.drop_guard()
}

async fn run(target: &Target, check: &HealthCheck) {
    let seconds = |count: u32| Duration::from_secs(count.into());
    let (interval, began) = (seconds(check.interval_seconds), Instant::now());
    let (mut state, mut streak, mut has_passed) = (target.state().0, 0, target.is_serving());
    loop {
        let outcome = timeout(seconds(check.timeout_seconds), ask(&target.way, check)).await;
        let failure = outcome
            .unwrap_or_else(|_| {
                Err("the check timed out: a security group may be in the way".to_owned())
            })
            .err();
        streak = if failure.is_some() == (state == Healthy) { streak + 1 } else { 0 };
        let next = match (state, &failure) {
            (Healthy, Some(_)) if streak >= check.unhealthy_threshold => Unhealthy,
            (Initial, Some(_)) if began.elapsed() >= interval * check.unhealthy_threshold => {
                Unhealthy
            }
            (_, None) if !has_passed || streak >= check.healthy_threshold => Healthy,
            _ => state,
        };
        (streak, state, has_passed) =
            (if next == state { streak } else { 0 }, next, has_passed || next == Healthy);
        target.judge(state, failure.filter(|_| state != Healthy));
        target.checked.cancel();
        sleep(if has_passed {
            interval
        } else {
            (began.elapsed() / 10).clamp(EAGERLY_EVERY, interval)
        })
        .await;
    }
}

async fn ask(way: &Way, check: &HealthCheck) -> Result<(), String> {
    let (port, text) =
        (check.port.unwrap_or(way.address.port()), |error: &dyn ToString| error.to_string());
    if check.protocol == Protocol::Tcp {
        return way.dial(port).await.map(drop).map_err(|it| text(&it));
    }
    let mut connection =
        way.connect(port, check.protocol == Protocol::Https).await.map_err(|it| text(&it))?;
    let (host, scheme) =
        (format!("{}:{port}", way.address.ip()), check.protocol.as_str().to_lowercase());
    let request = match way.version {
        Version::Http1 => {
            Request::get(&check.path).header("host", host).header("connection", "close")
        }
        Version::Http2 => Request::get(format!("{scheme}://{host}{}", check.path)),
        Version::Grpc => Request::post(format!("{scheme}://{host}{}", check.path))
            .header("content-type", "application/grpc")
            .header("te", "trailers"),
    };
    // Applications know ELB's checks by this.
    let request =
        request.header("user-agent", "ELB-HealthChecker/2.0").body(Either::Right(Empty::new()));
    let response = connection
        .send(request.map_err(|it| text(&it))?)
        .await
        .map_err(|it| text(&it.into_error()))?;
    let (head, body) = response.into_parts();
    let trailers = Limited::new(body, 64 << 10)
        .collect()
        .await
        .ok()
        .and_then(|whole| whole.trailers().cloned());
    let status = || {
        trailers.as_ref().unwrap_or(&head.headers).get("grpc-status")?.to_str().ok()?.parse().ok()
    };
    let code = if way.version == Version::Grpc {
        status().ok_or("it gave no grpc-status")?
    } else {
        head.status.as_u16()
    };
    let is_expected = check.codes().into_iter().flatten().any(|range| range.contains(&code));
    is_expected
        .then_some(())
        .ok_or_else(|| format!("{} answered {code}, and not {}", check.path, check.matcher))
}
