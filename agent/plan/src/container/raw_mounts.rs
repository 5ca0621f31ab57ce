//! Bind mounts as `lxc.mount.entry` lines.

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::HostPath;
use pvehatch_pve::lxc::{Bind, Mount, RawMount};

use super::draft::ContainerDraft;

pub(super) fn raws_at(draft: &ContainerDraft, target: &HostPath) -> Vec<RawMount> {
    let mut mounts = RawMount::all(draft.raw());
    mounts.retain(|mount| mount.target == *target);
    mounts
}

/// These options restrict a mount, and its raw line would be without them.
pub(super) fn refuse_loss(mount: &Mount) -> Result<()> {
    let is_restriction = |(key, _): &(&str, &str)| matches!(*key, "mountoptions" | "idmap");
    let Some((key, value)) = mount.props.iter().find(is_restriction) else {
        return Ok(());
    };
    let slot = mount.slot;
    let message = format!("{slot} has {key}={value}, which a raw mount would lose");
    Err(
        Error::new(Reason::PreconditionFailed, message).hint(format!(
            "to keep the slot, set `raw` to false; to do without the option, add {slot} to `delete`"
        )),
    )
}

pub(super) fn set_raw(
    draft: &mut ContainerDraft,
    source: &HostPath,
    target: &HostPath,
    read_only: bool,
) {
    let raws = raws_at(draft, target);
    if raws
        .iter()
        .any(|it| it.source == *source && it.read_only == read_only)
    {
        return;
    }
    let kept = raws.iter().find(|it| it.source == *source);
    let mut bind = kept
        .and_then(|it| Bind::parse(&it.line))
        .unwrap_or_else(|| Bind::new(source, target, false));
    bind.options
        .retain(|option| option != "ro" && option != "rw");
    bind.options.extend(read_only.then(|| "ro".to_owned()));

    draft.add_line(bind.line());
    raws.iter().for_each(|it| draft.remove_line(&it.line));
}
