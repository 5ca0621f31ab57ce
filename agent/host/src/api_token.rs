//! Proxmox's users and API tokens: read from their files, and changed through `pveum`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pvehatch_model::access::{AccessChange, Secret};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::access::{self, AccessConfig, Privilege, TokenId};

use super::{Command, Host, Tool};

/// Far more than a file of variables ever has.
const MOST_BYTES: u64 = 64 << 10;

fn token_command(verb: &str, id: &TokenId) -> Command {
    Command::new(Tool::Pveum).args(["user", "token", verb, id.user().as_str(), id.name()])
}

pub(crate) fn command(change: &AccessChange) -> Command {
    let pveum = Command::new(Tool::Pveum);
    match change {
        AccessChange::AddUser(user, comment) => pveum
            .args(["user", "add"])
            .arg(user)
            .option("comment", comment),
        AccessChange::Allow(user, path, roles) => pveum
            .args(["acl", "modify", path])
            .option("users", user)
            .option("roles", roles),
        // The secret that this prints is dropped. Reading it from Proxmox's file instead lets
        // a second run finish what a first one began.
        AccessChange::AddToken(id, comment) => token_command("add", id)
            .option("privsep", 0)
            .option("comment", comment)
            .option("output-format", "json"),
        AccessChange::RemoveToken(id) => token_command("remove", id),
    }
}

impl Host {
    pub fn access_config(&self) -> Result<AccessConfig> {
        // While /etc/pve is away, no file would read as "no users".
        self.members()?;
        let bytes = self.read_settled("/etc/pve/user.cfg")?.unwrap_or_default();
        Ok(AccessConfig::parse(&String::from_utf8_lossy(&bytes)))
    }

    /// The text of the SDN's list of VNets, which most nodes do not have.
    pub fn vnets_config(&self) -> Result<String> {
        Ok(self
            .read_text("/etc/pve/sdn/vnets.cfg")?
            .unwrap_or_default())
    }

    pub fn has_interface(&self, name: &str) -> bool {
        self.path("/sys/class/net").join(name).exists()
    }

    pub fn token_secret(&self, id: &TokenId) -> Result<Secret> {
        let bytes = self
            .read_settled("/etc/pve/priv/token.cfg")?
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let is_uuid = |text: &&str| {
            text.len() == 36 && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
        };
        let secret = access::stored_secret(&text, id).filter(is_uuid);
        secret
            .map(|secret| Secret::new(secret.to_owned()))
            .ok_or_else(|| {
                Error::new(
                    Reason::NotFound,
                    format!("/etc/pve/priv/token.cfg has no secret for {id}"),
                )
                .hint("replace the token with --rotate")
            })
    }

    /// The excessive privileges of a token, by Proxmox's own reckoning.
    pub fn excess_by_pveum(&self, id: &TokenId) -> Result<BTreeSet<&'static str>> {
        let command = token_command("permissions", id).option("output-format", "json");
        let output = self.query(&command)?;
        if output.code != 0 {
            return Err(output.failure(&command));
        }
        let by_path: BTreeMap<String, BTreeMap<String, serde_json::Value>> =
            serde_json::from_str(&output.stdout).map_err(|error| {
                Error::new(
                    Reason::CommandFailed,
                    format!("cannot read what `{command}` printed: {error}"),
                )
            })?;
        let is_held = |name: &&str| {
            by_path
                .iter()
                .any(|(path, held)| access::governs_nodes(path) && held.contains_key(*name))
        };
        Ok(Privilege::EXCESSIVE
            .map(Privilege::as_str)
            .into_iter()
            .filter(is_held)
            .collect())
    }
}

/// The file as it is, and whether its mode is 0600. Fails if none could be written there.
pub fn read_private(path: &Path) -> Result<Option<(Secret, bool)>> {
    let read = || {
        let metadata = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return fs::read_dir(folder_of(path)).map(|_| None);
            }
            other => other?,
        };
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let mut bytes = Vec::new();
        fs::File::open(path)?
            .take(MOST_BYTES)
            .read_to_end(&mut bytes)?;
        Ok(Some((
            Secret::new(String::from_utf8_lossy(&bytes).into()),
            is_private(&metadata),
        )))
    };
    read().map_err(|error| unwritable(path, error))
}

pub(crate) fn write_private(path: &Path, content: &Secret) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder_of(path))?;
        // /etc/pve, for one, ignores the mode and shows the file to the web server.
        if !is_private(&file.as_file().metadata()?) {
            return Err(io::Error::other(
                "its file system cannot keep a file private",
            ));
        }
        file.write_all(content.expose().as_bytes())?;
        file.as_file().sync_data()?;
        file.persist(path)
            .map(drop)
            .map_err(|failure| failure.error)
    };
    write().map_err(|error| unwritable(path, error))
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.permissions().mode() & 0o077 == 0
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("write {}", path.display()), cause)
        .hint("name another file with --output")
}
