//! Where an identity is kept, and how it is written: whole or not at all, for its owner alone.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{ErrorReason, OidcLogin, Warning};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::{Contexts, Identity};
use crate::{Error, Result, job, read_input};

const MAX_BYTES: usize = 1 << 20;
/// More than an identity takes, in a cluster of any size that Proxmox supports.
const RESERVED_BYTES: usize = 32 << 10;

const IDENTITY: &str = "PVEHATCH_IDENTITY";
const OIDC: &str = "PVEHATCH_OIDC";
const CONTEXT: &str = "PVEHATCH_CONTEXT";
const CONFIG: &str = "PVEHATCH_CONFIG";

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|it| !it.is_empty())
}

/// Where a client's identity comes from.
#[derive(Clone)]
pub enum IdentitySource {
    /// A file, which is rewritten when the certificate is renewed or the cluster changes.
    File(PathBuf),
    /// The content of such a file, which cannot be renewed, or else the value of `PVEHATCH_OIDC`.
    Content(String),
}

impl IdentitySource {
    /// In the order in which they count. Without any, the current context does.
    pub const VARIABLES: [&str; 4] = [IDENTITY, OIDC, CONTEXT, CONFIG];

    /// What the first of [`VARIABLES`](Self::VARIABLES) that is set names.
    pub fn from_env() -> Result<Self> {
        let text = |name| Some(variable(name)?.to_string_lossy().into_owned());
        match (text(IDENTITY), text(OIDC), text(CONTEXT), variable(CONFIG)) {
            (Some(content), ..) => Ok(Self::Content(content)),
            (_, Some(login), ..) => job::parse_login(&login).map(|_| Self::Content(login)),
            (_, _, Some(name), _) => Contexts::of_user()?.source(&name),
            (.., Some(path)) => Ok(Self::File(path.into())),
            _ => Contexts::of_user().and_then(|it| it.source(&it.current()?)),
        }
    }

    /// Where a new identity goes: to `PVEHATCH_CONTEXT`, `PVEHATCH_CONFIG` or the current context.
    pub fn default_path() -> Result<PathBuf> {
        match (variable(CONTEXT), variable(CONFIG)) {
            (Some(name), _) => Contexts::of_user()?.path(&name.to_string_lossy()),
            (_, Some(path)) => Ok(path.into()),
            _ => Contexts::of_user().and_then(|it| it.path(&it.current()?)),
        }
    }

    /// The first of [`VARIABLES`](Self::VARIABLES) that is set.
    pub fn deciding_variable() -> Option<&'static str> {
        Self::VARIABLES
            .into_iter()
            .find(|it| variable(it).is_some())
    }

    /// The variable with which another process gets this very identity.
    pub(crate) fn as_variable(&self, identity: &Identity) -> Result<(&'static str, OsString)> {
        match self {
            Self::File(path) => {
                let path = std::path::absolute(path)
                    .map_err(|it| Error::io(format_args!("find {self}"), &it))?;
                Ok((CONFIG, path.into()))
            }
            Self::Content(_) => Ok((IDENTITY, identity.reveal().into())),
        }
    }

    pub(crate) fn login(&self) -> Option<OidcLogin> {
        match self {
            Self::Content(content) => OidcLogin::from_word(content).ok(),
            Self::File(_) => None,
        }
    }

    /// With the value of `PVEHATCH_OIDC`, this trades the job's token, and blocks meanwhile.
    pub fn load(&self) -> Result<Identity> {
        if let Some(login) = self.login() {
            return job::log_in(&login);
        }
        match self {
            Self::Content(content) => Identity::parse(content.as_bytes(), &self.to_string()),
            Self::File(path) => match read_input(path, MAX_BYTES) {
                Ok(bytes) => Identity::parse(&bytes, &self.to_string()),
                Err(error) if error.reason() == ErrorReason::NotFound => Err(Error::new(
                    ErrorReason::NotEnrolled,
                    format!("there is no identity at {self}"),
                )
                .hint(
                    "to get an invite, run on the node: pvehatchd client add NAME --guests 100-199",
                )
                .hint("then run here: pvehatch join INVITE")),
                Err(error) => Err(error),
            },
        }
    }

    /// Makes sure that the identity can be rewritten, before anything is asked of a node.
    pub(crate) fn draft(&self) -> Result<Draft> {
        match self {
            Self::File(path) => Draft::beside(path),
            Self::Content(_) if self.login().is_some() => Err(Error::invalid("the certificate of a CI job cannot be renewed")),
            Self::Content(_) => Err(Error::new(ErrorReason::PreconditionFailed, format!("{self} cannot be rewritten"))
                .hint("save it as a file, run `pvehatch --config FILE identity renew`, and store the new content")),
        }
    }

    /// Changes the stored identity, unless `pvehatch join` has replaced it with another meanwhile.
    pub(crate) fn update(
        &self,
        draft: Draft,
        own: &Identity,
        change: impl FnOnce(&mut Identity),
    ) -> Result<()> {
        let mut stored = self.load()?;
        if stored.key != own.key {
            return Err(Error::new(
                ErrorReason::Busy,
                format!("{self} now holds another identity"),
            ));
        }
        change(&mut stored);
        draft.save(&stored, true)
    }

    /// A warning if other users of this machine can read the key.
    pub(crate) fn exposure(&self) -> Option<Warning> {
        let Self::File(path) = self else { return None };
        is_world_readable(path).then(|| {
            WarningCode::IdentityReadable
                .warning(format!(
                    "every user of this machine may read the key in {self}"
                ))
                .hint(format!("run: chmod 600 {self}"))
        })
    }
}

impl fmt::Display for IdentitySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Content(_) if self.login().is_some() => f.write_str(OIDC),
            Self::Content(_) => f.write_str("the content of PVEHATCH_IDENTITY"),
        }
    }
}

impl fmt::Debug for IdentitySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A private file, with its space taken already, that will become the one at `path`.
pub(crate) struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn beside(path: &Path) -> Result<Self> {
        // Renaming over a link would leave the file that it points to stale.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let create = || {
            if path.file_name().is_none() || path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("it is not a regular file"));
            }
            let folder = path
                .parent()
                .filter(|folder| !folder.as_os_str().is_empty());
            let folder = folder.unwrap_or(Path::new("."));
            create_private_folder(folder)?;
            // A temporary file has mode 0600 from the start.
            let mut file = tempfile::Builder::new()
                .prefix(".pvehatch-")
                .tempfile_in(folder)?;
            file.write_all(&[b' '; RESERVED_BYTES])?;
            Ok(file)
        };
        let file = create().map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { file, path })
    }

    pub fn save(self, identity: &Identity, replace: bool) -> Result<()> {
        let mut json = serde_json::to_vec_pretty(identity)
            .map_err(|error| cannot_write(&self.path, &error.into()))?;
        json.push(b'\n');
        self.commit(&json, replace)
    }

    pub(super) fn commit(mut self, content: &[u8], replace: bool) -> Result<()> {
        let file = self.file.as_file_mut();
        file.rewind()
            .and_then(|()| file.write_all(content))
            .and_then(|()| file.set_len(content.len() as u64))
            .and_then(|()| file.sync_all())
            .map_err(|error| cannot_write(&self.path, &error))?;
        let renamed = if replace {
            self.file.persist(&self.path)
        } else {
            self.file.persist_noclobber(&self.path)
        };
        match renamed {
            Ok(_) => Ok(()),
            Err(failure) if replace => Err(cannot_write(&self.path, &failure.error)),
            // An invite has been spent on this content, so it is not thrown away.
            Err(failure) => {
                let error = cannot_write(&self.path, &failure.error);
                Err(match failure.file.keep() {
                    Ok((_, kept)) => {
                        error.hint(format!("the new identity is in {}", kept.display()))
                    }
                    Err(_) => error,
                })
            }
        }
    }
}

/// An identity as the files that grpcurl and other TLS clients take.
#[derive(Debug, Clone, Serialize)]
pub struct PemFiles {
    pub ca_certificates: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// Writes `ca.pem`, `client.pem` and `client-key.pem` into a folder, for their owner alone.
    /// It replaces only an earlier export, which is known by a `ca.pem` that holds nothing foreign.
    pub fn write_pem_files(&self, folder: &Path) -> Result<PemFiles> {
        let authority = fs::read_to_string(folder.join("ca.pem")).unwrap_or_default();
        let mut certificates = authority.split_inclusive("-----END CERTIFICATE-----");
        let is_export = !authority.trim().is_empty()
            && certificates.all(|it| self.ca_certificates.contains(it.trim()));
        let paths = ["ca.pem", "client.pem", "client-key.pem"].map(|name| folder.join(name));
        if let Some(path) = paths.iter().find(|path| !is_export && path.is_file()) {
            let message = format!(
                "{} exists, and is not from an export of this identity",
                path.display()
            );
            return Err(Error::new(ErrorReason::AlreadyExists, message)
                .hint("name another folder, or move that file away"));
        }
        let write = |name: &str, content: &str| {
            let path = folder.join(name);
            Draft::beside(&path)?
                .commit(content.as_bytes(), true)
                .map(|()| path)
        };
        Ok(PemFiles {
            ca_certificates: write("ca.pem", &self.ca_certificates)?,
            certificate: write("client.pem", self.certificate())?,
            key: write("client-key.pem", &self.key)?,
        })
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::io(format_args!("write {}", path.display()), error)
}

fn create_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

#[cfg(unix)]
fn is_world_readable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o004 != 0)
}

/// On Windows the user's profile folder is what keeps others out.
#[cfg(not(unix))]
fn is_world_readable(_path: &Path) -> bool {
    false
}
