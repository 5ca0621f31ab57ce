//! Mail to local root, which Proxmox turns into a notification of the type `system-mail`.

use pvehatch_model::error::Result;

use super::{Command, Host, Tool};

/// `message` has its headers. The recipient is in argv, so that no header can add another.
pub fn to_root(host: &Host, message: String) -> Result<()> {
    let command = Command::new(Tool::Sendmail)
        .args(["-i", "root"])
        .stdin(message);
    let output = host.query(&command)?;
    match output.code {
        0 => Ok(()),
        _ => Err(output.failure(&command)),
    }
}
