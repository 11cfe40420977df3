//! What forms do.

use aws::client::CallError;
use aws::{Error, ecs};

use crate::{Fields, Result, Visit};

/// Returns the page to show next.
pub async fn perform(visit: &Visit<'_>, path: &[&str], form: &Fields) -> Result<String> {
    let (cluster, refused) = (visit.cluster, |why: &str| CallError::Refused(Error::client(why)));
    let [kind, id] = *path else { return Err(refused("There is no such action.")) };
    match (kind, form.text("action")) {
        ("services", "scale") => {
            let count = form
                .text("count")
                .parse()
                .map_err(|_| refused("The count must be a whole number."))?;
            cluster.scale(id, count).await?;
        }
        ("services", "roll-back") => drop(cluster.roll_back(id).await?),
        ("services", "continue") => {
            drop(cluster.resume(id, ecs::DeploymentLifecycleHookAction::Continue).await?)
        }
        ("tasks", "stop") => drop(cluster.stop(id, "Stopped from the console").await?),
        ("hosts", "drain") => drop(cluster.set_draining(id, true).await?),
        ("hosts", "activate") => drop(cluster.set_draining(id, false).await?),
        ("hosts", "set") => {
            let attribute = ecs::Attribute::new(form.text("name"), form.given("value").as_deref());
            cluster.put_attributes(id, vec![attribute]).await?;
        }
        ("hosts", "remove") => {
            cluster.delete_attributes(id, &[form.text("name").to_owned()]).await?
        }
        _ => return Err(refused("There is no such action.")),
    }
    Ok(visit.url(kind, id))
}
