//! The log of calls to the stand-ins, and the faults that a test has them act out.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::tools;

const CALLS: &str = "/var/log/tool-calls.jsonl";
const FAULTS: &str = "/var/lib/sandbox/faults.jsonl";

/// Set for a call that the node's owner makes, which is not logged and meets no fault.
pub(crate) const OWNER: &str = "SANDBOX_OWNER";

/// What a stand-in does instead of its usual work, or before it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Fault {
    /// Prints this and exits with 255.
    Fail(String),
    /// Waits until the faults are cleared, then does its work.
    Hang,
    /// Waits this long, then does its work.
    Delay(Duration),
    /// Exits with 0 at once.
    DoNothing,
    /// Finds the lock of any shared storage held, and times out at once.
    StorageBusy,
    /// Fails to plug or unplug any device, for this reason.
    HotplugFails(String),
    /// Is killed once it has allocated this many volumes, and so leaves the last one unnamed.
    DieAtVolume(u32),
    /// Stops at that point instead, and writes `/run/hanging`.
    HangAtVolume(u32),
    /// Is killed once it has unlocked a new guest, before that gets its node and its pool.
    DieUnlocked,
    /// Acts out the fault, which is not [`Self::Hang`], in only this many calls.
    Times(u32, Box<Fault>),
}

impl Node {
    /// One of Proxmox's tools, as the node's owner would run it.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.path(tools::path(name)));
        command.env_clear().env("LANG", "C.UTF-8").env(OWNER, "1");
        command
    }

    /// The argv of each call so far, such as `["pct", "set", "100", …]`, but for [`Self::tool`]'s.
    pub fn tool_calls(&self) -> Vec<Vec<String>> {
        self.json_lines(CALLS).collect()
    }

    pub fn clear_tool_calls(&self) -> Result<()> {
        self.write(CALLS, "")
    }

    /// Makes every call that begins with the words of `command`, such as `qm set 200`, misbehave.
    pub fn add_fault(&self, command: &str, fault: Fault) -> Result<()> {
        let _lock = self.lock_faults()?;
        self.append(FAULTS, &(serde_json::to_string(&(command, fault))? + "\n"))
    }

    pub fn clear_faults(&self) -> Result<()> {
        let _lock = self.lock_faults()?;
        self.write(FAULTS, "")
    }

    pub(crate) fn log_call(&self, argv: &[String]) -> Result<()> {
        let mut log = File::options()
            .create(true)
            .append(true)
            .open(self.path(CALLS))?;
        Ok(log.write_all((serde_json::to_string(argv)? + "\n").as_bytes())?)
    }

    /// The last fault that was added for this call. One that is counted is used up by one.
    pub(crate) fn take_fault(&self, argv: &[String]) -> Result<Option<Fault>> {
        let _lock = self.lock_faults()?;
        let mut faults: Vec<(String, Fault)> = self.json_lines(FAULTS).collect();
        let found = faults.iter_mut().rfind(|(command, fault)| {
            let words: Vec<_> = command.split_whitespace().map(str::to_owned).collect();
            argv.starts_with(&words) && !matches!(fault, Fault::Times(0, _))
        });
        let Some((_, Fault::Times(left, fault))) = found else {
            return Ok(found.map(|(_, fault)| fault.clone()));
        };
        *left -= 1;
        let fault = (**fault).clone();
        let line = |entry| Ok(serde_json::to_string(entry)? + "\n");
        self.write(FAULTS, faults.iter().map(line).collect::<Result<String>>()?)?;
        Ok(Some(fault))
    }

    fn lock_faults(&self) -> Result<File> {
        Self::lock(&self.path("/var/lib/pve-cluster/faults.lock"))
    }

    fn json_lines<T: serde::de::DeserializeOwned>(&self, path: &str) -> impl Iterator<Item = T> {
        let text = self.read(path).unwrap_or_default();
        let values = text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok());
        values.collect::<Vec<_>>().into_iter()
    }
}
