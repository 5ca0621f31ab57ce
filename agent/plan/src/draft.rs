//! A guest's settings while they are being worked out.

use std::collections::BTreeSet;
use std::fmt::Display;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::snippet::Scripts;
use pvehatch_model::{Changes, Step};
use pvehatch_proto::v1::Warning;
use pvehatch_pve::config::{GuestConfig, Section};
use pvehatch_pve::fields::Setting;
use pvehatch_pve::{GuestKind, Vmid};

/// The manifest keys that asked for each config key, raw line or path, in the order of asking.
#[derive(Debug, Default)]
pub struct Origins(Vec<(String, Vec<String>)>);

impl Origins {
    pub(crate) fn add(&mut self, subject: &str, field: Vec<String>) {
        self.0.push((subject.to_owned(), field));
    }

    /// When it was last asked for, and by which keys. A property may have keys of its own.
    pub fn find(&self, subject: &str, property: &str) -> Option<(usize, &[String])> {
        let last = |name: &str| self.0.iter().enumerate().rfind(|(_, it)| it.0 == name);
        let (order, (_, field)) = last(&format!("{subject}.{property}")).or(last(subject))?;
        Some((order, field))
    }

    pub(crate) fn of(&self, subject: &str) -> Vec<String> {
        self.find(subject, "")
            .map(|(_, field)| field.to_vec())
            .unwrap_or_default()
    }
}

pub(crate) fn path(field: &[&str]) -> Vec<String> {
    field.iter().map(|key| (*key).to_owned()).collect()
}

/// `own` is what only one kind of guest has.
pub(crate) struct Draft<'a, K> {
    pub kind: GuestKind,
    pub vmid: Vmid,
    /// None if the guest does not exist yet.
    pub config: Option<&'a GuestConfig>,
    /// What the steps start from. For a clone to be made, what it will start as.
    pub before: Section,
    pub after: Section,
    pub origins: Origins,
    pub warnings: Vec<Warning>,
    pub own: K,
    field: Vec<String>,
}

impl<'a, K> Draft<'a, K> {
    pub fn new(
        kind: GuestKind,
        vmid: Vmid,
        config: Option<&'a GuestConfig>,
        before: Section,
        own: K,
    ) -> Self {
        let (origins, warnings, field) = Default::default();
        Self {
            kind,
            vmid,
            config,
            after: before.clone(),
            before,
            origins,
            warnings,
            own,
            field,
        }
    }

    /// Runs `work`, and tags its changes, warnings and errors with these manifest keys.
    pub fn at(&mut self, field: &[&str], work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.field = path(field);
        work(self).map_err(|error| error.at_path(field))
    }

    /// Notes that the manifest has a say in a config key, a raw line or a path.
    pub fn manage(&mut self, subject: &str) {
        self.origins.add(subject, self.field.clone());
    }

    pub fn managed(&self) -> impl Iterator<Item = &str> {
        self.origins.0.iter().map(|(subject, _)| subject.as_str())
    }

    /// Sets or removes a whole key.
    pub fn put(&mut self, key: &str, value: Option<&str>) {
        self.manage(key);
        self.after.put(key, value);
    }

    /// Whether a field has this value already or, for `None`, has none.
    pub fn has(&self, setting: &Setting, value: Option<&str>) -> bool {
        let stored = self.after.get(setting.key());
        value.map_or_else(
            || setting.read(stored).is_none(),
            |value| setting.is_met(stored, value),
        )
    }

    /// Sets or removes one field. What is as wanted already keeps its spelling.
    pub fn edit(&mut self, setting: &Setting, value: Option<&str>) {
        match self.has(setting, value) {
            true => self.manage(setting.key()),
            false => {
                let new = setting.write(self.after.get(setting.key()), value);
                self.put(setting.key(), new.as_deref());
            }
        }
    }

    pub fn differs(&self, key: &str) -> bool {
        self.before.get(key) != self.after.get(key)
    }

    pub fn changes(&self) -> Changes {
        let keys = self.before.iter().chain(self.after.iter());
        let keys: BTreeSet<&str> = keys
            .map(|(key, _)| key)
            .filter(|key| self.differs(key))
            .collect();
        let change = |key: &'_ str| {
            (
                key.to_owned(),
                (
                    self.before.get(key).map(str::to_owned),
                    self.after.get(key).map(str::to_owned),
                ),
            )
        };
        keys.into_iter().map(change).collect()
    }

    pub fn digest(&self) -> String {
        self.config.map(GuestConfig::digest).unwrap_or_default()
    }

    /// The one `set` that makes the changes, if there are any.
    pub fn set_config(&self) -> Option<Step> {
        let (kind, vmid, changes) = (self.kind, self.vmid, self.changes());
        (!changes.is_empty()).then(|| Step::SetConfig {
            kind,
            vmid,
            digest: self.digest(),
            changes,
        })
    }

    /// The step that makes a newly attached hookscript executable, unless it is so already.
    pub fn script_step(&self, scripts: &Scripts) -> Option<Step> {
        let volume = self
            .after
            .get("hookscript")
            .filter(|_| self.differs("hookscript"))?
            .parse()
            .ok()?;
        let sha256 = scripts
            .get(&volume)
            .filter(|it| !it.executable)?
            .sha256
            .clone();
        Some(Step::MakeExecutable { volume, sha256 })
    }

    pub fn error(&self, reason: Reason, field: &[&str], problem: impl Display) -> Error {
        Error::new(reason, format!("{} {}: {problem}", self.kind, self.vmid)).at_path(field)
    }

    /// Tags the warning with the keys of [`at`](Self::at).
    pub fn warn(&mut self, warning: Warning) {
        let warning = Warning {
            field: self.field.clone(),
            ..warning
        };
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn warn_at(&mut self, field: &[&str], warning: Warning) {
        self.field = path(field);
        self.warn(warning);
    }
}
