//! The size of each instance type: EC2's common families, and the operator's own.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use crate::{Invalid, attributes, require};

/// A generation's families, and its sizes in virtual CPUs.
const GENERATIONS: [(&str, &[u32]); 10] = [
    ("c4", &[2, 4, 8, 16]),
    ("m4", &[2, 4, 8, 16, 40, 64]),
    ("i3 r4", &[2, 4, 8, 16, 32, 64]),
    ("c5 c5d", &[2, 4, 8, 16, 36, 48, 72, 96]),
    ("c5a m5 m5a m5d m5n r5 r5a r5d r5n", &[2, 4, 8, 16, 32, 48, 64, 96]),
    ("c6a c6i m6a m6i r6a r6i", &[2, 4, 8, 16, 32, 48, 64, 96, 128]),
    ("c7i m7i r7i", &[2, 4, 8, 16, 32, 48, 64, 96, 192]),
    ("c7i-flex m7i-flex", &[2, 4, 8, 16, 32, 48, 64]),
    ("c7a m7a r7a", &[1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192]),
    ("c6g c7g c8g m6g m7g m8g r6g r7g r8g", &[1, 2, 4, 8, 16, 32, 48, 64]),
];
const BURSTABLE: [(&str, u32, u32); 7] = [
    ("nano", 2, 512),
    ("micro", 2, 1024),
    ("small", 2, 2048),
    ("medium", 2, 4096),
    ("large", 2, 8192),
    ("xlarge", 4, 16_384),
    ("2xlarge", 8, 32_768),
];

static OF_EC2: LazyLock<InstanceTypes> = LazyLock::new(|| {
    let mut types = BTreeMap::new();
    for family in ["t2", "t3", "t3a", "t4g"] {
        for (size, vcpus, memory_mib) in BURSTABLE {
            let vcpus = if family == "t2" && memory_mib < 4096 { 1 } else { vcpus };
            types.insert(format!("{family}.{size}"), InstanceType { vcpus, memory_mib });
        }
    }
    for (families, sizes) in GENERATIONS {
        for family in families.split(' ') {
            let per_vcpu = match &family[..1] {
                _ if family == "c4" => 1920,
                _ if ["i3", "r4"].contains(&family) => 7808,
                "c" => 2048,
                "m" => 4096,
                _ => 8192,
            };
            for &vcpus in sizes {
                let size = match vcpus {
                    1 => "medium".to_owned(),
                    2 => "large".to_owned(),
                    4 => "xlarge".to_owned(),
                    _ => format!("{}xlarge", vcpus / 4),
                };
                let memory_mib = vcpus * per_vcpu;
                types.insert(format!("{family}.{size}"), InstanceType { vcpus, memory_mib });
            }
        }
    }
    InstanceTypes(Arc::new(types))
});

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstanceType {
    pub vcpus: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
}

#[derive(Clone, PartialEq)]
pub struct InstanceTypes(Arc<BTreeMap<String, InstanceType>>);

impl InstanceType {
    pub fn cpu_units(self) -> u32 {
        self.vcpus.saturating_mul(1024)
    }
}

impl InstanceTypes {
    pub fn get(&self, name: &str) -> Result<InstanceType, Invalid> {
        self.0.get(name).copied().ok_or_else(|| {
            Invalid(format!(
                "The instance type '{name}' is not known. Define it in the file that the server's \
                 --instance-types names."
            ))
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}

impl Default for InstanceTypes {
    fn default() -> Self {
        OF_EC2.clone()
    }
}

/// The operator's JSON, which adds to EC2's types and outranks them.
impl FromStr for InstanceTypes {
    type Err = Invalid;

    fn from_str(json: &str) -> Result<Self, Invalid> {
        let example = r#"{"rack.large": {"vcpus": 16, "memoryMiB": 65536}}"#;
        let own: BTreeMap<String, InstanceType> =
            serde_json::from_str(json.trim_start_matches('\u{feff}'))
                .map_err(|error| Invalid(format!("{error}; expected JSON like {example}")))?;
        for (name, size) in &own {
            attributes::check(attributes::INSTANCE_TYPE, Some(name))?;
            require!(
                (1..=1 << 20).contains(&size.vcpus) && (1..=1 << 30).contains(&size.memory_mib),
                "the vcpus or the memoryMiB of {name} is zero, or beyond any machine"
            );
        }
        Ok(Self(Arc::new(BTreeMap::clone(&OF_EC2.0).into_iter().chain(own).collect())))
    }
}

impl std::fmt::Debug for InstanceTypes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} types", self.0.len())
    }
}

#[test]
fn sizes_are_those_of_ec2_unless_the_operator_says_otherwise() {
    let types: InstanceTypes = r#"{"t3.nano": {"vcpus": 1, "memoryMiB": 9}}"#.parse().unwrap();
    let sizes = ["t3.nano", "t2.small", "t3.medium", "m5.large", "c5.9xlarge", "r6g.medium"]
        .map(|name| types.get(name).map(|size| (size.vcpus, size.memory_mib)).unwrap());
    assert_eq!(sizes, [(1, 9), (1, 2048), (2, 4096), (2, 8192), (36, 73_728), (1, 8192)]);
    let older = ["c4.xlarge", "r4.large"].map(|name| types.get(name).unwrap().memory_mib);
    assert_eq!(older, [7680, 15_616]);
    assert!(types.get("m5.medium").is_err());
    assert!(r#"{"x": {"vcpus": 0, "memoryMiB": 9}}"#.parse::<InstanceTypes>().is_err());
}
