use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn sample() -> Vec<u8> {
    let packed = include_bytes!("../../../../e2e/fixtures/agent-state/agent-1.105.1-running.db.gz");
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

fn judge_alone(record: &mut TaskRecord, volumes: &BTreeMap<String, String>) -> Option<Task> {
    let secret = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"");
    let cgroups = Some(crate::cgroups::Layout::V1);
    let decoder =
        Decoder { agent_id: String::new(), secret, mappings: Default::default(), cgroups };
    judge(record, &decoder, volumes)
}

#[test]
fn an_adopted_task_keeps_its_names_and_its_settings() {
    let mut records = Records::read(&bolt::buckets(&sample()).unwrap()).unwrap();
    let real = BTreeMap::from([("scratch".to_owned(), "real".to_owned())]);
    let web = judge_alone(&mut records.tasks[0], &real).unwrap().spec;
    assert_eq!((web.cpu, web.memory_mib), (Some(256), Some(128)));
    let [engine::Resource::Volume(volume), engine::Resource::Cgroup(cgroup)] = &web.resources[..]
    else {
        panic!()
    };
    assert_eq!((&*volume.runtime_name, &*web.containers[0].mounts[0].source), ("real", "real"));
    assert_eq!(cgroup.name, format!("/ecs/{}", "01".repeat(16)));
    assert_eq!(web.containers[0].metadata_id, "94a7845a-bffc-4d4a-bd60-b34adb6906ad");
    assert!(web.containers[0].has_health_check());

    let shared = judge_alone(&mut records.tasks[1], &real).unwrap().spec;
    assert!(shared.containers[0].restart.is_some());
    assert!(
        shared.containers[1].is_holder
            && shared.containers[1].runtime_name.starts_with("a5f370bfa90e")
    );
}

#[test]
fn an_awsvpc_task_parses_in_both_spellings_and_is_not_adoptable() {
    const PAUSE: &str = "~internal~ecs~pause";
    for (pulled, stopped) in [("1", "5"), ("PULLED", "STOPPED")] {
        let raw = json!({
            "Arn": format!("arn:aws:ecs:us-east-1:123456789012:task/demo/{}", "05".repeat(16)),
            "Family": "vpc", "Version": "1", "DesiredStatus": "RUNNING", "NetworkMode": "awsvpc",
            "ENI": [{"ec2Id": "eni-1", "MacAddress": "02:00:00:00:00:01"}],
            "Containers": [
                {"Name": "app", "KnownStatus": "RUNNING", "IsInternal": "NORMAL", "TransitionDependencySet": {
                    pulled: {
                        "ContainerDependencies": [{"ContainerName": PAUSE, "SatisfiedStatus": "RESOURCES_PROVISIONED"}],
                        "ResourceDependencies": [{"Name": "cgroup", "RequiredStatus": 1}],
                    },
                }},
                {"Name": PAUSE, "KnownStatus": "RESOURCES_PROVISIONED", "IsInternal": "CNI_PAUSE", "TransitionDependencySet": {
                    stopped: {"ContainerDependencies": [{"ContainerName": "app", "SatisfiedStatus": "STOPPED"}]},
                }},
            ],
        });
        let mut record = TaskRecord::new("05", raw, &BTreeMap::new());
        let found = record.containers.iter().flat_map(|each| &each.dependencies);
        let found: Vec<_> =
            found.map(|d| format!("{} {} {} {}", d.before, d.kind, d.name, d.condition)).collect();
        let needs_pause = format!("PULLED container {PAUSE} RESOURCES_PROVISIONED");
        assert_eq!(
            found,
            [&needs_pause, "PULLED resource cgroup CREATED", "STOPPED container app STOPPED"]
        );
        assert_eq!(record.known_status, model::Status::Running);
        assert!(judge_alone(&mut record, &BTreeMap::new()).is_none());
        assert_eq!(record.note.as_deref(), Some("its network interface belongs to AWS"));
    }
}

#[test]
fn volumes_from_is_adoptable_despite_its_internal_condition() {
    let raw = json!({
        "Arn": format!("arn:aws:ecs:us-east-1:123456789012:task/demo/{}", "06".repeat(16)),
        "Containers": [
            {"Name": "data", "Image": "data"},
            {
                "Name": "app", "Image": "app", "Essential": true,
                "volumesFrom": [{"sourceContainer": "data", "readOnly": false}],
                "dependsOn": [{"containerName": "data", "condition": "CREATE"}],
            },
        ],
    });
    let task = judge_alone(&mut TaskRecord::new("06", raw, &BTreeMap::new()), &BTreeMap::new());
    assert_eq!(task.unwrap().spec.containers[1].volumes_from.len(), 1);
}

#[test]
fn either_meta_page_will_do() {
    for damaged in [20, 4096 + 20] {
        let mut bytes = sample();
        bytes[damaged] ^= 1;
        assert_eq!(Records::read(&bolt::buckets(&bytes).unwrap()).unwrap().tasks.len(), 4);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// The damage is near the starts of pages, where their structure is.
    #[test]
    fn damage_is_refused_or_survived(
        flips in prop::collection::vec((0..32_usize, 0..96_usize, any::<u8>()), 1..12),
        length in prop_oneof![3 => Just(usize::MAX), 1 => 0..131_072_usize],
    ) {
        let mut bytes = sample();
        for (page, offset, value) in flips {
            let at = (page * 4096 + offset) % bytes.len();
            bytes[at] = value;
        }
        bytes.truncate(length);
        let records = bolt::buckets(&bytes).ok().and_then(|buckets| Records::read(&buckets).ok());
        for mut record in records.into_iter().flat_map(|records| records.tasks) {
            prop_assert_eq!(judge_alone(&mut record, &BTreeMap::new()).is_some(), record.adoptable);
        }
    }
}
