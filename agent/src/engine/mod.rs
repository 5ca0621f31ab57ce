//! Carries a call out: gathers facts from `host`, plans, asks `policy`, performs, and reads back.
//!
//! All of it is blocking code on a thread of its own, so a change that has begun runs to its end
//! whether or not the client is still there.

pub mod api_access;
pub mod api_token;
mod call;
pub mod cloudinit;
pub mod config;
mod connection;
pub mod container;
pub mod device;
pub mod doctor;
mod driver;
pub mod exec;
pub mod held;
pub mod image;
pub mod inventory;
mod locks;
mod look_up;
pub mod manifest;
mod parallel;
mod parts;
mod passthrough;
pub mod power;
pub mod refusal;
mod restart;
pub mod snippet;
mod started;
pub mod status;
mod storage;
pub mod vm;

use std::path::Path;
use std::sync::Arc;

use pvehatch_host::Host;
use pvehatch_host::limits::Limit;
use pvehatch_model::error::Result;
use tokio_util::sync::CancellationToken;

pub use self::call::Call;
pub use self::connection::Connection;
pub use self::locks::LockGuard;
use self::locks::Locks;
pub use self::parallel::in_parallel;
use crate::alerts::Alerts;
use crate::audit::HandEdits;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::strangers::{PerMinute, RefusalLog};
use crate::trust::oidc::Issuers;

/// What all calls share.
pub struct Agent {
    pub settings: Settings,
    pub host: Host,
    pub alerts: Alerts,
    pub metrics: Metrics,
    pub refusals: RefusalLog,
    /// The enrolments of which a copy has been recorded.
    pub copies: parking_lot::Mutex<PerMinute<String>>,
    pub hand_edits: HandEdits,
    pub issuers: Issuers,
    /// Permits for transfers of images, in either direction.
    pub uploads: Limit,
    /// Permits for commands and copies of files in containers.
    pub commands: Limit,
    /// Permits for workers' short jobs.
    pub workers: Limit,
    /// Cancelled when the daemon is asked to stop.
    pub stopping: CancellationToken,
    locks: Locks,
    admissions: api_access::Admissions,
    survey: api_access::Survey,
    checked: cloudinit::Checked,
}

impl Agent {
    /// Reads the settings, and starts nothing.
    pub fn open(root: &Path) -> Result<Arc<Self>> {
        let settings = Settings::load(root)?;
        let host = Host::open(
            root,
            settings.limits.tool_processes,
            settings.limits.tool_time,
        );
        Ok(Arc::new(Self {
            host,
            alerts: Alerts::default(),
            metrics: Metrics::default(),
            refusals: RefusalLog::default(),
            copies: PerMinute::new(usize::MAX).into(),
            hand_edits: HandEdits::default(),
            issuers: Issuers::default(),
            uploads: Limit::new("uploads", settings.limits.uploads),
            commands: Limit::new("commands", settings.limits.commands),
            workers: Limit::new("workers", settings.limits.workers),
            stopping: CancellationToken::new(),
            locks: Locks::default(),
            admissions: Default::default(),
            survey: Default::default(),
            checked: Default::default(),
            settings,
        }))
    }
}
