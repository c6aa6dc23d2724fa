//! Parses cgroup mounts (`mountinfo`) and the cgroups of a task (`/proc/PID/cgroup`).

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use unhalted_model::cgroup::is_outside_namespace;

/// One value for each of the two hierarchies that CPU time can be attributed to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hierarchies<T> {
    pub unified: T,
    /// The version 1 `cpu` controller.
    pub cpu: T,
}

impl<T: AsRef<str>> Hierarchies<Option<T>> {
    /// Selects the more specific path. Where both exist, quotas are set in `cpu`, but many tasks stay in its root.
    pub fn select_path(self) -> Option<T> {
        match self.cpu {
            Some(path) if path.as_ref() != "/" => Some(path),
            root => self.unified.or(root),
        }
    }
}

fn has_controller(controllers: &str, name: &str) -> bool {
    controllers.split(',').any(|controller| controller == name)
}

pub fn parse_membership(text: &str) -> Hierarchies<Option<&str>> {
    let find_path = |matches: fn(&str) -> bool| {
        let mut lines = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        lines.find(|(controllers, _)| matches(controllers)).map(|(_, path)| path)
    };
    Hierarchies { unified: find_path(str::is_empty), cpu: find_path(|controllers| has_controller(controllers, "cpu")) }
}

/// A mounted cgroup hierarchy, or a subtree of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// The path of the cgroup that appears at `point`, without a trailing slash: empty for the hierarchy's root.
    pub root: String,
    pub point: PathBuf,
}

/// Returns the mounts at or below `directory`.
pub fn parse_mounts(mountinfo: &str, directory: &Path) -> Hierarchies<Option<Mount>> {
    Hierarchies { unified: find_mount(mountinfo, directory, None), cpu: find_mount(mountinfo, directory, Some("cpu")) }
}

/// Returns the mount of the version 1 `controller` at or below `directory`, or for `None`, of the unified hierarchy.
/// Of several mounts, the one with the largest subtree is selected.
pub fn find_mount(mountinfo: &str, directory: &Path, controller: Option<&str>) -> Option<Mount> {
    let mut selected = None::<Mount>;
    for (fields, filesystem) in mountinfo.lines().filter_map(|line| line.split_once(" - ")) {
        match (&filesystem.split(' ').collect::<Vec<_>>()[..], controller) {
            (["cgroup2", ..], None) => {}
            (["cgroup", _, options], Some(name)) if has_controller(options, name) => {}
            _ => continue,
        }
        let Some(mount) = parse_mount(fields).filter(|mount| mount.point.starts_with(directory)) else { continue };
        // A later mount on the same point hides the earlier one.
        if selected
            .as_ref()
            .is_none_or(|earlier| earlier.point == mount.point || mount.root.len() <= earlier.root.len())
        {
            selected = Some(mount);
        }
    }
    selected
}

fn parse_mount(fields: &str) -> Option<Mount> {
    let unescape = |field: &str| {
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        escapes.iter().fold(field.to_owned(), |text, (escape, character)| text.replace(escape, character))
    };
    let mut fields = fields.split(' ').skip(3);
    let root = unescape(fields.next()?);
    // A root above this process's cgroup namespace has no visible name, so paths start at the mount point.
    let root = if is_outside_namespace(&root) { "" } else { root.trim_end_matches('/') };
    Some(Mount { root: root.to_owned(), point: unescape(fields.next()?).into() })
}

/// Converts a cgroup path to text. A byte that is not UTF-8 becomes an escape such as `\xe9`, so names stay distinct.
pub fn escape_path(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Reverses [`escape_path`]. Escapes of ASCII bytes, which systemd puts in names, are left as they are.
pub fn unescape_path(text: &str) -> OsString {
    let mut parts = text.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(|byte| !byte.is_ascii()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
            None => bytes.extend([b"\\x", part.as_bytes()].concat()),
        }
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use unhalted_model::cgroup::is_within;

    #[test]
    fn prefers_non_root_cpu_cgroup() {
        let select = |text| parse_membership(text).select_path();
        assert_eq!(select("0::/system.slice/a:b.service\n"), Some("/system.slice/a:b.service"));
        assert_eq!(select("3:cpuset:/x\n2:cpu,cpuacct:/docker/1\n0::/init.scope\n"), Some("/docker/1"));
        assert_eq!(select("2:cpu:/\n0::/init.scope\n"), Some("/init.scope"));
        assert_eq!(select("2:cpu:/\n"), Some("/"));
    }

    #[test]
    fn ignores_mounts_outside_root() {
        let text = "1 0 0:1 / /host/sys/fs/cgroup/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                    2 0 0:2 / /host/sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
                    3 0 0:3 / /sys/fs/cgroup rw - cgroup2 none rw\n";
        let cpu = Mount { root: String::new(), point: "/host/sys/fs/cgroup/cpu,cpuacct".into() };
        assert_eq!(parse_mounts(text, "/host/sys".as_ref()), Hierarchies { unified: None, cpu: Some(cpu) });
    }

    #[test]
    fn bind_mount_replaces_hidden_mount() {
        let text = "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 none rw\n\
                    2 1 0:1 /a\\040b /sys/fs/cgroup rw - cgroup2 none rw\n\
                    3 1 0:1 /a\\040b/c /sys/other rw - cgroup2 none rw\n";
        let expected = Mount { root: "/a b".into(), point: "/sys/fs/cgroup".into() };
        assert_eq!(parse_mounts(text, "/sys".as_ref()).unified, Some(expected));
    }

    #[test]
    fn cgroup_contains_only_descendants() {
        assert!(is_within("/a/b", "/a") && is_within("/a", "/a") && is_within("/a", "/") && is_within("/", "/"));
        assert!(!is_within("/ab", "/a") && !is_within("/..", "/") && !is_within("/../b", "/"));
    }

    #[test]
    fn escaping_round_trips() {
        let name = b"caf\xe9 \\x2d\xc3\xa9";
        assert_eq!(escape_path(name), "caf\\xe9 \\x2dé");
        assert_eq!(unescape_path(&escape_path(name)).into_vec(), name);
    }
}
