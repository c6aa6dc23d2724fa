//! Selects cgroups by a pattern for their paths or their names.

use std::fmt;
use std::str::FromStr;
use unhalted_model::cgroup::{iter_ancestors, normalize_path};
use unhalted_model::{CgroupName, Error, Result};
use wildmatch::WildMatch;

/// `*` stands for any text, and `?` for one character. A pattern also selects the descendants of what it matches.
#[derive(Clone, Debug)]
pub struct CgroupPattern {
    text: String,
    path: WildMatch,
    /// `None` if `text` is an absolute path.
    name: Option<WildMatch>,
}

impl FromStr for CgroupPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Error::bad_value("", "is not the path or the name of a cgroup"));
        }
        let name = (!text.starts_with('/')).then(|| WildMatch::new(text.trim_end_matches('/')));
        Ok(Self { text: text.into(), path: WildMatch::new(&normalize_path(text)), name })
    }
}

impl fmt::Display for CgroupPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl CgroupPattern {
    /// `get_name` returns the name of `path`, and is called only if that can make a difference.
    pub fn matches(&self, path: &str, get_name: impl FnOnce() -> CgroupName) -> bool {
        if iter_ancestors(path).any(|ancestor| self.path.matches(ancestor)) {
            return true;
        }
        let Some(pattern) = &self.name else { return false };
        let name = get_name();
        let fields = [&name.unit, &name.container, &name.pod, &name.namespace].into_iter().flatten();
        path.split('/').skip(1).chain(fields.map(|field| &**field)).any(|text| pattern.matches(text))
            || iter_ancestors(&format!("/{}", name.format_label(path)))
                .any(|label| !name.is_empty() && pattern.matches(&label[1..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_paths_and_names() {
        let [namespace, pod, container] = ["shop", "web-0", "app"].map(|text| Some(text.into()));
        let name = CgroupName { unit: None, container, pod, namespace };
        let matches =
            |text: &str| text.parse::<CgroupPattern>().unwrap().matches("/kubepods/pod1/abc", || name.clone());
        for text in ["/", "*", "/kubepods", " kubepods/pod?/ ", "/sys/fs/cgroup/kube*", "pod1", "web-*", "shop/web-0"] {
            assert!(matches(text), "{text}");
        }
        for text in ["/kube", "/pod1", "/shop", "web", "shop/web-1", "/kubepods/pod1/abc/d"] {
            assert!(!matches(text), "{text}");
        }
    }
}
