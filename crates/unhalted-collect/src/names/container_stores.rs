//! Finds containers in the lists that Podman and CRI-O keep, and in the home directory of a rootless container's user.

use super::container_configs::{parse_runtime_name, read_docker_name};
use super::files::{read_json, read_regular_file};
use crate::Root;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use unhalted_model::CgroupName;

/// The second has the containers of a transient store.
const SYSTEM_STORAGE_DIRECTORIES: [&str; 2] = ["var/lib/containers/storage", "run/containers/storage"];
/// The second has the containers that are removed when they exit.
const LIST_FILES: [&str; 2] = ["overlay-containers/containers.json", "overlay-containers/volatile-containers.json"];

#[derive(Deserialize)]
struct ListEntry {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

struct Store {
    read_time: Instant,
    /// A user's `~/.local/share`.
    data_directory: Option<PathBuf>,
    /// By id.
    containers: FxHashMap<String, CgroupName>,
}

/// The last reading of each user's store, and under `None` of the system's.
#[derive(Default)]
pub struct ContainerStores(FxHashMap<Option<u32>, Store>);

impl ContainerStores {
    /// Searches the store of `user_id` for the container `id`. If it lacks that and is `max_age` old, it is read again.
    pub fn find_container(
        &mut self,
        root: &Root,
        id: &str,
        user_id: Option<u32>,
        now: Instant,
        max_age: Duration,
    ) -> Option<CgroupName> {
        let store = self.0.entry(user_id).or_insert_with(|| Store::read(root, user_id, now));
        if !store.containers.contains_key(id) && now - store.read_time >= max_age {
            *store = Store::read(root, user_id, now);
        }
        let read_rootless_docker_name = || read_docker_name(&store.data_directory.as_ref()?.join("docker"), id);
        store.containers.get(id).cloned().or_else(read_rootless_docker_name)
    }

    pub fn remove_older_than(&mut self, time: Instant) {
        self.0.retain(|_, store| store.read_time >= time);
    }
}

impl Store {
    fn read(root: &Root, user_id: Option<u32>, now: Instant) -> Self {
        let data_directory = user_id.and_then(|id| find_home_directory(root, id)).map(|home| home.join(".local/share"));
        let storage_directories: Vec<_> = match user_id {
            Some(_) => data_directory.iter().map(|directory| directory.join("containers/storage")).collect(),
            None => SYSTEM_STORAGE_DIRECTORIES.map(|directory| root.join(directory)).into(),
        };
        let paths = storage_directories.iter().flat_map(|directory| LIST_FILES.map(|file| directory.join(file)));
        let entries = paths.filter_map(|path| read_json::<Vec<ListEntry>>(&path)).flatten();
        let containers =
            entries.filter_map(|entry| Some((entry.id, parse_runtime_name(entry.names.first()?)?))).collect();
        Self { read_time: now, data_directory, containers }
    }
}

/// Reads the `etc/passwd` of `root`, because the C library would consult this process's own, or a daemon.
fn find_home_directory(root: &Root, user_id: u32) -> Option<PathBuf> {
    let bytes = read_regular_file(&root.join("etc/passwd"))?;
    String::from_utf8_lossy(&bytes).lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [_, _, id, _, _, home, _] if id.parse() == Ok(user_id) => Some(root.join(home.trim_start_matches('/'))),
        _ => None,
    })
}
