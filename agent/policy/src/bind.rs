//! Folders of the node in a container, and the host's ids.

use pvehatch_model::container::{Delegation, NewFolder, SourceState};
use pvehatch_model::error::{Error, Reason};
use pvehatch_pve::config::Section;
use pvehatch_pve::{HostPath, Vmid};

use crate::Need;
use crate::action::sharing;
use crate::config::Handling;
use crate::judge::{Judge, Verdict};

impl Judge<'_> {
    /// LXC opens a raw source by name at every start, following links. So the name must be one
    /// that only root can point elsewhere.
    pub fn raw_bind(&self, path: &HostPath, action: &str) -> Verdict {
        self.require(Need::ExactBind(path), action)?;
        let source = self.facts.bind_source(path)?;
        if let Some(folder) = &source.loose {
            let message =
                format!("{path} cannot be mounted raw: others than root can write to {folder}");
            return Err(Error::new(Reason::Forbidden, message)
                .hint("they could put a link in its place, which LXC would follow")
                .hint(format!(
                    "use a slot, or give {folder} to root with mode 0755"
                ))
                .into());
        }
        match source.state {
            SourceState::Folder | SourceState::Missing(_) => Ok(()),
            SourceState::Link(_) | SourceState::NotAFolder(_) => Err(self
                .caller
                .forbid(action, "a raw source must be a folder, and not a link")
                .into()),
        }
    }

    pub fn new_folder(&self, vmid: Vmid, _settings: &Section, folder: &NewFolder) -> Verdict {
        let action = |path: &HostPath| format!("create {path} for container {vmid}");
        self.require(Need::Bind(&folder.path), action(&folder.path))?;
        // Folders above the bind root are not created: its file system may not be mounted.
        if let SourceState::Missing(first) = &self.facts.bind_source(&folder.path)?.state {
            self.require(Need::Bind(first), action(first))?;
        }
        Ok(())
    }

    pub fn delegation(&mut self, vmid: Vmid, ids: &Delegation) {
        for (kind, id) in ids.ids() {
            let verdict = self.host_id(kind, id, &sharing(kind, id, vmid, Handling::Give));
            self.note(&Delegation::file(kind), verdict);
        }
    }
}
