use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const CLEAN: &str = r#"{"family": "web", "cpu": "256", "containerDefinitions": [
    {"name": "app", "image": "app:1", "memory": 64, "essential": true,
     "environment": [{"name": "V", "value": "1.10"}]}]}"#;

fn load(name: &str, bytes: &[u8]) -> Result<Loaded, String> {
    let path = Path::new(name);
    let loaded =
        document::decode(bytes).and_then(|text| interpret(&parse(path, &text)?, path, None));
    loaded.map_err(|error| format!("{error:#}"))
}

fn compose(service: &str) -> Result<Loaded, String> {
    let text = format!(
        "name: shop\nvolumes:\n  data:\nservices:\n  db: {{image: db}}\n  web:\n    image: web\n    {service}"
    );
    load("c.yml", text.as_bytes())
}

#[test]
fn every_form_of_a_definition_gives_the_same() {
    let wide = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect();
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let described = CLEAN.replace(r#""cpu""#, r#""revision": 3, "pidMode": null, "cpu""#);
    let forms: [Vec<u8>; 7] = [
        marked.clone().into(),
        wide(u16::to_le_bytes, &marked),
        wide(u16::to_be_bytes, &marked),
        wide(u16::to_le_bytes, CLEAN),
        CLEAN.replace("64", "\"64\"").replace("true", "\"true\"").replace("\"256\"", "256").into(),
        format!(r#"{{"taskDefinition": {described}}}"#).into(),
        "family: web\ncpu: 256\ncontainerDefinitions:\n- <<: {name: app, image: old}\n  image: app:1\n  \
         memory: 64\n  essential: yes\n  environment: [{name: V, value: 1.10}]".into(),
    ];
    let clean = load("f", CLEAN.as_bytes()).unwrap();
    for form in forms {
        assert_eq!(load("f", &form).unwrap(), clean);
    }
}

#[test]
fn a_fault_has_its_file_its_line_and_the_nearest_name() {
    let bomb: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let faults = [
        (CLEAN.replace("environment", "enviroment"), "f:3: ", "Did you mean environment?"),
        (CLEAN.replace("64", "\"lots\""), "f:2: ", "memory must be a number"),
        (CLEAN.replace("true,", "true,,"), "f:2: ", "not valid JSON"),
        (CLEAN.replace("\"memory\"", "\"name\""), "f:2: ", "given twice"),
        ("family: a\nnetworkMode: brige".to_owned(), "f:2: ", "Did you mean bridge?"),
        ("family: !Ref Name".to_owned(), "f:1: ", "!Ref"),
        (format!("a0: &a0 x\n{bomb}"), "f:", "too large"),
    ];
    for (text, place, cause) in faults {
        let error = load("f", text.as_bytes()).unwrap_err();
        assert!(error.starts_with(place) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_compose_service_becomes_a_definition() {
    let service = "command: echo 'a b' $$HOME ${UNSET_X:-${UNSET_Y-c}}\n    ports: ['80:8080', 53/udp]\n    \
        volumes: ['data:/data:ro']\n    environment: [URL=postgres://db:secret@far/x]\n    container_name: w\n    \
        deploy: {replicas: 2, resources: {limits: {cpus: '0.5', memory: 1g}}}";
    let Loaded { apps, warnings } = compose(service).unwrap();
    let (app, own) = (&apps[1], json!(apps[1].request.container_definitions[0]));
    assert_eq!(
        (app.name(), app.document.cpu_units(), &app.settings["desiredCount"]),
        ("shop-web", Some(512), &json!(2))
    );
    assert_eq!(
        (&own["command"], &own["memory"]),
        (&json!(["echo", "a b", "$HOME", "c"]), &json!(1024))
    );
    let ports = json!([{"containerPort": 8080, "hostPort": 80, "protocol": "tcp"}, {"containerPort": 53, "protocol": "udp"}]);
    assert_eq!(own["portMappings"], ports);
    assert_eq!(
        own["mountPoints"],
        json!([{"sourceVolume": "shop_data", "containerPath": "/data", "readOnly": true}])
    );
    assert!(matches!(&warnings[..], [only] if only.starts_with("c.yml:12: container_name")));
}

#[test]
fn what_compose_has_and_we_lack_is_named() {
    let faults = [
        ("networks: [back]", "share one network"),
        ("environment: {DB_HOST: db}\n    network_mode: host", "call each other"),
        ("command: app --to redis://db/0\n    ports: ['53:53/udp']", "only single TCP ports"),
        ("platform: linux\n    stop_signal: SIGINT", "\"stop_signal\""),
        ("prots: [80]", "Did you mean ports?"),
        ("ports: ['127.0.0.1:80:80']", "127.0.0.1"),
        ("deploy: {placement: {}}", "deploy.placement"),
        ("user: ${UNSET_X:?who}", "UNSET_X must be set"),
    ];
    for (service, cause) in faults {
        let error = compose(service).unwrap_err();
        assert!(error.starts_with("c.yml:") && error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default()
    })]

    #[test]
    fn damage_is_accepted_or_placed_in_its_file(
        key in "(ports|volumes|tmpfs|command|devices|ulimits|healthcheck|extra_hosts|cpus|deploy)",
        noise in r#"[-\[\]{}:,$&*!"' 019a/=é\n]{0,12}"#,
        at in 0..CLEAN.len(),
    ) {
        let damaged = format!("{}{noise}{}", &CLEAN[..at], &CLEAN[at..]);
        for outcome in [load("c.yml", damaged.as_bytes()), load("c.json", damaged.as_bytes()), compose(&format!("{key}: {noise}"))] {
            prop_assert!(outcome.as_ref().err().is_none_or(|error| error.starts_with("c.")), "{outcome:?}");
        }
    }
}
