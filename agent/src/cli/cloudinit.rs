//! `pvehatchd cloudinit`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pvehatch_host::Host;
use pvehatch_host::cloudinit::Reader;
use pvehatch_model::cloudinit::Unrenderable;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::cloudinit::{Custom, Format, Generator, Part, Seed, Settings, render};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::version::Version;
use pvehatch_pve::{GuestKind, Vmid};
use serde_json::{Map, Value};

use super::Context;
use super::context::owners_call;
use crate::engine::Agent;
use crate::engine::cloudinit::before_guests_start;

/// The longest that guests wait at boot for their pins, once the node has quorum.
const BOOT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the seed that a VM's next start writes, passwords included
    Render(Render),
    /// Wait for quorum, copy the cluster's holds and, if agent.toml sets auto_pin, pin the endangered VMs; run at boot
    AutoPin {
        /// Name the VMs, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Render {
    /// The VM's id
    #[arg(long)]
    vmid: Vmid,
    /// Its config [default: the one on this node]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The node's resolv.conf; one that does not exist counts as empty [default: this node's]
    #[arg(long, value_name = "FILE")]
    resolv_conf: Option<PathBuf>,
    /// The folder that stands for local:snippets/ [default: this node's storages]
    #[arg(long, value_name = "DIR")]
    snippets: Option<PathBuf>,
    /// The version of qemu-server [default: the one installed, or else the latest]
    #[arg(long, value_name = "VERSION")]
    qemu_server: Option<Version>,
}

pub fn run(command: Command, context: &Context) -> Result<()> {
    let agent = context.agent()?;
    match command {
        Command::Render(args) => args.run(&agent.host, context),
        Command::AutoPin { dry_run } => pin_at_boot(agent, dry_run, context),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::io(format_args!("read {}", path.display()), error))
}

impl Render {
    fn run(&self, host: &Host, context: &Context) -> Result<()> {
        let vmid = self.vmid;
        let config = match &self.config {
            Some(path) => GuestConfig::parse(GuestKind::Vm, &read(path)?),
            None => host.guest(vmid)?.config,
        };
        let settings = Settings::new(vmid, config.at_next_start().iter());
        let fails = |why: &str| {
            Error::new(
                Reason::PreconditionFailed,
                format!("VM {vmid} would fail to start: {why}"),
            )
        };
        if settings.is_template() {
            return Err(fails("it is a template"));
        }
        if let Some(key) = settings.garbled_key() {
            return Err(Error::invalid(format!(
                "the {key} of VM {vmid} is not UTF-8 text"
            )));
        }
        if settings.drive().is_none() {
            context.note(format_args!(
                "VM {vmid} has no cloud-init drive, so its start writes no seed"
            ));
            return context.print(&json(None), "");
        }
        let dns = match self.resolv_conf.as_deref().map(read) {
            None => host.dns()?,
            Some(Err(error)) if error.reason() == Reason::NotFound => {
                context.note(format_args!(
                    "{}; taking it as empty, as Proxmox does",
                    error.message()
                ));
                Dns::default()
            }
            Some(content) => Dns::from_resolv_conf(&content?),
        };
        let custom = Custom::load(&settings, |volume| {
            let snippet = match &self.snippets {
                Some(folder) => snippet_in(folder, volume),
                None => Reader::new(host)?.snippet(volume),
            };
            snippet.map_err(|error| match error {
                Unrenderable::StartFails(why) => fails(&why),
                Unrenderable::Unknown(why) => Error::new(Reason::Unavailable, why),
            })
        })?;
        let version = self
            .qemu_server
            .map_or_else(|| host.qemu_server(), |given| Ok(Some(given)))?;
        let generator = version.map_or(Generator::LATEST, Generator::of);
        let seed = render(&settings, &dns, generator, &custom)
            .map_err(|error| fails(&error.to_string()))?;
        if let Some(why) = &seed.randomness {
            context.note(format_args!("this differs at every start: {why}"));
        }
        context.print(&json(Some(&seed)), text(&seed))
    }
}

fn snippet_in(folder: &Path, volume: &str) -> Result<Arc<[u8]>, Unrenderable> {
    let name = volume
        .strip_prefix("local:snippets/")
        .filter(|name| !name.contains('/'));
    let name = name.ok_or_else(|| {
        Unrenderable::StartFails(format!(
            "{volume} is not in local:snippets/, which --snippets stands for"
        ))
    })?;
    fs::read(folder.join(name))
        .map(Into::into)
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                Unrenderable::StartFails(format!("the snippet {volume} does not exist"))
            }
            _ => Unrenderable::Unknown(format!("cannot read the snippet {volume}: {error}")),
        })
}

fn files<'a>(seed: &'a Seed) -> impl Iterator<Item = (Part, &'static str, &'a [u8])> {
    let user_key = if seed.format == Format::OpenNebula {
        "context_sh"
    } else {
        "user_data"
    };
    let all = [
        (Part::User, user_key, &*seed.user_data),
        (Part::Network, "network_data", &seed.network_data),
        (Part::Meta, "meta_data", &seed.meta_data),
        (Part::Vendor, "vendor_data", &seed.vendor_data),
    ];
    all.into_iter()
        .filter(|(part, ..)| seed.format.path(*part).is_some())
}

fn json(seed: Option<&Seed>) -> Map<String, Value> {
    let keys = [
        "format",
        "instance_id",
        "user_data",
        "network_data",
        "meta_data",
        "vendor_data",
    ];
    let mut fields: Map<_, _> = keys
        .into_iter()
        .map(|key| (key.to_owned(), Value::Null))
        .collect();
    fields.insert("seed_written".into(), seed.is_some().into());
    let Some(seed) = seed else {
        return fields;
    };
    fields.insert("format".into(), seed.format.name().into());
    fields.insert("instance_id".into(), seed.instance_id.clone().into());
    fields.insert("deterministic".into(), seed.randomness.is_none().into());
    for (_, key, content) in files(seed) {
        match str::from_utf8(content) {
            Ok(text) => fields.insert(key.into(), text.into()),
            Err(_) => fields.insert(
                format!("{key}_base64"),
                BASE64_STANDARD.encode(content).into(),
            ),
        };
    }
    fields
}

fn text(seed: &Seed) -> String {
    let id = seed.instance_id.as_deref().unwrap_or("none");
    let mut text = format!("format: {}\ninstance_id: {id}\n", seed.format.name());
    for (_, key, content) in files(seed).filter(|(_, _, content)| !content.is_empty()) {
        let content = str::from_utf8(content).unwrap_or("(binary; --json gives it in base64)");
        text += &format!("\n{key}:\n");
        text.extend(content.lines().flat_map(|line| ["  ", line, "\n"]));
    }
    text
}

/// Proxmox waits for quorum before it starts a guest, however long that takes, and starts them at
/// once when it comes. Until then /etc/pve may also lack what the other nodes have done.
fn await_quorum(host: &Host, context: &Context) -> Result<()> {
    if !host.members()?.quorate {
        context.note("waiting for quorum");
    }
    let timeout = u32::try_from((BOOT_TIMEOUT * 3 / 2).as_micros()).unwrap_or(u32::MAX);
    while !host.members()?.quorate {
        let _ = sd_notify::notify(&[sd_notify::NotifyState::ExtendTimeoutUsec(timeout)]);
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}

/// The work runs on a thread of its own, so that a hung `qm` or mount cannot keep this from ending.
fn pin_at_boot(agent: Arc<Agent>, dry_run: bool, context: &Context) -> Result<()> {
    if !dry_run {
        await_quorum(&agent.host, context)?;
    }
    let is_on = agent.settings.cloudinit.auto_pin;
    let deadline = Instant::now() + BOOT_TIMEOUT;
    let (sender, outcome) = mpsc::channel();
    let work = move || before_guests_start(&owners_call(&agent, "auto-pin"), deadline, dry_run);
    let spawned = std::thread::Builder::new().spawn(move || sender.send(work()));
    spawned.map_err(|error| Error::io("start a thread", error))?;
    let late = |_| {
        Error::new(
            Reason::TimedOut,
            "gave up pinning after 60 seconds, so that guests can start",
        )
    };
    let (pins, uncopied) = outcome.recv_timeout(BOOT_TIMEOUT).map_err(late)??;
    let reports = pins.iter().filter_map(|pin| pin.report.as_ref());
    let (failed, done): (Vec<_>, Vec<_>) = reports.partition(|report| report.error.is_some());
    if !failed.is_empty() {
        let error = Error::new(
            Reason::PreconditionFailed,
            format!(
                "{} of {} endangered VMs could not be pinned",
                failed.len(),
                pins.len()
            ),
        );
        let causes = failed.iter().filter_map(|report| report.error.as_ref());
        return Err(causes.fold(error, |error, cause| error.hint(&cause.message)));
    }
    if !uncopied.is_empty() {
        let error = Error::new(
            Reason::PreconditionFailed,
            "some pinned VMs may not start on this node",
        );
        return Err(uncopied
            .iter()
            .fold(error, |error, cause| error.hint(cause.message())));
    }
    if !is_on {
        return context.print(&pins, "auto_pin is off in /etc/pvehatch/agent.toml");
    }
    let verb = if dry_run { "would pin" } else { "pinned" };
    let lines: Vec<String> = done
        .iter()
        .map(|report| format!("{verb} VM {}", report.vmid()))
        .collect();
    context.print(
        &pins,
        if lines.is_empty() {
            "no VM is endangered".to_owned()
        } else {
            lines.join("\n")
        },
    )
}
