//! Finds pods and their containers in the file names of the kubelet's logs, which are alike for every runtime.

use super::files::{iter_file_names, limit_name};
use crate::Root;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use unhalted_model::CgroupName;
use unhalted_model::cgroup_ids::{SHORT_ID_LENGTH, is_hexadecimal};

/// It has a symlink `POD_NAMESPACE_CONTAINER-ID.log` for each container, whose target is in its pod's directory.
const CONTAINER_LOG_DIRECTORY: &str = "var/log/containers";
/// It has a directory `NAMESPACE_POD_UID` for each pod.
const POD_LOG_DIRECTORY: &str = "var/log/pods";
/// The directories under a [`Root`] that name the pods and containers of a Kubernetes node.
pub const KUBELET_LOG_DIRECTORIES: [&str; 2] = [CONTAINER_LOG_DIRECTORY, POD_LOG_DIRECTORY];

/// The last listing of both directories.
#[derive(Default)]
pub struct KubeletLogs {
    pub listing_time: Option<Instant>,
    /// By abbreviated id, because the kubelet truncates a long file name within the id.
    containers: FxHashMap<String, CgroupName>,
    /// By uid.
    pods: FxHashMap<String, CgroupName>,
}

impl KubeletLogs {
    /// Lists the directories, unless the last listing is less than `max_age` old.
    pub fn refresh(&mut self, root: &Root, now: Instant, max_age: Duration) {
        if self.listing_time.is_some_and(|time| now - time < max_age) {
            return;
        }
        *self = Self { listing_time: Some(now), ..Self::default() };
        self.pods.extend(iter_file_names(&root.join(POD_LOG_DIRECTORY)).filter_map(|name| parse_pod_directory(&name)));
        let directory = root.join(CONTAINER_LOG_DIRECTORY);
        for file_name in iter_file_names(&directory) {
            self.containers.extend(parse_container_link(&file_name));
            // Recent kubelets let only root list the pods' directories, but anyone can read a link's target.
            if let Ok(target) = directory.join(file_name).read_link() {
                self.pods.extend(target.iter().rev().nth(2).and_then(|name| parse_pod_directory(name.to_str()?)));
            }
        }
    }

    pub fn find_container(&self, id: &str) -> Option<CgroupName> {
        self.containers.get(id.get(..SHORT_ID_LENGTH)?).cloned()
    }

    pub fn find_pod(&self, uid: &str) -> Option<CgroupName> {
        self.pods.get(uid).cloned()
    }
}

/// Returns the abbreviated id and the name in `file_name`.
fn parse_container_link(file_name: &str) -> Option<(String, CgroupName)> {
    let (names, id) = file_name.strip_suffix(".log")?.rsplit_once('-')?;
    let short_id = id.get(..SHORT_ID_LENGTH).filter(|_| is_hexadecimal(id))?;
    let [pod, namespace, container] = split_fields(names)?.map(limit_name);
    Some((short_id.into(), CgroupName { unit: None, container: Some(container?), pod, namespace }))
}

/// Returns the uid and the name in `file_name`.
fn parse_pod_directory(file_name: &str) -> Option<(String, CgroupName)> {
    let [namespace, pod, uid] = split_fields(file_name)?;
    let name = CgroupName { pod: Some(limit_name(pod)?), namespace: limit_name(namespace), ..CgroupName::default() };
    Some((uid.into(), name))
}

/// Kubernetes allows no underscore in a name.
fn split_fields(text: &str) -> Option<[&str; 3]> {
    text.split('_').collect::<Vec<_>>().try_into().ok()
}
