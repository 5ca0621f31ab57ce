//! The edits of raw lines that a running container has yet to see.
//!
//! Proxmox keeps no pending section for raw lines, so the agent notes them for as long as the
//! container runs.

use pvehatch_model::Guest;
use pvehatch_model::container::RawEdit;
use pvehatch_model::error::Result;
use pvehatch_pve::Vmid;
use pvehatch_pve::config::RawLine;
use serde::{Deserialize, Serialize};

use crate::{Host, Scope, Stored};

#[derive(Serialize, Deserialize)]
struct Note {
    /// Which run of the container it is about.
    run: String,
    removed: Vec<String>,
    added: Vec<String>,
}

impl Stored for Note {
    const SCOPE: Scope = Scope::Node;
    const FOLDER: &str = "raw-lines/";
}

impl Host {
    /// What the agent has done to the raw lines since the container started.
    pub fn waiting_raw_edit(&self, vmid: Vmid) -> Result<RawEdit> {
        // The note only refines reports, so a damaged one must not stand in the way of a change.
        let Ok(Some(note)) = self.store::<Note>().load(vmid) else {
            return Ok(RawEdit::default());
        };
        if self.present_run(vmid)? != Some(note.run) {
            return Ok(RawEdit::default());
        }
        let lines = |texts: Vec<String>| texts.iter().flat_map(|text| text.parse()).collect();
        Ok(RawEdit {
            removed: lines(note.removed),
            added: lines(note.added),
        })
    }

    /// Comes before the edit, so that a crash cannot leave an edit without its note.
    pub(crate) fn note_raw_edit(&self, guest: &Guest, edit: &RawEdit) -> Result<()> {
        let Some(run) = self.present_run(guest.vmid)? else {
            return self.store::<Note>().remove(guest.vmid);
        };
        let present = guest.config.main().raw();
        let in_force = self.waiting_raw_edit(guest.vmid)?.undone(present);
        let next = edit.applied(present);
        let waiting = RawEdit::between(&in_force, &next);
        let texts = |lines: Vec<RawLine>| lines.iter().map(RawLine::to_string).collect();
        let note = Note {
            run,
            removed: texts(waiting.removed),
            added: texts(waiting.added),
        };
        self.store().save(guest.vmid, &note)
    }

    /// The boot, and the inode of LXC's command socket, which is new at each start.
    fn present_run(&self, vmid: Vmid) -> Result<Option<String>> {
        let sockets = self.read_text("/proc/net/unix")?.unwrap_or_default();
        let command = format!(" @/var/lib/lxc/{vmid}/command");
        // Connections to the socket are listed under its name too, but do not listen.
        let inode = sockets.lines().find_map(|line| {
            let mut columns = line.strip_suffix(&command)?.split_ascii_whitespace();
            (columns.nth(3)? == "00010000").then(|| columns.last())?
        });
        let boot = self.read_text("/proc/sys/kernel/random/boot_id")?;
        Ok(inode.map(|inode| format!("{} {inode}", boot.unwrap_or_default().trim())))
    }
}
