//! Which versions of Proxmox's packages the agent needs, and which settings need a later one.

use pvehatch_model::Step;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::v1::{Diagnosis, DiagnosisCode};
use pvehatch_pve::GuestKind::{self, Container, Vm};
use pvehatch_pve::version::Version;
use pvehatch_pve::{Slot, props};

use self::Part::{Key, Property, Text};
use crate::Plan;

/// A package's installed version. `None` if dpkg does not say, and then Proxmox is left to judge.
pub type Installed<'a> = &'a dyn Fn(&str) -> Result<Option<Version>>;

/// The oldest with which the documented examples work, and what an older one lacks.
const OLDEST: [(&str, Version, &str); 3] = [
    (
        "libpve-storage-perl",
        Version::new(8, 2, 8),
        "storages cannot hold images for import",
    ),
    (
        "pve-container",
        Version::new(5, 2, 0),
        "devices cannot be passed through in every way",
    ),
    (
        "qemu-server",
        Version::new(8, 2, 7),
        "stored images cannot be imported",
    ),
];

/// What of a config key came with a version.
#[derive(Clone, Copy)]
enum Part {
    Key,
    Property(&'static str),
    /// A value that holds this text, with a name for it.
    Text(&'static str, &'static str),
}

/// By the packages' changelogs. The names are keys, or families of slots.
#[rustfmt::skip]
const SINCE: &[(GuestKind, &str, Part, Version)] = &[
    (Container, "dev",         Key,                    Version::new(5, 0, 7)),
    (Container, "dev",         Property("deny-write"), Version::new(5, 2, 0)),
    (Container, "mp",          Property("idmap"),      Version::new(6, 1, 6)),
    (Vm,        "ciupgrade",   Key,                    Version::new(8, 0, 2)),
    (Vm,        "hostpci usb", Property("mapping"),    Version::new(8, 0, 4)),
    (Vm,        "cpu",         Text("x86-64-v", "an x86-64-vN model"), Version::new(8, 0, 4)),
    (Vm,        "scsi",        Property("product"),    Version::new(8, 1, 0)),
    (Vm,        "scsi",        Property("vendor"),     Version::new(8, 1, 0)),
    (Vm,        "ide sata scsi virtio", Text(":import/", "a stored image"), Version::new(8, 2, 7)),
    (Vm,        "amd-sev",     Key,                    Version::new(8, 2, 7)),
    (Vm,        "virtiofs",    Key,                    Version::new(8, 3, 11)),
    (Vm,        "intel-tdx",   Key,                    Version::new(9, 0, 25)),
    (Vm,        "hostpci",     Property("driver"),     Version::new(9, 0, 25)),
];

const UPGRADE: &str = "to upgrade, run on the node: apt update && apt full-upgrade";

impl Part {
    fn is_in(self, value: &str) -> bool {
        match self {
            Key => true,
            Property(name) => props::split(value).any(|(it, _)| it == Some(name)),
            Text(text, _) => value.contains(text),
        }
    }

    fn name(self, key: &str) -> String {
        match self {
            Key => key.to_owned(),
            Property(name) | Text(_, name) => format!("{name} in {key}"),
        }
    }
}

/// Refuses a plan that writes what the installed Proxmox does not know yet.
pub fn check(plan: &Plan, installed: Installed<'_>) -> Result<()> {
    for step in &plan.steps {
        let (kind, changes) = match step {
            Step::SetConfig { kind, changes, .. } => (*kind, changes),
            Step::CreateVm { changes, .. } => (Vm, changes),
            _ => continue,
        };
        let package = match kind {
            Container => "pve-container",
            Vm => "qemu-server",
        };
        // Meeting the latest meets them all, so dpkg's list is read once and one upgrade is enough.
        let needs = changes
            .iter()
            .filter_map(|(key, (_, after))| Some((key, latest(kind, key, after.as_ref()?)?)));
        if let Some((key, (part, needed))) = needs.max_by_key(|(_, (_, version))| *version)
            && let Some(present) = installed(package)?.filter(|it| *it < needed)
        {
            let what = part.name(key);
            let message = format!("{what} needs {package} {needed}, and the node has {present}");
            let error = Error::new(Reason::Unsupported, message).hint(UPGRADE);
            return Err(error.at_path(&plan.origins.of(key)));
        }
    }
    Ok(())
}

/// The part of a value that came last.
fn latest(kind: GuestKind, key: &str, value: &str) -> Option<(Part, Version)> {
    let slot = key.parse::<Slot>().ok();
    let family = slot.as_ref().map_or(key, |slot| slot.family());
    let rows = SINCE.iter().filter(|(of, names, part, _)| {
        *of == kind && names.split(' ').any(|name| name == family) && part.is_in(value)
    });
    rows.map(|&(_, _, part, version)| (part, version))
        .max_by_key(|(_, version)| *version)
}

/// One for each package that is too old.
pub fn problems(installed: Installed<'_>) -> Vec<Diagnosis> {
    let diagnose = |(package, oldest, lack): (&str, Version, &str)| match installed(package) {
        Ok(present) => {
            let present = present.filter(|it| *it < oldest)?;
            let message = format!("{package} is {present}, and before {oldest} {lack}");
            Some(Diagnosis::warning(DiagnosisCode::NodeTooOld, package, message).fix(UPGRADE))
        }
        Err(error) => Some(crate::doctor::check_failed(package, &error)),
    };
    OLDEST.into_iter().filter_map(diagnose).collect()
}
