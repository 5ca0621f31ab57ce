//! Proxmox's task list and QEMU's pid files, which tell of starts that the agent was not there to see.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pvehatch_pve::Vmid;

use crate::Host;

impl Host {
    /// When a running VM's QEMU began.
    pub fn launch_time(&self, vmid: Vmid) -> Option<Timestamp> {
        let pidfile = std::fs::metadata(self.path(format!("/var/run/qemu-server/{vmid}.pid")));
        pidfile.ok()?.modified().ok()?.try_into().ok()
    }

    /// When the last successful start of each VM on this node began, as far as the list goes back.
    pub fn last_starts(&self) -> BTreeMap<Vmid, Timestamp> {
        let files = ["/var/log/pve/tasks/index.1", "/var/log/pve/tasks/index"];
        let text = files.map(|file| self.read_text(file).ok().flatten().unwrap_or_default());
        text.iter()
            .flat_map(|text| text.lines())
            .filter_map(start)
            .collect()
    }
}

/// A line is `UPID:node:pid:pstart:starttime:type:id:user: endtime status`.
fn start(line: &str) -> Option<(Vmid, Timestamp)> {
    let mut words = line.split(' ');
    let (upid, status) = (words.next()?, words.nth(1)?);
    let fields: Vec<&str> = upid.split(':').collect();
    let ["UPID", _, _, _, began, "qmstart" | "qmreboot", vmid, ..] = fields[..] else {
        return None;
    };
    let began = Timestamp::from_second(i64::from_str_radix(began, 16).ok()?).ok()?;
    matches!(status, "OK" | "WARNINGS:").then_some((vmid.parse().ok()?, began))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_start_that_succeeded_counts() {
        let (_root, host) = Host::scratch();
        let task = |time, kind, status| {
            format!(
                "UPID:pve1:0000AAAA:000BBBBB:{time:08X}:{kind}:200:root@pam: 6FFFFFFF {status}\n"
            )
        };
        let tasks = [
            task(1, "qmstart", "OK"),
            task(2, "qmreboot", "WARNINGS: 1"),
            task(3, "qmstart", "start failed: QEMU exited with code 1"),
            task(4, "vzdump", "OK"),
        ];
        host.put("/var/log/pve/tasks/index", tasks.concat());
        let seconds: Vec<_> = host
            .last_starts()
            .values()
            .map(|time| time.as_second())
            .collect();
        assert_eq!(seconds, [2]);
    }
}
