//! Settings that a guest does not have, and that bpg imports in a form that it cannot plan.

use hcl_edit::structure::{Block, Body};
use pvehatch_proto::v1::GuestKind;

use super::{Mender, literal};
use crate::bpg::is_set;

/// What becomes of an attribute that the import has written as null, 0 or false.
#[derive(Clone, Copy, PartialEq)]
enum Unset {
    /// bpg refuses to read it.
    Dropped,
    /// bpg would write its own default, and restart the guest for that.
    Ignored,
    /// Both.
    DroppedAndIgnored,
}

use Unset::{Dropped, DroppedAndIgnored, Ignored};

/// The block, or "" for none, and the attribute.
#[rustfmt::skip]
const CONTAINER: &[(&str, &str, Unset)] = &[
    ("cpu",               "units",     Dropped),
    ("disk",              "size",      DroppedAndIgnored),
    ("memory",            "dedicated", DroppedAndIgnored),
    ("network_interface", "bridge",    Ignored),
    ("operating_system",  "type",      Ignored),
];

#[rustfmt::skip]
const VM: &[(&str, &str, Unset)] = &[
    ("",                 "scsi_hardware",  Ignored),
    ("audio_device",     "driver",         Ignored),
    ("cpu",              "units",          Dropped),
    ("disk",             "size",           DroppedAndIgnored),
    ("initialization",   "datastore_id",   Ignored),
    ("memory",           "dedicated",      DroppedAndIgnored),
    ("memory",           "keep_hugepages", Dropped),
    ("operating_system", "type",           Ignored),
    ("rng",              "max_bytes",      DroppedAndIgnored),
    ("rng",              "period",         DroppedAndIgnored),
    ("serial_device",    "device",         Ignored),
    ("vga",              "type",           Ignored),
];

impl Mender<'_> {
    /// Has bpg leave unset what the guest does not set. Gives the entries for `ignore_changes`.
    pub(super) fn keep_unset(
        &mut self,
        kind: GuestKind,
        body: &Body,
        is_kept: &dyn Fn(&Block) -> bool,
    ) -> Vec<String> {
        let rows = match kind {
            GuestKind::Container => CONTAINER,
            _ => VM,
        };
        let mut ignore = Vec::new();
        for &(block, name, unset) in rows {
            let kept = body.get_blocks(block).filter(|it| is_kept(it)).enumerate();
            let parents = kept.map(|(index, it)| (format!("{block}[{index}].{name}"), &it.body));
            for (entry, parent) in parents.chain(block.is_empty().then(|| (name.into(), body))) {
                let Some(attribute) = parent.get_attribute(name) else {
                    continue;
                };
                let value = literal(&attribute.value);
                if is_set(&value) && value != 0 {
                    continue;
                }
                if unset != Ignored && !value.is_null() {
                    let message =
                        format!("dropped {block}.{name} = {value}, which bpg itself refuses");
                    self.drop(attribute, &message);
                }
                if unset != Dropped {
                    ignore.push(entry);
                }
            }
        }
        ignore
    }
}
