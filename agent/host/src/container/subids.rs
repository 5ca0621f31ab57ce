//! /etc/subuid and /etc/subgid, without which root cannot map an id of the host.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use pvehatch_model::container::Delegation;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::lxc::{IdKind, delegates, delegation};

use crate::Host;

impl Host {
    pub fn delegated_ids(&self, kind: IdKind) -> Result<String> {
        Ok(self.read_text(Delegation::file(kind))?.unwrap_or_default())
    }
}

impl Host {
    pub(crate) fn delegate(&self, ids: &Delegation) -> Result<()> {
        ids.ids().try_for_each(|(kind, id)| {
            let name = Delegation::file(kind);
            let _lock = ShadowLock::take(self, &name)?;
            let text = self.delegated_ids(kind)?;
            if delegates(&text, id) {
                return Ok(());
            }
            let gap = match text.is_empty() || text.ends_with('\n') {
                true => "",
                false => "\n",
            };
            let line = format!("{gap}{}\n", delegation(id));
            let mut options = OpenOptions::new();
            let file = options.create(true).append(true).mode(0o644);
            file.open(self.path(&name))
                .and_then(|mut file| file.write_all(line.as_bytes()).and(file.sync_data()))
                .map_err(|error| Error::io(format_args!("write {name}"), error))
        })
    }
}

/// The lock that `useradd` and `usermod` take: a file beside the real one, with its holder's id.
struct ShadowLock(std::path::PathBuf);

impl ShadowLock {
    fn take(host: &Host, name: &str) -> Result<Self> {
        let path = host.path(format!("{name}.lock"));
        let failed = |error| Error::io(format_args!("lock {name}"), error);
        let mut own = tempfile::NamedTempFile::new_in(host.path("/etc")).map_err(failed)?;
        write!(own, "{}\0", std::process::id()).map_err(failed)?;
        for _ in 0..500 {
            match std::fs::hard_link(own.path(), &path) {
                Ok(()) => return Ok(Self(path)),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(failed(error)),
            }
            let holder = std::fs::read_to_string(&path).unwrap_or_default();
            let holder = holder.trim_end_matches(['\0', '\n']).parse().ok();
            let probe = |pid| nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None);
            if holder.map(probe) == Some(Err(nix::errno::Errno::ESRCH)) {
                let _ = std::fs::remove_file(&path);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let message = format!("another program keeps holding {name}.lock");
        Err(Error::new(Reason::Busy, message))
    }
}

impl Drop for ShadowLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
