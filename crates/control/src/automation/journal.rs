//! What has become of a rule's deliveries, a schedule's firings, an alarm or a scalable target.

use model::automation::{Entry, Journal, Outcome, id_of};
use model::capacity::Ec2Tags;
use model::{Name, TaskId};

use crate::{State, Tx};

const MOST_ENTRIES: usize = 50;
/// Trouble that repeats is counted, if it is among these, so that it does not push out the rest.
const MERGED_WITHIN: usize = 4;

pub(super) fn note(tx: &mut Tx<'_>, of: &Name, outcome: Outcome, summary: &str, cause: &str) {
    if tx.automation(of).is_none() {
        return;
    }
    let (summary, cause) = (format!("{summary:.500}"), format!("{cause:.1000}"));
    let mut entries = tx.journal(of).to_vec();
    let is_same = |it: &Entry| (it.outcome, &it.summary, &it.cause) == (outcome, &summary, &cause);
    let recent = entries.iter().take(MERGED_WITHIN);
    let same = recent.take_while(|it| it.outcome != Outcome::Done).position(is_same);
    let count = 1 + same.map_or(0, |at| entries.remove(at).count);
    entries.insert(0, Entry { at: tx.now, outcome, summary, cause, count });
    entries.truncate(MOST_ENTRIES);
    // Only tags can be refused.
    let _ = super::put(tx, &id_of::<Journal>(of), Ec2Tags::new(), Journal(entries));
}

/// Hears of a report on a task that was live. If a rule or a schedule started it and it has failed, that is noted.
pub(crate) fn note_end(tx: &mut Tx<'_>, id: TaskId) -> Option<()> {
    let task = tx.task_anywhere(id).filter(|it| !it.is_live() && it.function().is_none())?;
    let (by, stop) = (task.trigger.as_ref()?.by.clone()?, task.stop.as_ref()?);
    let failed = task.containers.iter().find(|it| it.essential && it.exit_code != Some(0))?;
    let cause = match failed.exit_code {
        Some(code) => format!("{}: {} exited with {code}.", stop.reason, failed.name),
        None => failed.reason.clone().unwrap_or_else(|| stop.reason.to_string()),
    };
    note(tx, &by, Outcome::Failed, &format!("The task {id} failed"), &cause);
    Some(())
}

impl State {
    /// The latest first.
    pub fn journal(&self, of: &str) -> &[Entry] {
        self.get::<Journal>(&id_of::<Journal>(of)).map_or(&[], |it| &it.body.0)
    }
}
