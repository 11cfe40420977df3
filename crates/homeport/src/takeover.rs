//! `homeport agent import`, as the user sees it.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;

use agent::config::Config;
use agent::import::{self, ContainerRecord, Records};

pub async fn run(
    config: &Config,
    file: &Path,
    directory: &Path,
    dry_run: bool,
    json: bool,
) -> anyhow::Result<()> {
    let records = match dry_run {
        true => import::preview(config, file)?,
        false => import::import(config, file, directory).await?,
    };
    let text =
        if json { serde_json::to_string_pretty(&records)? } else { describe(&records, dry_run)? };
    // The file's text is not ours, and must not drive the terminal.
    Ok(writeln!(std::io::stdout(), "{}", text.replace(|c: char| c.is_control() && c != '\n', "?"))?)
}

fn describe(records: &Records, dry_run: bool) -> Result<String, std::fmt::Error> {
    let mut text =
        format!("Amazon's agent {}, cluster {}\n", records.agent_version, records.cluster);
    for task in &records.tasks {
        writeln!(text, "\n{}", task.arn)?;
        let verdict = if task.adoptable { "adoptable" } else { "not adoptable" };
        let note = task.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        let (known, desired) = (task.known_status, &task.desired_status);
        writeln!(
            text,
            "  {}:{}  {known}, desired {desired}  {verdict}{note}",
            task.family, task.revision
        )?;
        task.containers
            .iter()
            .try_for_each(|container| describe_container(&mut text, container))?;
    }
    let (adoptable, all) =
        (records.tasks.iter().filter(|task| task.adoptable).count(), records.tasks.len());
    match dry_run {
        true => write!(text, "\n{adoptable} of {all} tasks can be adopted. Nothing was changed.")?,
        false => write!(
            text,
            "\nAdopted {adoptable} of {all} tasks. Start the agent to look after them."
        )?,
    }
    Ok(text)
}

fn describe_container(text: &mut String, container: &ContainerRecord) -> std::fmt::Result {
    let id = container.docker_id.as_deref().map_or("not created".into(), |id| format!("{id:.12}"));
    let exit = container.exit_code.map(|code| format!(" with {code}")).unwrap_or_default();
    let ports: String = container.ports.iter().map(|port| format!("  {port}")).collect();
    writeln!(text, "    {}  {}{exit}  {id}{ports}", container.name, container.known_status)?;
    container.dependencies.iter().try_for_each(|each| {
        writeln!(
            text,
            "      before {}, needs {} {} {}",
            each.before, each.kind, each.name, each.condition
        )
    })
}
