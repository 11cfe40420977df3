//! A CDK app's image assets. They are built here, under the name that its templates use.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::commands::output::warn;
use crate::files::assembly::text;

const FLAGS: [(&str, &str); 4] = [
    ("dockerBuildTarget", "--target"),
    ("dockerFile", "--file"),
    ("networkMode", "--network"),
    ("platform", "--platform"),
];

/// `stack_arn` gives the account and the region.
pub fn build(directory: &Path, asset: &Value, stack_arn: &str) -> Result<()> {
    let [_, partition, _, region, account, ..] = Vec::from_iter(stack_arn.split(':'))[..] else {
        bail!("{stack_arn} is not an ARN")
    };
    let mut command = Command::new("docker");
    command
        .arg("build")
        .current_dir(directory.join(text(&asset["source"]["directory"])))
        .stdin(Stdio::null())
        .stdout(std::io::stderr());
    for (key, value) in asset["source"].as_object().into_iter().flatten() {
        match (&**key, FLAGS.iter().find(|it| it.0 == key)) {
            (_, Some((_, flag))) => command.arg(format!("{flag}={}", text(value))),
            ("dockerBuildArgs", _) => command.args(
                value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, it)| format!("--build-arg={name}={}", text(it))),
            ),
            ("cacheDisabled", _) => command.args((value == true).then_some("--no-cache")),
            ("directory", _) => continue,
            _ => bail!("an image asset with {key} is not supported"),
        };
    }
    for destination in asset["destinations"].as_object().into_iter().flatten().map(|it| it.1) {
        let repository = text(&destination["repositoryName"])
            .replace("${AWS::AccountId}", account)
            .replace("${AWS::Region}", region);
        let (repository, region) = (
            repository.replace("${AWS::Partition}", partition),
            destination["region"].as_str().unwrap_or(region),
        );
        let name = format!(
            "{account}.dkr.ecr.{region}.amazonaws.com/{repository}:{}",
            text(&destination["imageTag"])
        );
        warn(format!("{name} is built on this machine only. Other hosts need a copy"));
        command.arg(format!("--tag={name}"));
    }
    ensure!(
        command.arg(".").status().context("cannot run docker to build an image asset")?.success(),
        "an image asset could not be built"
    );
    Ok(())
}
