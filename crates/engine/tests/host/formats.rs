//! The files in `golden` are what releases have written. They must always load, and never change.

use engine::stored;

use crate::machine::Machine;

const V1: &str = include_str!("../golden/task-v1.json");

#[test]
fn format_1_loads_whole() {
    let task = stored::decode(V1.as_bytes()).unwrap();
    assert_eq!(stored::encode(&task).unwrap(), V1.trim_end());

    let mut machine = Machine::new();
    machine.disk.insert(task.id(), V1.to_owned());
    machine.restart();
    machine.settle();
    assert_eq!(machine.last_report(task.id().0).containers[0].exit_code, Some(137));
}

#[test]
fn a_newer_or_damaged_file_is_told_apart() {
    let newer = V1.replace(r#""format": 1"#, r#""format": 999"#);
    assert!(matches!(stored::decode(newer.as_bytes()), Err(stored::Error::Newer(999))));
    for length in (0..V1.trim_end().len()).step_by(7) {
        assert!(matches!(stored::decode(&V1.as_bytes()[..length]), Err(stored::Error::Damaged(_))));
    }
}
