//! A definition's health check, run as Docker runs it.

use std::sync::Arc;
use std::time::Duration;

use engine::runtime::CallError;
use futures_util::StreamExt;
use model::docker_config::Healthcheck;
use model::{HealthStatus, Timestamp};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::record::{Container, Run};
use super::{Host, classify, exec};
use crate::runtime::{QUICK, describe_failed_check};

const USUAL_TIME: Duration = Duration::from_secs(30);
const USUAL_RETRIES: i64 = 3;
const MOST_OUTPUT_BYTES: usize = 4096;

fn time(nanos: i64) -> Option<Duration> {
    nanos.try_into().ok().filter(|nanos| *nanos > 0).map(Duration::from_nanos)
}

impl Host {
    /// It never returns.
    pub(super) async fn check_health(&self, container: &Arc<Container>, run: &Run) {
        let Some(check) = &container.record.health_check else {
            return std::future::pending().await;
        };
        let retries = if check.retries > 0 { check.retries } else { USUAL_RETRIES };
        let (mut health, mut failures) = (run.health, 0);
        loop {
            sleep(time(check.interval).unwrap_or(USUAL_TIME)).await;
            let is_starting = health == HealthStatus::Unknown
                && Timestamp::now() - run.started_at < time(check.start_period).unwrap_or_default();
            // containerd's absence says nothing of the container.
            let Some(failure) = self.check_once(container, check).await else { continue };
            failures = if failure.is_none() || is_starting { 0 } else { failures + 1 };
            let before = health;
            health = match &failure {
                None => HealthStatus::Healthy,
                Some(_) if failures >= retries => HealthStatus::Unhealthy,
                Some(_) => health,
            };
            let _turn = container.turn.lock().await;
            let Some(now) = container.running().filter(|it| it.pid == run.pid) else { continue };
            if health != before || (failure.is_some() && failure != now.failed_check) {
                let failed_check = failure.or(now.failed_check.clone());
                drop(container.edit(|state| state.run = Some(Run { health, failed_check, ..now })));
                self.announce(container);
            }
        }
    }

    /// What went wrong, if anything did. `None` if it could not be asked.
    async fn check_once(
        &self,
        container: &Arc<Container>,
        check: &Healthcheck,
    ) -> Option<Option<String>> {
        let command = match check.test.split_first()? {
            (kind, words) if kind == "CMD-SHELL" => {
                vec!["/bin/sh".into(), "-c".into(), words.join(" ")]
            }
            (_, words) => words.to_vec(),
        };
        let start = exec::start(&self.api, container, &command, None, false);
        let Ok(started) = timeout(QUICK, start).await else {
            // If containerd answers, it is the container that is stuck, as when it is out of memory.
            timeout(QUICK, self.api.order("Version/Version", ())).await.ok()?.ok()?;
            return Some(Some(format!("Health check did not start in {}s", QUICK.as_secs())));
        };
        let (execution, mut process) = match started.as_ref().map_err(classify) {
            Err(CallError::Refused(why)) => return Some(Some(why)),
            _ => started.ok()?,
        };
        drop(process.input);
        let (limit, mut printed) = (time(check.timeout).unwrap_or(USUAL_TIME), Vec::new());
        let ended = async {
            while let Some(Ok(record)) = process.output.next().await {
                printed.extend(record.text.into_iter().take(MOST_OUTPUT_BYTES - printed.len()));
            }
            execution.exit().await
        };
        let Ok(code) = timeout(limit, ended).await else {
            execution.signal(Signal::KILL);
            return Some(Some(format!("Health check exceeded timeout ({}s)", limit.as_secs())));
        };
        let code = code.ok()?;
        Some(
            (code != 0)
                .then(|| describe_failed_check(&String::from_utf8_lossy(&printed), code.into())),
        )
    }
}
