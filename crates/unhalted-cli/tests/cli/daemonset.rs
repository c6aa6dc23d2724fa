//! The DaemonSet manifest in `deploy/`.

use std::collections::BTreeSet;
use unhalted_collect::KUBELET_LOG_DIRECTORIES;
use yaml_rust2::{Yaml, YamlLoader};

const MANIFEST_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/daemonset.yaml");

/// Returns the specification of the DaemonSet's pod.
fn read_pod_spec() -> Yaml {
    let documents = YamlLoader::load_from_str(&std::fs::read_to_string(MANIFEST_PATH).unwrap()).unwrap();
    let spec = &documents.iter().find(|document| document["kind"].as_str() == Some("DaemonSet")).unwrap()["spec"];
    assert_eq!(
        spec["selector"]["matchLabels"].as_hash().unwrap(),
        spec["template"]["metadata"]["labels"].as_hash().unwrap()
    );
    spec["template"]["spec"].clone()
}

fn list_strings(sequence: &Yaml) -> Vec<&str> {
    sequence.as_vec().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

#[test]
fn host_mounts_are_the_directories_that_serve_reads() {
    let pod = read_pod_spec();
    let container = &pod["containers"][0];
    let arguments = list_strings(&container["args"]);
    let get_option_value = |option| arguments.windows(2).find(|pair| pair[0] == option).unwrap()[1];
    let mut host_paths = BTreeSet::new();
    for mount in container["volumeMounts"].as_vec().unwrap() {
        let volume = pod["volumes"].as_vec().unwrap().iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let mount_path = mount["mountPath"].as_str().unwrap();
        match volume["hostPath"]["path"].as_str() {
            Some(host_path) => {
                assert_eq!(mount_path, format!("{}{host_path}", get_option_value("--root")));
                assert_eq!(mount["readOnly"].as_bool(), Some(true), "{mount_path}");
                host_paths.insert(host_path.trim_start_matches('/'));
            }
            None => assert_eq!(mount_path, get_option_value("--dir")),
        }
    }
    assert_eq!(host_paths, ["proc", "sys"].into_iter().chain(KUBELET_LOG_DIRECTORIES).collect());
    let port = container["ports"][0]["containerPort"].as_i64().unwrap();
    assert_eq!(get_option_value("--listen"), format!(":{port}"));
}

#[test]
fn pod_has_only_the_documented_privileges() {
    let pod = read_pod_spec();
    let context = &pod["containers"][0]["securityContext"];
    assert_eq!(list_strings(&context["capabilities"]["drop"]), ["ALL"]);
    assert_eq!(list_strings(&context["capabilities"]["add"]), ["BPF", "PERFMON", "SETUID", "SETGID"]);
    assert_eq!(context["allowPrivilegeEscalation"].as_bool(), Some(false));
    assert_eq!(context["readOnlyRootFilesystem"].as_bool(), Some(true));
    assert_eq!(pod["automountServiceAccountToken"].as_bool(), Some(false));
    assert!(context["privileged"].is_badvalue() && pod["hostNetwork"].is_badvalue());
}
