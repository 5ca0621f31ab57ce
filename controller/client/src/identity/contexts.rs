//! Named identities in the user's config folder, one for each cluster, and which of them is in use.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use etcetera::BaseStrategy;
use pvehatch_proto::text::{self, PLAIN_NAME, is_plain_name};
use pvehatch_proto::v1::ErrorReason;

use super::Draft;
use crate::{Error, IdentitySource, Result, read_input};

/// The one in `identity.json`. The others are `contexts/NAME.json`.
const DEFAULT: &str = "default";

pub struct Contexts(PathBuf);

impl Contexts {
    pub fn of_user() -> Result<Self> {
        let folders = etcetera::choose_base_strategy().map_err(|_| {
            Error::new(
                ErrorReason::NotFound,
                "there is no home folder to keep the identity in",
            )
            .hint("set PVEHATCH_CONFIG to the path of the identity file")
        })?;
        Ok(Self(folders.config_dir().join("pvehatch")))
    }

    /// Where its identity is, or would be.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        match name {
            DEFAULT => Ok(self.0.join("identity.json")),
            _ if is_plain_name(name) => Ok(self.0.join("contexts").join(format!("{name}.json"))),
            _ => Err(Error::invalid(format!(
                "{name:?} is not a context's name: {PLAIN_NAME}"
            ))),
        }
    }

    /// Fails if there is no such context.
    pub fn source(&self, name: &str) -> Result<IdentitySource> {
        let path = self.path(name)?;
        if path.exists() || name == DEFAULT {
            return Ok(IdentitySource::File(path));
        }
        let known = match self.names()? {
            names if names.is_empty() => "this machine has none".to_owned(),
            names => format!("this machine has {}", names.join(", ")),
        };
        Err(Error::new(
            ErrorReason::NotEnrolled,
            format!("there is no context {name:?}"),
        )
        .hint(known)
        .hint(format!("to make it: pvehatch join --context {name} INVITE")))
    }

    /// Sorted.
    pub fn names(&self) -> Result<Vec<String>> {
        let folder = self.0.join("contexts");
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            entries => Some(
                entries.map_err(|it| Error::io(format_args!("list {}", folder.display()), &it))?,
            ),
        };
        let stem =
            |it: fs::DirEntry| Some(it.file_name().to_str()?.strip_suffix(".json")?.to_owned());
        let mut names = Vec::from_iter(entries.into_iter().flatten().flatten().filter_map(stem));
        names.retain(|it| is_plain_name(it) && it != DEFAULT);
        names.extend(self.path(DEFAULT)?.exists().then(|| DEFAULT.to_owned()));
        names.sort();
        Ok(names)
    }

    pub fn current(&self) -> Result<String> {
        let path = self.choice();
        let bytes = match read_input(&path, 1 << 10) {
            Err(error) if error.reason() == ErrorReason::NotFound => return Ok(DEFAULT.to_owned()),
            bytes => bytes?,
        };
        let name = text::decode(&bytes).ok().map(|it| it.trim().to_owned());
        // To fall back on another could change the wrong cluster.
        name.filter(|it| is_plain_name(it)).ok_or_else(|| {
            Error::new(
                ErrorReason::DamagedFile,
                format!("{} names no context", path.display()),
            )
            .hint("choose one: pvehatch context use NAME")
        })
    }

    pub fn choose(&self, name: &str) -> Result<()> {
        self.source(name)?.load()?;
        Draft::beside(&self.choice())?.commit(format!("{name}\n").as_bytes(), true)
    }

    fn choice(&self) -> PathBuf {
        self.0.join("current-context")
    }
}
