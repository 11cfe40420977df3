//! The files in `golden` are what releases have written. They must always load, and never change.

use engine::{Ledger, Task, stored};
use model::Status;

use crate::machine::Machine;

const TASK_V1: &str = include_str!("../golden/task-v1.json");
const WITH_SECRETS_V1: &str = include_str!("../golden/task-with-secrets-v1.json");
const IMAGES_V1: &str = include_str!("../golden/images-v1.json");

fn decode(text: &str) -> Result<Task, stored::Error> {
    stored::decode(text.as_bytes())
}

#[test]
fn format_1_loads_whole() {
    let ledger: Ledger = stored::decode(IMAGES_V1.as_bytes()).unwrap();
    assert_eq!(stored::encode(&ledger).unwrap(), IMAGES_V1.trim_end());
    let task = decode(WITH_SECRETS_V1).unwrap();
    assert_eq!(stored::encode(&task).unwrap(), WITH_SECRETS_V1.trim_end());
    let task = decode(TASK_V1).unwrap();
    assert_eq!(stored::encode(&task).unwrap(), TASK_V1.trim_end());

    let mut machine = Machine::new();
    machine.disk.insert(task.id(), TASK_V1.to_owned());
    machine.restart();
    machine.settle();
    assert_eq!(machine.last_report(task.id().0).status, Status::Stopped);
    assert_eq!(machine.exit_codes(task.id().0)[0], Some(0));
}

#[test]
fn a_newer_or_damaged_file_is_never_read_in_part() {
    assert!(matches!(decode(r#"{"format": 999, "other": 1}"#), Err(stored::Error::Newer(999))));
    let unknown_need = TASK_V1.replacen(r#""depends_on""#, r#""waits_for": [], "depends_on""#, 1);
    let numbered = TASK_V1.replacen(r#""phase": "RUNNING""#, r#""phase": 3"#, 1);
    let cut = (0..TASK_V1.trim_end().len()).step_by(97).map(|length| &TASK_V1[..length]);
    for text in cut.chain([unknown_need.as_str(), &numbered]) {
        assert!(matches!(decode(text), Err(stored::Error::Damaged(_))));
    }
}
