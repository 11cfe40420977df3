//! Reads the service models of the botocore release that `requirements.txt` pins.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde::Deserialize;

use crate::services::Service;

pub struct Release {
    pub version: String,
    data: PathBuf,
}

impl Release {
    pub fn installed(root: &Path) -> Result<Self> {
        let requirements = fs::read_to_string(root.join("requirements.txt"))?;
        let pinned = requirements
            .lines()
            .find_map(|line| line.strip_prefix("botocore=="))
            .context("requirements.txt does not pin botocore")?;
        let output = Command::new(root.join(".venv/bin/python"))
            .args(["-c", "import botocore as b; print(b.__version__, b.__path__[0])"])
            .output()
            .context("botocore is missing: run `make tools`")?;
        let output = String::from_utf8(output.stdout)?;
        let (version, path) = output.trim().split_once(' ').unwrap_or_default();
        ensure!(version == pinned, "botocore {pinned} is not installed: run `make tools`");
        Ok(Self { version: version.to_owned(), data: Path::new(path).join("data") })
    }

    pub fn model(&self, service: &Service) -> Result<Model> {
        let is_ours = service.model.ends_with(".json");
        let path = match is_ours {
            true => std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(service.model),
            false => self.data.join(service.model).join("service-2.json.gz"),
        };
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let text: Box<dyn std::io::Read> =
            if is_ours { Box::new(file) } else { Box::new(GzDecoder::new(file)) };
        let mut model: Model = serde_json::from_reader(BufReader::new(text))?;
        for (structure, member, kind) in service.private_members {
            let new = serde_json::from_str(r#"{"type": "structure"}"#)?;
            let shape = model.shapes.entry((*structure).to_owned()).or_insert(new);
            let reference = Reference { shape: (*kind).to_owned(), ..Reference::default() };
            shape.members.insert((*member).to_owned(), reference);
        }
        for name in service.open_enums {
            model.shapes.get_mut(*name).with_context(|| format!("no {name}"))?.values.clear();
        }
        Ok(model)
    }
}

#[derive(Deserialize)]
pub struct Model {
    pub metadata: Metadata,
    pub operations: BTreeMap<String, Operation>,
    pub shapes: BTreeMap<String, Shape>,
}

impl Model {
    pub fn shape(&self, name: &str) -> Result<&Shape> {
        self.shapes.get(name).with_context(|| format!("the model has no shape {name}"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub api_version: String,
    pub service_id: String,
    pub endpoint_prefix: String,
    pub signing_name: Option<String>,
    pub target_prefix: Option<String>,
    pub xml_namespace: Option<String>,
    pub protocols: Vec<String>,
}

#[derive(Deserialize)]
pub struct Operation {
    pub http: Http,
    pub input: Option<Reference>,
    pub output: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Http {
    pub method: String,
    pub request_uri: String,
    pub response_code: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub shape: String,
    pub location: Option<String>,
    pub location_name: Option<String>,
    pub query_name: Option<String>,
}

#[derive(Deserialize)]
pub struct Shape {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub members: BTreeMap<String, Reference>,
    #[serde(default)]
    pub required: Vec<String>,
    #[serde(default, rename = "enum")]
    pub values: Vec<String>,
    #[serde(default)]
    pub document: bool,
    /// The member that is the whole body.
    pub payload: Option<String>,
    /// A list's items, or a map's values.
    #[serde(alias = "value")]
    pub member: Option<Reference>,
}

impl Shape {
    pub fn is_structure(&self) -> bool {
        self.kind == "structure" && !self.document
    }

    pub fn is_enum(&self) -> bool {
        !self.values.is_empty()
    }
}
