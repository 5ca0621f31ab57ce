//! Starting and stopping guests, and what stands in the way: HA and running tasks.

use std::time::{Duration, Instant};

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::{PowerAction, Task};
use pvehatch_proto::v1;
use pvehatch_pve::{GuestKind, Vmid};

use super::{Command, Host, Tool};

/// HA acts in rounds of ten seconds, first on the cluster and then on the node.
const HA_DELAY: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(250);

impl Host {
    pub(crate) fn switch(
        &self,
        kind: GuestKind,
        vmid: Vmid,
        action: PowerAction,
        through_ha: bool,
    ) -> Result<()> {
        let verb = |verb| Command::new(Tool::for_guest(kind)).arg(verb).arg(vmid);
        let (command, ha_timeout) = match action {
            PowerAction::Start => (verb("start"), HA_DELAY),
            PowerAction::Unlock => (verb("unlock"), Duration::ZERO),
            PowerAction::Shutdown(time) => {
                let command = verb("shutdown").option("timeout", time.as_secs());
                (
                    command.timeout(time + Duration::from_secs(60)),
                    time + HA_DELAY,
                )
            }
        };
        let is_done = || {
            let guest = self.guest(vmid).map_err(|error| match error.reason() {
                Reason::WrongNode if through_ha => moved(kind, vmid, &error.wire().node),
                _ => error,
            })?;
            Ok::<_, Error>(match action {
                PowerAction::Start => self.is_running(kind, vmid)?,
                PowerAction::Shutdown(_) => !self.is_running(kind, vmid)?,
                PowerAction::Unlock => guest.require_unlocked().is_ok(),
            })
        };
        let output = match (kind, action) {
            (GuestKind::Vm, PowerAction::Start) => self.start_vm(vmid, &command)?,
            _ => self.run(&command)?,
        };
        let deadline = Instant::now() + ha_timeout;
        while !is_done()? {
            if through_ha && Instant::now() < deadline {
                std::thread::sleep(POLL);
            } else if through_ha {
                let message = format!("HA has not carried out `{command}` in {ha_timeout:?}");
                let hint = "the request stands; `ha-manager status` on the node shows its state";
                return Err(Error::new(Reason::TimedOut, message).hint(hint));
            } else if output.stderr.trim().is_empty() {
                let message = format!("`{command}` reported success, but had no effect");
                return Err(Error::new(Reason::NotApplied, message));
            } else {
                // A task that fails can still exit with 0.
                return Err(output.failure(&command));
            }
        }
        Ok(())
    }

    /// The state that HA is to keep the guest in, or `None` if HA leaves it alone.
    pub fn ha_state(&self, vmid: Vmid) -> Result<Option<String>> {
        let resources = self.read_text("/etc/pve/ha/resources.cfg")?;
        Ok(ha_state(&resources.unwrap_or_default(), vmid).map(str::to_owned))
    }

    /// A killed task stays in Proxmox's list, so each is checked against its process.
    pub fn running_tasks(&self) -> Result<Vec<Task>> {
        let active = self.read_text("/var/log/pve/tasks/active")?;
        let running = |line: &str| {
            let ["UPID", _, pid, started, _, kind, subject, ..] =
                *line.split(':').collect::<Vec<_>>()
            else {
                return None;
            };
            let pid = u32::from_str_radix(pid, 16).ok()?;
            let stat = self.read_text(format!("/proc/{pid}/stat")).ok()??;
            let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
            let (state, ticks) = (fields.next()?, fields.nth(18)?.parse().ok()?);
            (state != "Z" && u64::from_str_radix(started, 16) == Ok(ticks)).then(|| Task {
                kind: kind.to_owned(),
                subject: subject.to_owned(),
            })
        };
        let active = active.unwrap_or_default();
        Ok(active.lines().filter_map(running).collect())
    }
}

/// Not `WrongNode`, on which a client would ask again at the other node.
fn moved(kind: GuestKind, vmid: Vmid, node: &str) -> Error {
    let message = format!("HA has moved {kind} {vmid} to node {node}");
    let error = v1::Error {
        node: node.to_owned(),
        ..v1::Error::new(Reason::GuestMoved, message)
    };
    Error::from(error)
        .hint("HA moves a guest whose start fails; this node's task log has the cause")
        .hint("its config has moved with it, and `ha-manager status` shows whether it runs there")
}

fn ha_state(resources: &str, vmid: Vmid) -> Option<&str> {
    let id = vmid.to_string();
    let is_heading = |line: &str| {
        line.split_once(':')
            .is_some_and(|(kind, name)| matches!(kind, "ct" | "vm") && name.trim() == id)
    };
    let mut lines = resources.lines();
    lines.find(|line| is_heading(line))?;
    let state = lines
        .take_while(|line| line.starts_with([' ', '\t']))
        .find_map(|line| line.trim().strip_prefix("state "));
    Some(state.map_or("started", str::trim)).filter(|state| *state != "ignored")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ha_manages_what_it_lists_and_does_not_ignore() {
        let resources = "ct: 100\n\tcomment state x\n\nvm: 1000\n\tstate disabled\n\n\
                         vm:102\n\tstate ignored\n";
        let state = |id: u32| ha_state(resources, id.try_into().unwrap());
        assert_eq!(
            [100, 1000, 102, 103].map(state),
            [Some("started"), Some("disabled"), None, None]
        );
    }
}
