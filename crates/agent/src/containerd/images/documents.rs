//! The JSON of which an image is made. OCI's and Docker's differ in nothing that we read.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_with::{DefaultOnNull, serde_as};

use crate::containerd::api::{Descriptor, Labels, Result, refused};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// Docker's names for what this machine runs, the best first.
pub const ARCHITECTURES: [&str; 2] =
    if cfg!(target_arch = "aarch64") { ["arm64", "arm"] } else { ["amd64", "386"] };
/// From 1.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
const SIGRTMIN: u32 = 34;

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Document {
    Manifest(Manifest),
    Index(Index),
}

#[derive(Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Index {
    pub manifests: Vec<Entry>,
}

#[derive(Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub target: Descriptor,
    platform: Option<Platform>,
    #[serde(default)]
    pub annotations: Labels,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: String,
    #[serde(default)]
    variant: String,
}

impl Index {
    /// The plainest variant runs on every machine of its architecture.
    pub fn choose(self) -> Result<Descriptor> {
        let rank = |entry: &Entry| match &entry.platform {
            None => Some((ARCHITECTURES.len(), String::new())),
            Some(it) => ARCHITECTURES
                .iter()
                .position(|own| *own == it.architecture && it.os == "linux")
                .zip(Some(it.variant.clone())),
        };
        let best = self
            .manifests
            .into_iter()
            .filter_map(|it| Some((rank(&it)?, it.target)))
            .min_by(|a, b| a.0.cmp(&b.0));
        best.map(|it| it.1)
            .ok_or_else(|| refused(format!("no matching manifest for linux/{}", ARCHITECTURES[0])))
    }
}

#[serde_as]
#[derive(Deserialize)]
pub struct ImageFile {
    #[serde(default)]
    architecture: String,
    #[serde_as(as = "DefaultOnNull")]
    #[serde(default)]
    config: ImageConfig,
    pub rootfs: Layers,
}

#[serde_as]
#[derive(Deserialize)]
pub struct Layers {
    #[serde_as(as = "DefaultOnNull")]
    #[serde(default)]
    pub diff_ids: Vec<String>,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "serde_with::As::<DefaultOnNull>::deserialize")])]
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    pub user: String,
    pub env: Vec<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub working_dir: String,
    pub labels: Labels,
    pub volumes: BTreeMap<String, IgnoredAny>,
    stop_signal: String,
}

/// What a container needs of its image.
pub struct Unpacked {
    pub id: String,
    /// The snapshot that has all of its layers.
    pub top: String,
    pub is_of_32_bits: bool,
    pub config: ImageConfig,
}

impl ImageFile {
    pub fn foreign_architecture(&self) -> Option<&str> {
        Some(&*self.architecture).filter(|it| !it.is_empty() && !ARCHITECTURES.contains(it))
    }

    /// The name of each layer's snapshot, which stands for those below it too.
    pub fn chain(&self) -> Vec<String> {
        let mut all = Vec::<String>::new();
        for layer in &self.rootfs.diff_ids {
            all.push(
                all.last()
                    .map_or(layer.clone(), |below| sha256(format!("{below} {layer}").as_bytes())),
            );
        }
        all
    }

    pub fn unpacked(self, id: String) -> Unpacked {
        let top = self.chain().pop().unwrap_or_default();
        Unpacked {
            id,
            top,
            is_of_32_bits: self.architecture == ARCHITECTURES[1],
            config: self.config,
        }
    }
}

impl ImageConfig {
    pub fn stop_signal(&self) -> Result<u32> {
        let given = self.stop_signal.to_uppercase();
        let name = if given.is_empty() { "TERM" } else { given.trim_start_matches("SIG") };
        let named = SIGNALS.split(' ').zip(1..).find(|it| it.0 == name).map(|it| it.1);
        let real_time = name.strip_prefix("RTMIN").and_then(|it| {
            SIGRTMIN.checked_add(if it.is_empty() { 0 } else { it.parse().ok()? })
        });
        let number = named.or(real_time).or(name.parse().ok()).filter(|it| (1..=64).contains(it));
        number.ok_or_else(|| refused(format!("the image's STOPSIGNAL, {given}, is no signal")))
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", aws::hex(digest(&SHA256, bytes).as_ref()))
}

#[test]
fn an_index_gives_this_machines_image_and_a_signal_has_many_spellings() {
    let entry = |digest, architecture, variant| {
        let platform =
            serde_json::json!({"architecture": architecture, "os": "linux", "variant": variant});
        serde_json::json!({"mediaType": MANIFEST, "digest": digest, "size": 1, "platform": platform})
    };
    let [own, narrow] = ARCHITECTURES;
    let all = [
        entry("a", "unknown", ""),
        entry("b", narrow, ""),
        entry("c", own, "v9"),
        entry("d", own, ""),
    ];
    let choose = |all: &[_]| {
        serde_json::from_value::<Index>(serde_json::json!({"manifests": all})).unwrap().choose()
    };
    assert_eq!(choose(&all).unwrap().digest, "d");
    assert!(choose(&all[..1]).is_err());

    let signal = |text: &str| {
        ImageConfig { stop_signal: text.into(), ..Default::default() }.stop_signal().ok()
    };
    assert_eq!(
        ["", "SIGQUIT", "winch", "9", "SIGRTMIN+3", "0"].map(signal),
        [Some(15), Some(3), Some(28), Some(9), Some(37), None]
    );
}
