//! What one node has to do about a hold, so that its VM starts there and nothing is left behind.

use jiff::{SignedDuration, Timestamp};
use pvehatch_model::cloudinit::{Hold, HoldRecord, HoldUpkeep};
use pvehatch_pve::VolumeId;

/// A pin writes its hold before the config names it, and may wait long for `qm`.
const PIN_TIME: SignedDuration = SignedDuration::from_mins(10);

/// What this node has under a hold's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LocalCopy {
    Sound(Hold),
    /// There is no file, or one with other content.
    Lacking,
    /// The storage is not this node's, or does not answer.
    OutOfReach,
}

pub struct HoldState {
    pub volume: VolumeId,
    /// By any config, pending change or snapshot of the cluster.
    pub is_named: bool,
    pub record: Option<HoldRecord>,
    pub copy: LocalCopy,
    pub is_shared: bool,
    /// Its VM has been deleted, and a backup of it may yet be restored.
    pub may_be_restored: bool,
}

pub fn upkeep(hold: HoldState, now: Timestamp) -> Vec<HoldUpkeep> {
    let HoldState { volume, copy, .. } = hold;
    match (hold.is_named, hold.record, copy) {
        (true, None, LocalCopy::Sound(copy)) => vec![HoldUpkeep::SaveRecord(copy)],
        (true, Some(record), LocalCopy::Lacking) => {
            let recorded = Hold::found(&volume, record.content.as_bytes());
            Vec::from_iter(recorded.map(HoldUpkeep::WriteCopy))
        }
        // On shared storage it may be another cluster's.
        (false, None, LocalCopy::Sound(_)) if !hold.is_shared => {
            vec![HoldUpkeep::RemoveCopy(volume)]
        }
        (false, Some(record), copy) if now.duration_since(record.time) > PIN_TIME => {
            // Once the record has gone, no node would take a shared copy for this cluster's.
            let stays = hold.may_be_restored || hold.is_shared && copy == LocalCopy::OutOfReach;
            let copy =
                matches!(copy, LocalCopy::Sound(_)).then(|| HoldUpkeep::RemoveCopy(volume.clone()));
            copy.into_iter()
                .chain((!stays).then_some(HoldUpkeep::RemoveRecord(volume)))
                .collect()
        }
        _ => Vec::new(),
    }
}
