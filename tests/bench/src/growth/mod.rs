//! Whether ten times the work costs at most twelve times the processor time.

mod manifests;
mod terraform;

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pvehatch_sandbox::{CLIENT, DEFAULT_GRANT, GuestKind, Sandbox};

use crate::Options;
use crate::figure::{Figure, Target, Value};
use crate::measure::{commands_cpu_time, cpu_time, medians};

/// Each kind of work, with N for the number of VMs, and its cost.
type Costs = Result<Vec<(&'static str, Duration)>>;
type Work = fn(&Fleet) -> Costs;

/// Each with the smaller of its two sizes.
const WORK: [(Work, u32); 7] = [
    (manifests::guests, 200),
    (manifests::snippets, 100),
    (manifests::ignition, 50),
    (manifests::images, 30),
    (terraform::refresh, 30),
    (terraform::tools, 200),
    (bulk_edit, 100),
];

pub fn run(options: &Options) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (work, size) in WORK {
        let size = options.pick(size, size / 5);
        let small = work(&Fleet::of(size)?)?;
        let fleet = Fleet::of(10 * size)?;
        for ((name, large), (_, small)) in work(&fleet)?.into_iter().zip(small) {
            let name = name.replace('N', &fleet.size.to_string());
            figures.push(
                Figure::new(format!("Processor time: {name}"), large)
                    .beside(format!("{size} of them"), small)
                    .target(Target::TimesAsLong(12.0)),
            );
        }
    }
    let fleet = Fleet::of(options.pick(1000, 250))?;
    bulk_edit(&fleet)?;
    figures.push(
        Figure::new(
            format!("Mails about one edit of {} VMs", fleet.size),
            Value::Count(fleet.mails()),
        )
        .target(Target::Under(Value::Count(4))),
    );
    figures.push(terraform::memory_of_check(
        &fleet,
        options.pick(20_000, 1000),
    )?);
    Ok(figures)
}

/// A node whose VMs have each booted with a seed disk and a snippet of their own.
struct Fleet {
    sandbox: Sandbox,
    size: u32,
}

impl Fleet {
    fn of(size: u32) -> Result<Self> {
        let sandbox = Sandbox::lay_out(1, 0)?;
        let fleet = Self { sandbox, size };
        let node = fleet.sandbox.node();
        let config = node.read(node.config_path(200)?)?;
        node.batch(|| {
            fleet.vmids().try_for_each(|vmid| {
                node.write(
                    format!("/var/lib/vz/snippets/{vmid}.yaml"),
                    "#cloud-config\n",
                )?;
                let own = config.replace("200/vm-200", &format!("{vmid}/vm-{vmid}"));
                let own = format!("{own}cicustom: vendor=local:snippets/{vmid}.yaml\n");
                node.add_guest(GuestKind::Vm, vmid, own)?;
                node.write_seed(vmid)
            })
        })??;
        fleet.sandbox.start_agents()?;
        let grant = [DEFAULT_GRANT, &["--guests", "1000-20000"]].concat();
        fleet.sandbox.enrol(CLIENT, &grant)?;
        Ok(fleet)
    }

    fn vmids(&self) -> std::ops::Range<u32> {
        1000..1000 + self.size
    }

    /// The text for each VM, one after the other.
    fn each(&self, text: impl Fn(u32) -> String) -> String {
        self.vmids().map(text).collect()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.sandbox.folder().join(name), content)?)
    }

    fn command(&self, line: &str) -> Command {
        let (program, args) = line.split_once(' ').unwrap_or((line, ""));
        let mut command = self.sandbox.command(program);
        command
            .args(args.split(' '))
            .current_dir(self.sandbox.folder());
        command
    }

    /// The agent's processor time, once it has nothing left to do.
    fn agent_time(&self) -> Result<Duration> {
        let pid = self.sandbox.agent().pid().context("the agent has ended")?;
        loop {
            let before = cpu_time(pid)?;
            sleep(Duration::from_millis(100));
            if cpu_time(pid)? - before < Duration::from_millis(1) {
                return Ok(before);
            }
        }
    }

    /// What a command line, which must exit with `code`, costs the CLI and the agent together.
    fn cost(&self, line: &str, code: i32) -> Result<Duration> {
        let before = self.agent_time()? + commands_cpu_time()?;
        exits(&mut self.command(line), code)?;
        Ok(self.agent_time()? + commands_cpu_time()? - before)
    }

    /// [`cost`](Self::cost) for a command that can be repeated.
    fn usual_cost(&self, line: &str, code: i32) -> Result<Duration> {
        Ok(medians(3, || Ok([self.cost(line, code)?]))?[0])
    }

    fn mail(&self) -> String {
        (self.sandbox.node().read("/var/mail/root")).unwrap_or_default()
    }

    fn mails(&self) -> usize {
        self.mail().matches("\nSubject: ").count()
    }
}

fn exits(command: &mut Command, code: i32) -> Result<()> {
    let output = command.stdin(Stdio::null()).stdout(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let status = output.status;
    ensure!(
        status.code() == Some(code),
        "{command:?} ended with {status}:\n{stderr:.2000}"
    );
    Ok(())
}

/// Renames every VM, which gives each an alert of its own.
fn bulk_edit(fleet: &Fleet) -> Costs {
    let (node, before) = (fleet.sandbox.node(), fleet.agent_time()?);
    node.batch(|| {
        fleet.vmids().try_for_each(|vmid| {
            let path = node.config_path(vmid)?;
            node.write(&path, node.read(&path)?.replace("name: web", "name: www"))
        })
    })??;
    // A mail names its first 30 VMs, and counts the others.
    let told = |line: &str| match line.strip_prefix("  and ") {
        Some(rest) => rest.trim_end_matches(" more").parse().unwrap_or(0),
        None => u32::from(line.contains(" www: ")),
    };
    let mut tries = 0..600;
    while fleet.mail().lines().map(told).sum::<u32>() < fleet.size {
        tries.next().context("not every VM was mailed about")?;
        sleep(Duration::from_millis(100));
    }
    let cost = fleet.agent_time()? - before;
    Ok(vec![("the alerts about one edit of N VMs", cost)])
}
