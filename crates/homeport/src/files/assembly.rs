//! What `stack deploy` is given: a template, or a CDK cloud assembly.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use stacks::template::LARGEST_MIB;

/// Stages within stages.
const DEEPEST: usize = 8;
const LARGEST_MANIFEST_MIB: u32 = 256;

#[derive(Default)]
pub struct Stack {
    pub name: String,
    pub path: PathBuf,
    pub template: String,
    pub parameters: BTreeMap<String, String>,
    /// `None` if it has no say in them.
    pub tags: Option<BTreeMap<String, String>>,
    pub is_protected: Option<bool>,
    /// Each with the directory that its paths start from.
    pub images: Vec<(PathBuf, Value)>,
}

/// In the order in which they can be deployed.
pub fn load(path: &Path, names: &[String]) -> Result<Vec<Stack>> {
    if !path.is_dir() {
        ensure!(names.len() < 2, "a template is one stack, and has one --name");
        ensure!(path != "-" || !names.is_empty(), "a stack from standard input needs a --name");
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let own = file.split('.').next().unwrap_or_default().replace(['_', ' '], "-");
        let (name, template) =
            (names.first().cloned().unwrap_or(own), document::read_up_to(path, LARGEST_MIB)?);
        return Ok(vec![Stack { name, path: path.to_owned(), template, ..Stack::default() }]);
    }
    ensure!(
        path.join("manifest.json").exists(),
        "{} has no manifest.json: give the directory that `cdk synth` wrote",
        path.display()
    );
    let all = assembly(path, names, 0)?;
    if let Some(absent) = names.iter().find(|name| all.iter().all(|it| it.name != **name)) {
        let known = Vec::from_iter(assembly(path, &[], 0)?.into_iter().map(|it| it.name));
        bail!("{} has no stack {absent}, only {}", path.display(), known.join(", "));
    }
    ensure!(!all.is_empty(), "{} has no stacks", path.display());
    Ok(all)
}

fn assembly(directory: &Path, names: &[String], depth: usize) -> Result<Vec<Stack>> {
    ensure!(depth < DEEPEST, "{} is nested too deeply", directory.display());
    let manifest = json(&directory.join("manifest.json"))?;
    if let Some(key) = manifest["missing"][0]["key"].as_str() {
        bail!(
            "the app looks up {key}, which its context lacks: put the answer in cdk.context.json, or name the resource in the code"
        );
    }
    let artifacts = &manifest["artifacts"];
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    for (id, own) in artifacts.as_object().into_iter().flatten() {
        if own["type"] == "cdk:cloud-assembly" {
            all.extend(assembly(
                &directory.join(text(&own["properties"]["directoryName"])),
                names,
                depth + 1,
            )?);
        } else if names.is_empty() || names.iter().any(|it| it == stack_name(id, own)) {
            let mut unfinished = vec![(id.as_str(), false)];
            while let Some((id, are_needs_met)) = unfinished.pop() {
                if are_needs_met {
                    all.push(stack(directory, artifacts, id)?);
                } else if artifacts[id]["type"] == "aws:cloudformation:stack" && seen.insert(id) {
                    unfinished.push((id, true));
                    unfinished.extend(dependencies(&artifacts[id]).map(|it| (it, false)));
                }
            }
        }
    }
    Ok(all)
}

fn stack(directory: &Path, artifacts: &Value, id: &str) -> Result<Stack> {
    let (own, settings) = (&artifacts[id], &artifacts[id]["properties"]);
    let pairs = |name: &str| {
        settings[name]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, it)| (key.clone(), text(it).to_owned()))
            .collect()
    };
    let mut images = Vec::new();
    for assets in
        dependencies(own).map(|it| &artifacts[it]).filter(|it| it["type"] == "cdk:asset-manifest")
    {
        let listed = json(&directory.join(text(&assets["properties"]["file"])))?;
        images.extend(
            listed["dockerImages"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|it| (directory.to_owned(), it.1.clone())),
        );
    }
    let path = directory.join(text(&settings["templateFile"]));
    Ok(Stack {
        name: stack_name(id, own).to_owned(),
        template: document::read_up_to(&path, LARGEST_MIB)?,
        path,
        parameters: pairs("parameters"),
        tags: Some(pairs("tags")),
        is_protected: settings["terminationProtection"].as_bool(),
        images,
    })
}

fn stack_name<'a>(id: &'a str, artifact: &'a Value) -> &'a str {
    artifact["properties"]["stackName"].as_str().unwrap_or(id)
}

fn dependencies(artifact: &Value) -> impl Iterator<Item = &str> {
    artifact["dependencies"].as_array().into_iter().flatten().map(text)
}

fn json(path: &Path) -> Result<Value> {
    serde_json::from_str(&document::read_up_to(path, LARGEST_MANIFEST_MIB)?)
        .with_context(|| format!("{} is not valid JSON", path.display()))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
