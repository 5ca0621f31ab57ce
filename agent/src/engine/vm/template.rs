//! `qm template` sets the flag first, so one that was cut short leaves disks that take no linked clone.

use pvehatch_host::Host;
use pvehatch_model::Guest;
use pvehatch_model::error::Result;
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::Warning;
use pvehatch_pve::Slot;
use pvehatch_pve::qemu::{Medium, drives};

/// The slots of a template's own disks that should be base volumes, and are not.
pub(super) fn unconverted(host: &Host, guest: &Guest) -> Result<Vec<Slot>> {
    if !guest.config.main().flag("template") {
        return Ok(Vec::new());
    }
    let storages = host.storages()?;
    let disks = drives(guest.config.main()).filter(|(_, drive)| drive.medium() == Medium::Volume);
    let unconverted = disks.filter_map(|(key, drive)| {
        let id = drive.volume().filter(|id| !id.name().contains("base-"))?;
        let has_bases = storages.get(&id.storage())?.has_linked_clones()?;
        let is_own = storages.volume(&id).ok()?.owner == Some(guest.vmid);
        key.parse().ok().filter(|_| has_bases && is_own)
    });
    Ok(unconverted.collect())
}

/// For a template that pvehatch did not create, and so does not finish.
pub(super) fn warnings(host: &Host, guest: &Guest) -> Result<Vec<Warning>> {
    let vmid = guest.vmid;
    let warn = |slot| {
        let message = format!("{slot} of template {vmid} is no base volume, so linked clones fail");
        let hint = format!("to convert it, run on the node: qm template {vmid} --disk {slot}");
        WarningCode::TemplateUnfinished.warning(message).hint(hint)
    };
    Ok(unconverted(host, guest)?.into_iter().map(warn).collect())
}
