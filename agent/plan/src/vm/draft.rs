//! What a VM's draft has beyond a container's: its mark, its seed drive and its pending changes.

use pvehatch_pve::qemu::{CreationMark, Drive, Medium, seed_drive};

use crate::reminder;

/// With the mark of a VM that is being made.
pub(super) type VmDraft<'a> = crate::draft::Draft<'a, Option<CreationMark>>;

impl VmDraft<'_> {
    /// The slot of the cloud-init drive.
    pub fn seed_slot(&self) -> Option<String> {
        seed_drive(&self.after).map(|(key, _)| key.to_owned())
    }

    /// `qm set` writes to the pending section and then applies that. On a stopped VM, a managed key
    /// that is still pending tells of a `qm set` that was cut short, so it is given again.
    pub fn reissue_pending(&mut self) {
        let Some(config) = self.config else { return };
        if config.is_hibernated() {
            if !self.pending_keys().is_empty() {
                self.warn_at(&[], crate::restart::resumes_without(self.vmid));
            }
            return;
        }
        for key in self.pending_keys() {
            // Proxmox frees a cloud-init volume whose slot is set again.
            let is_seed = |value| Drive::parse(&key, value).medium() == Medium::CloudInit;
            if !self.after.get(&key).is_some_and(is_seed) {
                self.before.put(&key, config.main().get(&key));
            }
        }
    }

    /// On a running VM, such a key waits for a restart.
    pub fn note_pending(&mut self) {
        if !self.pending_keys().is_empty() {
            self.warn_at(&[], reminder(self.kind, self.vmid));
        }
    }

    /// The managed keys that have the wanted value, but only as a pending one.
    fn pending_keys(&self) -> Vec<String> {
        let is_pending =
            |key: &&str| self.config.is_some_and(|it| it.is_pending(key)) && !self.differs(key);
        self.managed()
            .filter(is_pending)
            .map(str::to_owned)
            .collect()
    }
}
