//! The difference between two seeds, for people.

use pvehatch_model::cloudinit::Summary;
use pvehatch_pve::cloudinit::Part;
use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

use super::mask::masked_lines;

/// For each file, so that a response about many VMs stays small.
const MAX_LINES: usize = 60;
/// Comparing takes time by the square of this, where every line differs.
const MAX_COMPARED_LINES: usize = 2000;

/// A unified diff of the user data and the network data, with secrets masked.
pub(super) fn between(booted: &Summary, next: &Summary) -> String {
    let mut diff = String::new();
    let files = [
        (Part::User, &booted.user, &next.user),
        (Part::Network, &booted.network, &next.network),
    ];
    for (part, old, new) in files {
        if old.sha1 == new.sha1 {
            continue;
        }
        let name = next.format.path(part).unwrap_or(part.name());
        diff += &format!("--- {name} (booted)\n+++ {name} (next)\n");
        let mut lines = match (&old.text, &new.text) {
            (Some(old), Some(new))
                if old.lines().count().max(new.lines().count()) <= MAX_COMPARED_LINES =>
            {
                hunks(old, new)
            }
            _ => vec!["@@ differs, but is binary or was too long to keep @@".into()],
        };
        if lines.len() > MAX_LINES {
            let more = lines.len() - MAX_LINES;
            lines.truncate(MAX_LINES);
            lines.push(format!("@@ and {more} more lines @@"));
        }
        diff.extend(lines.iter().flat_map(|line| [line, "\n"]));
    }
    diff
}

/// Compares the real lines and shows the masked ones, so a changed secret still shows as changed.
fn hunks(old: &str, new: &str) -> Vec<String> {
    let (old_lines, new_lines): (Vec<_>, Vec<_>) = (
        old.split_inclusive('\n').collect(),
        new.split_inclusive('\n').collect(),
    );

    let ops = capture_diff_slices(Algorithm::Myers, &old_lines, &new_lines);
    let (old, new) = (masked_lines(old), masked_lines(new));
    let mut lines = Vec::new();
    for group in group_diff_ops(ops, 2) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else {
            continue;
        };
        let span = |start: usize, end: usize| format!("{},{}", start + 1, end - start);
        lines.push(format!(
            "@@ -{} +{} @@",
            span(first.old_range().start, last.old_range().end),
            span(first.new_range().start, last.new_range().end)
        ));
        for (tag, old_range, new_range) in group.iter().map(|op| op.as_tag_tuple()) {
            let mut show = |sign: char, shown: Option<&[String]>| {
                lines.extend(
                    shown
                        .into_iter()
                        .flatten()
                        .map(|line| format!("{sign}{line}")),
                );
            };
            if tag == DiffTag::Equal {
                show(' ', old.get(old_range));
            } else {
                show('-', old.get(old_range));
                show('+', new.get(new_range));
            }
        }
    }
    lines
}
