//! Parses the systemd unit, the container id and the pod uid in a cgroup's path.
//!
//! Each component is parsed on its own, because a path that is relative to a cgroup namespace lacks the outer ones.

use crate::CgroupName;

const CONTAINER_ID_LENGTH: usize = 64;
/// The length to which the runtimes abbreviate a container id.
pub const SHORT_ID_LENGTH: usize = 12;
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
/// What a runtime puts before the id. Docker and containerd add nothing with the cgroupfs driver.
const CONTAINER_PREFIXES: [&str; 7] = ["", "cri-containerd", "crio", "docker", "libpod", "libpod-payload", "nerdctl"];
const CONMON_PREFIXES: [&str; 2] = ["crio-conmon", "libpod-conmon"];

/// The identifiers in a path. Where containers or pods are nested, they are those of the innermost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupIds<'a> {
    /// With systemd's escapes.
    unit: Option<&'a str>,
    pub container_id: Option<&'a str>,
    /// Whether the cgroup is that of conmon, the process that monitors the container.
    pub is_conmon: bool,
    /// The uid of a Kubernetes pod.
    pub pod_uid: Option<String>,
    podman_pod_id: Option<&'a str>,
    /// The user whose slice contains the cgroup, and who therefore owns a rootless container.
    pub user_id: Option<u32>,
    /// The part of the path below the container or the pod, or else below the unit. It is empty or starts with `/`.
    pub subpath: &'a str,
}

impl<'a> CgroupIds<'a> {
    pub fn parse(path: &'a str) -> Self {
        let mut ids = Self::default();
        let mut remainder = path;
        let mut parent = "";
        while let Some(components) = remainder.strip_prefix('/') {
            let component;
            (component, remainder) = components.split_at(components.find('/').unwrap_or(components.len()));
            ids.user_id = ids.user_id.or_else(|| component.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok());
            if ids.parse_runtime_component(component, parent) {
                ids.subpath = remainder;
            } else if is_unit(component, remainder.is_empty()) {
                ids.unit = Some(component);
                if !ids.has_runtime_id() && ids.podman_pod_id.is_none() {
                    ids.subpath = remainder;
                }
            }
            parent = component;
        }
        ids
    }

    /// Whether the path has a container id or a pod uid, for which a runtime's files can have a name.
    pub fn has_runtime_id(&self) -> bool {
        self.container_id.is_some() || self.pod_uid.is_some()
    }

    /// Returns the name that the path alone gives, in which ids stand for the container and the pod.
    pub fn to_name(&self) -> CgroupName {
        let podman_pod = self.podman_pod_id.map(|id| &id[..SHORT_ID_LENGTH]);
        CgroupName {
            unit: self.unit.map(|unit| unescape_unit(unit).into()),
            container: self.container_id.map(|id| self.format_container(&id[..SHORT_ID_LENGTH]).into()),
            pod: self.pod_uid.as_deref().or(podman_pod).map(Into::into),
            namespace: None,
        }
    }

    /// Returns the value of [`CgroupName::container`], given the `name` of the container with this id.
    pub fn format_container(&self, name: &str) -> String {
        // No runtime allows a colon in a container's name.
        if self.is_conmon { format!("conmon:{name}") } else { name.into() }
    }

    /// Takes the ids from `component`, and returns whether it has any.
    fn parse_runtime_component(&mut self, component: &'a str, parent: &str) -> bool {
        // runc's cgroupfs driver uses containerd's `slice:prefix:id` as one directory name.
        let (pod_part, container_part) = component.split_once(':').unwrap_or((component, component));
        let pod_uid = parse_pod_uid(pod_part);
        let podman_pod_id = parse_podman_pod_id(component, parent);
        let is_pod = pod_uid.is_some() || podman_pod_id.is_some();
        if is_pod {
            *self = Self { pod_uid, podman_pod_id, user_id: self.user_id, ..Self::default() };
        }
        let Some((id, is_conmon)) = parse_container_id(container_part).filter(|_| podman_pod_id.is_none()) else {
            return is_pod;
        };
        self.container_id = Some(id);
        self.is_conmon = is_conmon;
        // A container's scope is a unit of its own, whose name only repeats the id.
        self.unit.take_if(|_| component.ends_with(".scope"));
        true
    }
}

/// Whether `text` consists of lower-case hexadecimal digits.
pub fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_container_id(text: &str) -> bool {
    text.len() == CONTAINER_ID_LENGTH && is_hexadecimal(text)
}

/// A slice only groups other units, so it names no cgroup but its own.
fn is_unit(component: &str, is_last: bool) -> bool {
    UNIT_SUFFIXES.iter().any(|suffix| component.ends_with(suffix)) || is_last && component.ends_with(".slice")
}

/// Returns the id in `component`, and whether the cgroup is conmon's.
fn parse_container_id(component: &str) -> Option<(&str, bool)> {
    let stem = component.strip_suffix(".scope").unwrap_or(component);
    let (prefix, id) = stem.rsplit_once(['-', ':']).unwrap_or(("", stem));
    let is_conmon = CONMON_PREFIXES.contains(&prefix);
    (is_container_id(id) && (is_conmon || CONTAINER_PREFIXES.contains(&prefix))).then_some((id, is_conmon))
}

/// Parses the kubelet's `podUID`, or `kubepods-QOS-podUID.slice`, whose uid has underscores in place of dashes.
fn parse_pod_uid(component: &str) -> Option<String> {
    let uid = match component.strip_suffix(".slice") {
        Some(stem) => stem.rsplit_once("-pod")?.1,
        None => component.strip_prefix("pod")?,
    };
    // The uid of a static pod is a hash without separators.
    (matches!(uid.len(), 32 | 36) && uid.split(['-', '_']).all(is_hexadecimal)).then(|| uid.replace('_', "-"))
}

fn parse_podman_pod_id<'a>(component: &'a str, parent: &str) -> Option<&'a str> {
    let id = match component.strip_suffix(".slice") {
        Some(stem) => stem.rsplit_once("libpod_pod_")?.1,
        None => (parent == "libpod_parent").then_some(component)?,
    };
    is_container_id(id).then_some(id)
}

/// Decodes the `\xNN` escapes in `unit`, and removes the underscore that systemd puts before a reserved name.
fn unescape_unit(unit: &str) -> String {
    let unit = unit.strip_prefix('_').unwrap_or(unit);
    let mut parts = unit.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).filter(|digits| is_hexadecimal(digits)).map(|digits| u8::from_str_radix(digits, 16)) {
            Some(Ok(byte)) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
            _ => bytes.extend([b"\\x", part.as_bytes()].concat()),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| unit.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_innermost_unit() {
        for (path, expected) in [
            ("/system.slice/nginx.service", Some("nginx.service")),
            ("/system.slice/systemd-udevd.service/udev", Some("systemd-udevd.service")),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/app-a\\x2db.scope", Some("app-a-b.scope")),
            ("/system.slice/caf\\xc3\\xa9.service", Some("café.service")),
            ("/system.slice/caf\\xe9\\x.service", Some("caf\\xe9\\x.service")),
            ("/system.slice/_cpu.service", Some("cpu.service")),
            ("/../../cron.service", Some("cron.service")),
            ("/system.slice", Some("system.slice")),
            ("/system.slice/demo", None),
            ("/demo", None),
            ("/", None),
            ("", None),
        ] {
            let expected = CgroupName { unit: expected.map(Into::into), ..CgroupName::default() };
            assert_eq!(CgroupIds::parse(path).to_name(), expected, "{path}");
        }
    }

    #[test]
    fn rejects_malformed_ids() {
        let id = "0a".repeat(32);
        for path in [
            format!("/docker/{}", &id[1..]),
            format!("/docker/{}", "é".repeat(32)),
            format!("/backup-{id}"),
            format!("/crio-{id}.mount"),
            "/kubepods/podcast".into(),
            "/kubepods.slice/kubepods-burstable.slice".into(),
        ] {
            assert!(!CgroupIds::parse(&path).has_runtime_id(), "{path}");
        }
    }

    #[test]
    fn nested_pod_replaces_outer_container() {
        let uid = "1b".repeat(16);
        let path = format!("/docker/{}/kubepods/pod{uid}", "0a".repeat(32));
        assert_eq!(CgroupIds::parse(&path).to_name(), CgroupName { pod: Some(uid.into()), ..CgroupName::default() });
    }

    #[test]
    fn podman_pod_is_not_a_container() {
        let id = "0a".repeat(32);
        for path in [format!("/libpod_parent/{id}"), format!("/machine.slice/machine-libpod_pod_{id}.slice")] {
            let expected = CgroupName { pod: Some(id[..12].into()), ..CgroupName::default() };
            assert_eq!(CgroupIds::parse(&path).to_name(), expected, "{path}");
        }
    }
}
