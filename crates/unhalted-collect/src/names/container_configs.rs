//! Reads the name of one container from the file in which a runtime keeps its configuration.

use super::files::{limit_name, read_json};
use crate::Root;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;
use unhalted_model::CgroupName;

/// The name that Docker and CRI-O give to a pod's sandbox.
const SANDBOX_NAME: &str = "POD";
const DOCKER_DATA_DIRECTORY: &str = "var/lib/docker";
/// Each OCI configuration is at `DIRECTORY/ID/FILE`.
const OCI_CONFIG_LOCATIONS: [(&str, &str); 5] = [
    ("run/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json"),
    ("run/containerd/io.containerd.runtime.v2.task/default", "config.json"),
    ("run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json"),
    ("run/containers/storage/overlay-containers", "userdata/config.json"),
    ("run/crun", "config.json"),
];
/// Each state is at `DIRECTORY/ID/state.json`. These stay the same when a runtime's own directories are moved.
const RUNC_STATE_DIRECTORIES: [&str; 2] = ["run/runc", "run/containerd/runc/k8s.io"];

#[derive(Deserialize)]
struct OciConfig {
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct RuncState {
    config: RuncConfig,
}

#[derive(Deserialize)]
struct RuncConfig {
    /// The annotations, as `KEY=VALUE`.
    labels: Vec<String>,
}

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(rename = "Name")]
    name: String,
}

/// Returns the name of the container `id`, which must be hexadecimal, from the first file that has it.
pub fn read_name(root: &Root, id: &str) -> Option<CgroupName> {
    let read_oci_name = |(directory, file): (&str, &str)| {
        let config: OciConfig = read_json(&root.join(directory).join(id).join(file))?;
        parse_annotations(|key| config.annotations.get(key).map(String::as_str))
    };
    let read_runc_name = |directory: &str| {
        let state: RuncState = read_json(&root.join(directory).join(id).join("state.json"))?;
        parse_annotations(|key| state.config.labels.iter().find_map(|label| label.strip_prefix(key)?.strip_prefix('=')))
    };
    read_docker_name(&root.join(DOCKER_DATA_DIRECTORY), id)
        .or_else(|| OCI_CONFIG_LOCATIONS.into_iter().find_map(read_oci_name))
        .or_else(|| RUNC_STATE_DIRECTORIES.into_iter().find_map(read_runc_name))
}

pub fn read_docker_name(data_directory: &Path, id: &str) -> Option<CgroupName> {
    let config: DockerConfig = read_json(&data_directory.join("containers").join(id).join("config.v2.json"))?;
    parse_runtime_name(config.name.trim_start_matches('/'))
}

/// Parses a runtime's `name` for a container. For a pod's, Docker and CRI-O use `k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT`.
pub fn parse_runtime_name(name: &str) -> Option<CgroupName> {
    match name.splitn(7, '_').collect::<Vec<_>>()[..] {
        ["k8s", container, pod, namespace, _, attempt, ..] if attempt.parse::<u32>().is_ok() => {
            create_name(container, pod, namespace)
        }
        _ => create_name(name, "", ""),
    }
}

fn parse_annotations<'a>(get_value: impl Fn(&str) -> Option<&'a str>) -> Option<CgroupName> {
    // CRI-O copies a pod's own annotations, which could imitate containerd's, so its keys come first. Only a sandbox
    // has `ContainerName`, and its `Name` is that of the pod.
    let runtime_name_keys = ["io.kubernetes.cri-o.ContainerName", "io.kubernetes.cri-o.Name", "nerdctl/name"];
    if let Some(name) = runtime_name_keys.into_iter().find_map(&get_value) {
        return parse_runtime_name(name);
    }
    let container = match get_value("io.kubernetes.cri.container-type")? {
        "sandbox" => SANDBOX_NAME,
        _ => get_value("io.kubernetes.cri.container-name")?,
    };
    let [pod, namespace] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.cri.sandbox-namespace"].map(get_value);
    create_name(container, pod.unwrap_or_default(), namespace.unwrap_or_default())
}

/// Returns `None` if `container` is empty. An empty `pod` or `namespace` is unknown.
fn create_name(container: &str, pod: &str, namespace: &str) -> Option<CgroupName> {
    let container = Some(limit_name(container)?);
    Some(CgroupName { unit: None, container, pod: limit_name(pod), namespace: limit_name(namespace) })
}
