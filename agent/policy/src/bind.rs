//! Folders of the node in a container, and the host's ids.

use pvehatch_model::container::{Delegation, NewFolder, SourceState};
use pvehatch_model::error::{Error, Reason};
use pvehatch_pve::config::Section;
use pvehatch_pve::lxc::Bind;
use pvehatch_pve::storage::{Content, Overlap};
use pvehatch_pve::{GuestKind, HostPath, Vmid, VolumeId};

use crate::Need;
use crate::action::sharing;
use crate::config::Handling;
use crate::judge::{Judge, Verdict};

impl Judge<'_> {
    /// A source that lies in a storage's content is judged as that content. Any other overlap needs
    /// the owner to approve this very mount.
    pub fn bind(&self, bind: &Bind, action: &str) -> Verdict {
        for area in self.facts.storage_areas(&())? {
            let Some(overlap) = area.overlap(bind.source.as_path()) else {
                continue;
            };
            let is_public = matches!(
                area.content,
                Content::Iso | Content::Vztmpl | Content::Import
            );
            let why = match overlap {
                Overlap::Volume(id) => {
                    self.folder_volume(&id, action)?;
                    continue;
                }
                Overlap::Within if is_public && bind.is_read_only() => {
                    self.require(Need::Storage(&area.storage), action)?;
                    continue;
                }
                Overlap::Within if is_public => {
                    "mount it read-only: whoever can write there can give a VM any file of the node"
                }
                Overlap::Within | Overlap::Holds => {
                    "mount a folder beside it: this opens other guests' data, and can amount to root"
                }
            };
            let action = format_args!(
                "{action}, because it overlaps the {} content of storage {}",
                area.content, area.storage
            );
            let approved = self
                .caller
                .require(Need::LxcLine(&bind.line().to_string()), action);
            return Ok(approved.map_err(|error| error.hint(format!("or {why}")))?);
        }
        Ok(())
    }

    /// Whoever can write to a privileged container's files can become its root.
    fn folder_volume(&self, id: &VolumeId, action: &str) -> Verdict {
        self.volume(id, true, action)?;
        let Some(owner) = self.facts.storages(&())?.volume(id)?.owner else {
            return Ok(());
        };
        match self.facts.guest(&owner)? {
            Some(guest)
                if guest.kind() == GuestKind::Container
                    && guest.config.main().flag("unprivileged") =>
            {
                Ok(())
            }
            Some(_) | None => self.require(
                Need::Privileged,
                format_args!("{action}, which is no unprivileged container's volume"),
            ),
        }
    }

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
        let areas = self.facts.storage_areas(&())?;
        if let Some(area) = areas
            .iter()
            .find(|it| it.overlap(folder.path.as_path()).is_some())
        {
            let why = format!(
                "it overlaps the {} content of storage {}",
                area.content, area.storage
            );
            return Err(self.caller.forbid(action(&folder.path), why).into());
        }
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
