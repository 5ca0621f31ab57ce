//! Puts the reports of several nodes together.

use std::collections::{BTreeMap, BTreeSet};

use pvehatch_proto::v1::{Manifest, Report, ReportKind};

use crate::Error;

/// A failed report for each part of the manifest that has no report.
pub(super) fn failures(
    manifest: &Manifest,
    node: &str,
    reports: &[Report],
    error: &Error,
) -> Vec<Report> {
    let report = |kind: ReportKind, vmid, name: &str| Report {
        kind: kind.into(),
        vmid,
        name: name.to_owned(),
        node: node.to_owned(),
        error: Some(error.details().clone()),
        ..Report::default()
    };
    let images = manifest
        .images
        .keys()
        .map(|name| report(ReportKind::Image, None, name));
    let snippets = manifest
        .snippets
        .keys()
        .map(|name| report(ReportKind::Snippet, None, name));
    let containers = manifest
        .containers
        .keys()
        .map(|&vmid| report(ReportKind::Container, Some(vmid), ""));
    let vms = manifest
        .vms
        .keys()
        .map(|&vmid| report(ReportKind::Vm, Some(vmid), ""));
    let reported: BTreeSet<_> = reports.iter().map(place).collect();
    let all = images.chain(snippets).chain(containers).chain(vms);
    all.filter(|report| !reported.contains(&place(report)))
        .map(Report::concluded)
        .collect()
}

/// The manifest's order, whichever node finished first. What took two rounds gets one report.
pub(super) fn in_order(reports: Vec<Report>) -> Vec<Report> {
    let mut ordered = BTreeMap::<_, Report>::new();
    for report in reports {
        let (section, vmid, name) = place(&report);
        let node = vmid.is_none().then(|| report.node.clone());
        let key = (section, vmid, name.to_owned(), node);
        let report = match ordered.remove(&key) {
            Some(earlier) => earlier.joined(report),
            None => report,
        };
        ordered.insert(key, report);
    }
    ordered.into_values().collect()
}

fn place(report: &Report) -> (u8, Option<u32>, &str) {
    match report.kind() {
        ReportKind::Image => (0, None, &report.name),
        ReportKind::Snippet => (1, None, &report.name),
        ReportKind::Container => (2, report.vmid, ""),
        ReportKind::Vm | ReportKind::Unspecified => (3, report.vmid, ""),
    }
}
