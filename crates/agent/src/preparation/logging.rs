//! Turns `awslogs` into a log of Docker's that we ship, and keeps logs from filling the disk.

use std::time::Duration;

use aws::client::{self, Client};
use aws::logs::{DescribeLogStreams, DescribeLogStreamsRequest};
use model::docker_config::LogConfig;
use model::logs::Awslogs;

use crate::config::Config;

use crate::runtime::Facts;

/// A task starts without the server's word on its log group.
const ASK_FOR: Duration = Duration::from_secs(2);

pub struct Logging {
    client: Client,

    default_driver: String,
    rotation: Option<(String, u32)>,
}

impl Logging {
    pub fn new(config: &Config, facts: &Facts, client: Client) -> Self {
        Self {
            client,
            default_driver: facts.default_log_driver.clone(),
            rotation: config.log_rotation.clone(),
        }
    }

    pub async fn prepare(&self, log: &mut Option<LogConfig>) -> Result<(), String> {
        if let Some(given) = log.as_ref().filter(|log| log.r#type == "awslogs") {
            *log = Some(
                self.buffer(&Awslogs::parse(&given.config).map_err(|invalid| invalid.0)?).await?,
            );
        }
        // Of Docker's drivers, only this one can fill the disk.
        if let Some((size, files)) = &self.rotation {
            let log = log.get_or_insert_with(|| LogConfig {
                r#type: self.default_driver.clone(),
                ..Default::default()
            });
            if log.r#type == "json-file" && !log.config.contains_key("max-size") {
                log.config.insert("max-size".to_owned(), size.clone());
                log.config.entry("max-file".to_owned()).or_insert_with(|| files.to_string());
            }
        }
        Ok(())
    }

    /// The local log from which the output is shipped.
    async fn buffer(&self, options: &Awslogs) -> Result<LogConfig, String> {
        if !options.creates_group {
            let request = DescribeLogStreamsRequest {
                log_group_name: Some(options.group.clone()),
                limit: Some(1),
                ..Default::default()
            };
            let asked =
                tokio::time::timeout(ASK_FOR, self.client.call::<DescribeLogStreams>(&request))
                    .await;
            if let Ok(Err(client::CallError::Refused(error))) = asked
                && error.code == "ResourceNotFoundException"
            {
                return Err(format!("{error}. Create it, or set awslogs-create-group to true"));
            }
        }
        let usual = self.rotation.as_ref().and_then(|(size, _)| model::parse_bytes(size));
        let size = options
            .buffer_bytes
            .filter(|bytes| usual.is_some_and(|usual| *bytes > usual))
            .map(|bytes| bytes.to_string());
        let config = size.into_iter().flat_map(|size| {
            [("max-size".to_owned(), size), ("max-file".to_owned(), "3".to_owned())]
        });
        Ok(LogConfig { r#type: "json-file".to_owned(), config: config.collect() })
    }
}
