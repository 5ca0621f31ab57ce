//! Reads a file of /etc from a stopped container whose root is a disk.

use std::path::Path;
use std::time::Duration;

use pvehatch_model::Step;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::Approved;
use pvehatch_pve::Vmid;
use pvehatch_pve::lxc::IdKind;

use super::accounts::{MOST_BYTES, read_in_etc};
use crate::{Command, Host, Tool};

const DEBUGFS_TIME: Duration = Duration::from_secs(10);

impl Host {
    /// Without a lock, a mount or a write, from the ext4 that Proxmox makes. `None` if the volume
    /// has no device now.
    pub(super) fn read_in_disk(&self, disk: &Path, name: &str) -> Option<Vec<u8>> {
        let disk = Some(self.path(disk)).filter(|it| it.exists())?;
        // `-c` opens it read-only, and skips the bitmaps. A failed request prints nothing to stdout.
        let ask = |request: String| {
            let command = Command::new(Tool::Debugfs).args(["-c", "-R", &request]);
            let output = self
                .query(&command.arg(disk.display()).timeout(DEBUGFS_TIME))
                .ok()?;
            // Of output that is far too long only the end is kept, which the guest could choose.
            (output.code == 0 && output.stdout.len() as u64 <= MOST_BYTES).then_some(output.stdout)
        };
        // `stat` follows no link at the end of a path.
        inode_of(&ask("stat /etc".into())?, "directory")?;
        let inode = inode_of(&ask(format!("stat /etc/{name}"))?, "regular")?;
        ask(format!("cat <{inode}>")).map(String::into_bytes)
    }

    /// Performs [`Step::ReadAccounts`] in a helper, which unmounts even if the agent dies meanwhile.
    pub fn read_accounts(&self, approved: Approved) -> Result<Vec<u8>> {
        let (vmid, kind) = wanted(&approved)?;
        let helper = Command::new(Tool::Agent)
            .args(["helper", "read-accounts"])
            .arg(vmid);
        let helper = helper.args((kind == IdKind::Group).then_some("--groups"));
        // Its two tools must run out of time before it does.
        let output = self.run(&helper.timeout(self.tool_time.saturating_mul(3)))?;
        Ok(output.stdout.into_bytes())
    }

    /// What that helper does.
    pub fn mount_and_read_accounts(&self, approved: Approved) -> Result<Vec<u8>> {
        let (vmid, kind) = wanted(&approved)?;
        let (name, root) = (kind.file_name(), format!("/var/lib/lxc/{vmid}/rootfs"));
        let pct = |verb| self.run(&Command::new(Tool::Pct).arg(verb).arg(vmid));
        let mounted = match pct("mount") {
            // The lock is somebody else's, and so is any mount.
            Err(error) if matches!(error.reason(), Reason::GuestLocked | Reason::Busy) => {
                return Err(error);
            }
            mounted => mounted,
        };
        let file = mounted.map(|_| read_in_etc(self.path(root), name));
        // `pct mount` writes its lock first, and leaves it there if it fails.
        let unmounted = pct("unmount");
        let file = file?;
        unmounted?;
        let message = || format!("/etc/{name} is not a plain file of at most 1 MiB");
        file.ok_or_else(|| Error::new(Reason::PreconditionFailed, message()))
    }
}

fn wanted(approved: &Approved) -> Result<(Vmid, IdKind)> {
    match approved.steps() {
        [Step::ReadAccounts { vmid, kind }] => Ok((*vmid, *kind)),
        _ => Err(Error::internal("reading accounts was not approved")),
    }
}

/// The number of the inode that `stat` describes, if it is of this type and not too large.
fn inode_of(stat: &str, kind: &str) -> Option<u64> {
    let field = |name| stat.split_whitespace().skip_while(|it| *it != name).nth(1);
    let fits = kind == "directory" || field("Size:")?.parse::<u64>().ok()? <= MOST_BYTES;
    field("Inode:")?
        .parse()
        .ok()
        .filter(|_| fits && field("Type:") == Some(kind))
}
