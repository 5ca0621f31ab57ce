//! Whether images and snippets have anywhere to go, and whether bind roots keep clear of the storages.

use std::path::Path;

use pvehatch_proto::v1::{Diagnosis, DiagnosisCode as Code};
use pvehatch_pve::NodeName;
use pvehatch_pve::storage::{Area, Content, Storage};

/// `granted` are the caller's storages. A caller without any stores nothing, and so lacks nothing.
pub fn problems(granted: &[&Storage], node: &NodeName) -> Vec<Diagnosis> {
    let usable = || {
        granted
            .iter()
            .filter(|storage| !storage.disabled && storage.is_on(node))
    };
    let wanted = [
        (Content::Import, Code::StorageLacksImport, "disk images"),
        (Content::Snippets, Code::StorageLacksSnippets, "snippets"),
    ];
    let diagnose = |(content, code, what): (Content, Code, &str)| {
        if granted.is_empty() || usable().any(|storage| storage.holds(content)) {
            return None;
        }
        let name = content.as_str();
        let message = format!(
            "no storage in the grant has the content type {name}, so {what} cannot be stored"
        );
        Some(Diagnosis::warning(code, name, message).fix(match usable().find(|storage| storage.can_hold(content)) {
            Some(storage) => format!("on the node: {}", storage.command_to_enable(content)),
            None => "grant a file storage that has it, on the node: pvehatchd client edit NAME --add-storage local".to_owned(),
        }))
    };
    wanted.into_iter().filter_map(diagnose).collect()
}

/// One for each of a grant's bind roots that holds a storage's content, or lies in it.
pub fn overlapping_roots<'a>(
    roots: impl Iterator<Item = &'a str>,
    areas: &[Area],
) -> Vec<Diagnosis> {
    let diagnose = |root: &str| {
        let area = areas
            .iter()
            .find(|it| it.overlap(Path::new(root)).is_some())?;
        let message = format!(
            "the bind root {root} overlaps the storage {}, whose content needs more than the root to be mounted",
            area.storage
        );
        let diagnosis = Diagnosis::warning(Code::BindRootOverlapsStorage, root, message);
        Some(diagnosis.fix(format!(
            "grant folders that neither hold {} nor lie in it",
            area.path.display()
        )))
    };
    roots.filter_map(diagnose).collect()
}
