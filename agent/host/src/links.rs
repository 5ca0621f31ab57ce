//! Following links as the node would.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::Host;

/// As the kernel's own limit.
const MAX_LINKS: usize = 40;

/// The way to a path of the node.
pub(crate) struct Way {
    /// Each folder passed, with the name looked up in it.
    pub steps: Vec<(PathBuf, OsString)>,
    /// Where it ends on this machine. It need not exist.
    pub end: PathBuf,
}

/// Follows `path` as the node would, whose `/` is `root`.
pub(crate) fn follow(root: &Path, path: &Path) -> Way {
    let parts = |path: &Path| -> Vec<OsString> {
        let named = path
            .components()
            .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
        named
            .rev()
            .map(|part| part.as_os_str().to_owned())
            .collect()
    };
    let (mut steps, mut end, mut links) = (Vec::new(), root.to_owned(), 0);
    let mut ahead = parts(path);
    while let Some(name) = ahead.pop() {
        if name == ".." {
            if end != root {
                end.pop();
            }
            continue;
        }
        steps.push((end.clone(), name.clone()));
        end.push(name);
        if let Some(target) = fs::read_link(&end).ok().filter(|_| links < MAX_LINKS) {
            links += 1;
            end.pop();
            if target.is_absolute() {
                end = root.to_owned();
            }
            ahead.extend(parts(target.strip_prefix(root).unwrap_or(&target)));
        }
    }
    Way { steps, end }
}

impl Host {
    /// A path of the node with every link followed. It need not exist.
    pub(crate) fn resolved(&self, path: &Path) -> PathBuf {
        let end = follow(self.root(), path).end;
        Path::new("/").join(end.strip_prefix(self.root()).unwrap_or(&end))
    }
}
