//! Bind sources. Each is walked one folder at a time, by descriptor, following no link.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, openat, renameat2};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::geteuid;
use pvehatch_model::container::{BindSource, Folder, NewFolder, SourceState};
use pvehatch_model::error::{Error, Result};
use pvehatch_pve::HostPath;

use crate::Host;

impl Host {
    pub fn bind_source(&self, source: &HostPath) -> Result<BindSource> {
        let failed = |error| Error::io(format_args!("look at {source}"), error);
        let mut folder = File::open(self.root()).map_err(failed)?;
        let (mut walked, mut loose, mut folders) = (String::new(), Vec::new(), Vec::new());
        for name in names(source) {
            let above = folder.metadata().map_err(failed)?;
            // With an ACL, the group bits are its mask, so they show any entry that can write.
            if above.uid() != geteuid().as_raw() || above.mode() & 0o022 != 0 {
                loose.push((format!("/{walked}").parse()?, above.uid()));
            }
            walked = format!("{walked}/{name}");
            let state = match open_in(&folder, name, OFlag::O_PATH) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => SourceState::Missing,
                next => {
                    folder = next.map_err(failed)?;
                    match folder.metadata().map_err(failed)? {
                        file if file.is_dir() => {
                            let (uid, gid, mode) = (file.uid(), file.gid(), file.mode());
                            folders.push(Folder {
                                path: walked.parse()?,
                                uid,
                                gid,
                                mode,
                            });
                            continue;
                        }
                        file if file.is_symlink() => SourceState::Link,
                        _ => SourceState::NotAFolder,
                    }
                }
            };
            let state = state(walked.parse()?);
            return Ok(BindSource {
                state,
                loose,
                folders,
            });
        }
        let state = SourceState::Folder;
        Ok(BindSource {
            state,
            loose,
            folders,
        })
    }
}

fn create(new: &NewFolder, root: &Path) -> io::Result<()> {
    let mut folder = File::open(root)?;
    let mut names = names(&new.path).peekable();
    while let Some(name) = names.next() {
        let owner = names.peek().is_none().then_some((new.uid, new.gid));
        folder = match open_in(&folder, name, OFlag::O_DIRECTORY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => make(&folder, name, owner),
            opened => opened,
        }?;
    }
    Ok(())
}

/// The folder gets its name only once it has its owner, so that a rerun never finds it half made.
fn make(parent: &File, name: &str, owner: Option<(u32, u32)>) -> io::Result<File> {
    let temporary = format!(".pvehatch-{}", std::process::id());
    mkdirat(parent, &*temporary, Mode::S_IRWXU)?;
    let made = (|| {
        let folder = open_in(parent, &temporary, OFlag::O_DIRECTORY)?;
        // A guest that can write here could have renamed another folder into its place.
        let file = folder.metadata()?;
        if file.uid() != geteuid().as_raw() || file.mode() & 0o077 != 0 || file.nlink() > 2 {
            return Err(io::Error::other("the file system did not give it to root"));
        }
        if let Some((uid, gid)) = owner {
            fchown(&folder, Some(uid), Some(gid))?;
        }
        folder.set_permissions(PermissionsExt::from_mode(0o755))?;
        let rename = |flags| renameat2(parent, &*temporary, parent, name, flags);
        match rename(RenameFlags::RENAME_NOREPLACE) {
            // NFS and older ZFS lack the flag. Without it only an empty folder can be replaced.
            Err(Errno::EINVAL) => rename(RenameFlags::empty()),
            renamed => renamed,
        }?;
        Ok(folder)
    })();
    if made.is_err() {
        let _ = nix::unistd::unlinkat(parent, &*temporary, nix::unistd::UnlinkatFlags::RemoveDir);
    }
    made
}

impl Host {
    pub(crate) fn create_folder(&self, folder: &NewFolder) -> Result<()> {
        create(folder, self.root()).map_err(|error| {
            let NewFolder { path, uid, gid } = folder;
            match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ELOOP | Errno::ENOTDIR) => Error::invalid(format!(
                    "cannot create {path}: a part of it is now a link or a file"
                )),
                _ => Error::io(format_args!("create {path} for {uid}:{gid}"), error),
            }
        })
    }
}

fn names(path: &HostPath) -> impl Iterator<Item = &str> {
    path.as_str().split('/').filter(|name| !name.is_empty())
}

/// Opens one name in a folder, and never what a link of that name points at.
pub(super) fn open_in(folder: &File, name: &str, flags: OFlag) -> io::Result<File> {
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?.into())
}
