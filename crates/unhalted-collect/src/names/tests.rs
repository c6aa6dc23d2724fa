//! The resolver, on fake roots with the files of each runtime.

use super::*;
use serde_json::{Value, json};
use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};
use unhalted_testkit::{FakeRoot, needs_root, run_unprivileged};

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const UID: &str = "6f1c2d3e-0a1b-4c5d-8e9f-a0b1c2d3e4f5";
const SYSTEMD_POD: &str = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{ESCAPED_UID}.slice";
const CGROUPFS_POD: &str = "/kubepods/burstable/pod{UID}";
const DOCKER_CONFIG: &str = "var/lib/docker/containers/{ID}/config.v2.json";
const CONTAINERD_CONFIG: &str = "run/containerd/io.containerd.runtime.v2.task/k8s.io/{ID}/config.json";
const CRIO_CONFIG: &str = "run/containers/storage/overlay-containers/{ID}/userdata/config.json";

fn expand_ids(template: &str) -> String {
    template.replace("{ID}", ID).replace("{UID}", UID).replace("{ESCAPED_UID}", &UID.replace('-', "_"))
}

fn create_root() -> FakeRoot {
    FakeRoot::with_stat("")
}

fn create_root_with_json(file: &str, content: Value) -> FakeRoot {
    let root = create_root();
    root.write(&expand_ids(file), &expand_ids(&content.to_string()));
    root
}

fn create_resolver(root: &FakeRoot) -> CgroupNames {
    CgroupNames::new(&Root::new(root.path()).unwrap())
}

/// Creates the kubelet's symlink for the container `app` of the pod `pod` in the namespace `shop`.
fn add_log_link(root: &FakeRoot, pod: &str, id: &str) {
    let directory = root.path().join("var/log/containers");
    std::fs::create_dir_all(&directory).unwrap();
    let target = format!("/var/log/pods/shop_{pod}_{UID}/app/0.log");
    symlink(target, directory.join(format!("{pod}_shop_app-{id}.log"))).unwrap();
}

/// Asserts that the path `template` resolves to the display form `expected`, and is not pending.
#[track_caller]
fn assert_name(root: &FakeRoot, template: &str, expected: &str) {
    let path = expand_ids(template);
    let mut names = create_resolver(root);
    assert_eq!(names.resolve(&path).to_string(), expected, "{path}");
    assert!(!names.is_pending(&path), "{path}");
}

#[test]
fn log_links_name_containers_of_every_runtime_and_driver() {
    let root = create_root();
    add_log_link(&root, "web-0", ID);
    let expected = CgroupName {
        unit: None,
        container: Some("app".into()),
        pod: Some("web-0".into()),
        namespace: Some("shop".into()),
    };
    for template in [
        format!("{SYSTEMD_POD}/cri-containerd-{ID}.scope"),
        format!("{SYSTEMD_POD}/crio-{ID}.scope"),
        format!("{SYSTEMD_POD}/crio-{ID}.scope/container"),
        format!("{SYSTEMD_POD}/docker-{ID}.scope"),
        format!("{CGROUPFS_POD}/{ID}"),
        format!("{CGROUPFS_POD}/crio-{ID}"),
        "/system.slice/containerd.service/kubepods-pod{ESCAPED_UID}.slice:cri-containerd:{ID}".into(),
        "/../../kubepods-burstable-pod{ESCAPED_UID}.slice/cri-containerd-{ID}.scope".into(),
        "/../cri-containerd-{ID}.scope".into(),
        "/../{ID}".into(),
    ] {
        assert_eq!(create_resolver(&root).resolve(&expand_ids(&template)), expected, "{template}");
    }
}

#[test]
fn pod_cgroup_has_no_container() {
    let static_uid = "5d".repeat(16);
    let root = create_root();
    root.write(&format!("var/log/pods/shop_web-0_{UID}/app/0.log"), "");
    root.write(&format!("var/log/pods/kube-system_etcd-node1_{static_uid}/etcd/0.log"), "");
    let expected = CgroupName { pod: Some("web-0".into()), namespace: Some("shop".into()), ..CgroupName::default() };
    for template in [SYSTEMD_POD, CGROUPFS_POD, "/../../pod{UID}"] {
        assert_eq!(create_resolver(&root).resolve(&expand_ids(template)), expected, "{template}");
    }
    assert_name(&root, &format!("/kubepods.slice/kubepods-pod{static_uid}.slice"), "kube-system/etcd-node1");
}

#[test]
fn unprivileged_user_finds_pod_in_link_target() {
    if !needs_root() {
        return;
    }
    let root = create_root();
    add_log_link(&root, "web-0", ID);
    root.write(&format!("var/log/pods/shop_web-0_{UID}/app/0.log"), "");
    for (directory, mode) in [("", 0o755), ("var/log/pods", 0o700)] {
        std::fs::set_permissions(root.path().join(directory), Permissions::from_mode(mode)).unwrap();
    }
    run_unprivileged(|| {
        assert!(root.path().join("var/log/pods").read_dir().is_err());
        assert_name(&root, SYSTEMD_POD, "shop/web-0");
        assert_name(&root, &format!("{CGROUPFS_POD}/{ID}"), "shop/web-0/app");
    });
}

#[test]
fn truncated_link_name_matches_id_prefix() {
    let root = create_root();
    let pod = "p".repeat(220);
    add_log_link(&root, &pod, &ID[..21]);
    assert_name(&root, "/../{ID}", &format!("shop/{pod}/app"));
}

#[test]
fn conmon_and_sandbox_differ_from_application_container() {
    let root = create_root();
    add_log_link(&root, "web-0", ID);
    assert_name(&root, &format!("{SYSTEMD_POD}/crio-conmon-{ID}.scope"), "shop/web-0/conmon:app");
    assert_name(&root, &format!("{CGROUPFS_POD}/crio-conmon-{ID}"), "shop/web-0/conmon:app");
    // A sandbox has no log link.
    let sandbox = expand_ids(&format!("{CGROUPFS_POD}/{}", "5a".repeat(32)));
    assert_eq!(create_resolver(&root).resolve(&sandbox).to_string(), "shop/web-0/5a5a5a5a5a5a");
}

#[test]
fn reads_containerd_annotations() {
    let mut annotations = json!({
        "io.kubernetes.cri.container-type": "sandbox",
        "io.kubernetes.cri.sandbox-name": "web-0",
        "io.kubernetes.cri.sandbox-namespace": "shop",
    });
    let path = format!("{SYSTEMD_POD}/cri-containerd-{ID}.scope");
    assert_name(
        &create_root_with_json(CONTAINERD_CONFIG, json!({"annotations": annotations})),
        &path,
        "shop/web-0/POD",
    );

    annotations["io.kubernetes.cri.container-type"] = "container".into();
    annotations["io.kubernetes.cri.container-name"] = "app".into();
    let k3s_config = CONTAINERD_CONFIG.replace("run/", "run/k3s/");
    for file in [CONTAINERD_CONFIG, &k3s_config, "run/crun/{ID}/config.json"] {
        assert_name(&create_root_with_json(file, json!({"annotations": annotations})), &path, "shop/web-0/app");
    }
    let format_label = |(key, value): (&String, &Value)| format!("{key}={}", value.as_str().unwrap());
    let labels: Vec<_> = annotations.as_object().unwrap().iter().map(format_label).collect();
    for file in ["run/runc/{ID}/state.json", "run/containerd/runc/k8s.io/{ID}/state.json"] {
        assert_name(&create_root_with_json(file, json!({"config": {"labels": labels}})), &path, "shop/web-0/app");
    }
}

#[test]
fn reads_nerdctl_annotation() {
    let file = CONTAINERD_CONFIG.replace("k8s.io", "default");
    let root = create_root_with_json(&file, json!({"annotations": {"nerdctl/name": "cache"}}));
    assert_name(&root, "/system.slice/nerdctl-{ID}.scope", "cache");
    assert_name(&root, "/default/{ID}", "cache");
}

#[test]
fn reads_crio_annotations() {
    let container = json!({
        "io.kubernetes.cri-o.Name": "k8s_app_web-0_shop_{UID}_0",
        "io.kubernetes.cri.container-type": "container",
        "io.kubernetes.cri.container-name": "from-pod-annotation",
    });
    let sandbox = json!({
        "io.kubernetes.cri-o.Name": "k8s_web-0_shop_{UID}_0",
        "io.kubernetes.cri-o.ContainerName": "k8s_POD_web-0_shop_{UID}_0",
    });
    for (annotations, expected) in [(container, "shop/web-0/app"), (sandbox, "shop/web-0/POD")] {
        let root = create_root_with_json(CRIO_CONFIG, json!({"annotations": annotations}));
        assert_name(&root, &format!("{SYSTEMD_POD}/crio-{ID}.scope"), expected);
        assert_name(&root, &format!("{CGROUPFS_POD}/crio-{ID}"), expected);
    }
}

#[test]
fn reads_docker_config() {
    for (name, expected) in [("/shop_db_1", "shop_db_1"), ("/k8s_POD_web-0_shop_{UID}_2", "shop/web-0/POD")] {
        let root = create_root_with_json(DOCKER_CONFIG, json!({"ID": ID, "Name": name}));
        assert_name(&root, "/system.slice/docker-{ID}.scope", expected);
        assert_name(&root, "/docker/{ID}", expected);
    }
}

#[test]
fn reads_podman_lists() {
    let list = json!([{"id": "5a".repeat(32)}, {"id": ID, "names": ["db"]}]);
    for file in [
        "var/lib/containers/storage/overlay-containers/containers.json",
        "var/lib/containers/storage/overlay-containers/volatile-containers.json",
        "run/containers/storage/overlay-containers/volatile-containers.json",
    ] {
        let root = create_root_with_json(file, list.clone());
        assert_name(&root, "/machine.slice/libpod-{ID}.scope/container", "db");
        assert_name(&root, "/libpod_parent/libpod-{ID}", "db");
        assert_name(&root, "/machine.slice/libpod-conmon-{ID}.scope", "conmon:db");
        let name = create_resolver(&root).resolve(&expand_ids("/system.slice/db.service/libpod-payload-{ID}"));
        assert_eq!((name.unit.as_deref(), name.container.as_deref()), (Some("db.service"), Some("db")));
    }
}

#[test]
fn reads_rootless_containers_from_home_directory() {
    for (file, content, prefix) in [
        ("containers/storage/overlay-containers/containers.json", json!([{"id": ID, "names": ["db"]}]), "libpod"),
        ("docker/containers/{ID}/config.v2.json", json!({"Name": "/db"}), "docker"),
    ] {
        let root = create_root_with_json(&format!("home/ann/.local/share/{file}"), content);
        root.write("etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh");
        let path = format!("/user.slice/user-1000.slice/user@1000.service/user.slice/{prefix}-{ID}.scope");
        let expected = CgroupName { container: Some("db".into()), ..CgroupName::default() };
        assert_eq!(create_resolver(&root).resolve(&path), expected);
    }
}

#[test]
fn invalid_files_leave_abbreviated_id() {
    let oversized = json!({"Name": "/db", "Padding": "x".repeat(files::MAX_FILE_BYTES as usize)});
    let mut roots = Vec::from(
        [oversized, json!({"Name": 7}), json!({"Name": "/"}), json!([])]
            .map(|content| create_root_with_json(DOCKER_CONFIG, content)),
    );
    for is_fifo in [true, false] {
        let root = create_root();
        let path = root.path().join(expand_ids(DOCKER_CONFIG));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match is_fifo {
            true => rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RUSR).unwrap(),
            false => symlink("/dev/zero", &path).unwrap(),
        }
        roots.push(root);
    }
    for root in &roots {
        assert_eq!(create_resolver(root).resolve(&format!("/docker/{ID}")).to_string(), ID[..12]);
    }
}

#[test]
fn long_name_is_truncated() {
    let root = create_root_with_json(DOCKER_CONFIG, json!({"Name": "é".repeat(1_000)}));
    assert_name(&root, "/docker/{ID}", &"é".repeat(126));
}

#[test]
fn pending_name_is_retried_once_a_second() {
    let root = create_root();
    let mut names = create_resolver(&root);
    let path = expand_ids(&format!("{CGROUPFS_POD}/{ID}"));
    let start = Instant::now();
    let mut resolve_after = |elapsed_ms| {
        let now = start + Duration::from_millis(elapsed_ms);
        (names.resolve_entry(&path, now).0.to_string(), names.is_pending_at(&path, now))
    };
    let unresolved = (format!("{UID}/{}", &ID[..12]), true);
    assert_eq!(resolve_after(0), unresolved);
    add_log_link(&root, "web-0", ID);
    assert_eq!(resolve_after(999), unresolved);
    assert_eq!(resolve_after(1_000), ("shop/web-0/app".into(), false));
    std::fs::remove_dir_all(root.path().join("var")).unwrap();
    assert_eq!(resolve_after(40_000), ("shop/web-0/app".into(), false));
}

#[test]
fn pod_is_resolved_after_pending_timeout() {
    let root = create_root();
    let mut names = create_resolver(&root);
    let pod = expand_ids(CGROUPFS_POD);
    assert!(names.is_pending(&pod) && !names.is_pending("/demo"));
    let start = Instant::now();
    for elapsed_seconds in 0..=6 {
        let now = start + Duration::from_secs(elapsed_seconds);
        assert_eq!(names.resolve_entry(&pod, now).0.to_string(), UID);
        assert_eq!(names.is_pending_at(&pod, now), elapsed_seconds < 5);
    }
    // The pod's first container starts after a slow image pull, and causes a listing.
    add_log_link(&root, "web-0", ID);
    let now = start + Duration::from_secs(7);
    assert_eq!(names.resolve_entry(&pod, now).0.to_string(), UID);
    names.resolve_entry(&format!("{pod}/{ID}"), now);
    assert_eq!(names.resolve_entry(&pod, now).0.to_string(), "shop/web-0");
}

#[test]
fn directories_are_listed_only_for_unresolved_ids() {
    let root = create_root();
    add_log_link(&root, "web-0", ID);
    let mut names = create_resolver(&root);
    let start = Instant::now();
    names.resolve_entry("/system.slice/cron.service", start);
    assert_eq!(names.sources.kubelet_logs.listing_time, None);
    for index in 0..2_000 {
        names.resolve_entry(&format!("/docker/{index:064x}"), start + Duration::from_micros(400 * index));
    }
    for path in [expand_ids(CGROUPFS_POD), format!("/../{ID}")] {
        names.resolve_entry(&path, start + Duration::from_secs(10));
    }
    assert_eq!(names.sources.kubelet_logs.listing_time, Some(start));
}

#[test]
fn cache_is_bounded() {
    let root = create_root();
    let mut names = create_resolver(&root);
    let start = Instant::now();
    for index in 0..3 * MAX_ENTRY_COUNT as u64 {
        names.resolve_entry(&format!("/job{index}"), start + Duration::from_micros(index));
        assert!(names.entries.len() <= MAX_ENTRY_COUNT);
    }
    for interval_count in 1..=2 {
        names.resolve_entry("/demo", start + (EVICTION_INTERVAL + Duration::from_secs(1)) * interval_count);
    }
    assert_eq!(names.entries.len(), 1);
}

#[test]
fn collects_only_names_from_files() {
    let root = create_root_with_json(DOCKER_CONFIG, json!({"Name": "/db"}));
    let paths =
        [format!("/docker/{ID}"), format!("/docker/{}", "5a".repeat(32)), "/cron.service".into()].map(Arc::from);
    let map = create_resolver(&root).collect_names(paths.iter());
    assert_eq!(map.iter().map(|(path, _)| path).collect::<Vec<_>>(), [&paths[0]]);
}
