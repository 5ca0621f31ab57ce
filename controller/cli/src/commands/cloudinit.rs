//! `pvehatch cloudinit`.

use std::path::PathBuf;

use pvehatch_client::manifest::schema::parse_vmid;
use pvehatch_client::{Client, Connection, Error, Merged, read_input, stub};
use pvehatch_proto::v1::cloud_init_service_client::CloudInitServiceClient;
use pvehatch_proto::v1::{
    CheckCloudInitRequest, CloudInitCauseKind, CloudInitCertainty, CloudInitHost, CloudInitPin,
    CloudInitStatus, CloudInitVerdict as Verdict, DescribeCloudInitHostRequest,
    PinCloudInitRequest,
};
use pvehatch_proto::{ShortName, WarningCode};
use serde_json::json;

use crate::output::table;
use crate::{Context, Exit};

const MAX_RESOLV_CONF_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Tell which VMs will get a new instance id at their next start, and why; exits 2 if any will, or if a pinned one cannot start
    Check(Check),
    /// Make VMs independent of the node's DNS settings, keeping their instance ids
    Pin(Pin),
    /// End the hold that a pin has on a VM's instance id
    Release {
        /// The VM
        #[arg(value_parser = parse_vmid)]
        vmid: u32,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Check {
    /// The VMs [default: each in the grant that has a cloud-init drive]
    #[arg(value_name = "VMID", value_parser = parse_vmid)]
    vmids: Vec<u32>,
    /// Answer as if the node's /etc/resolv.conf were this file (- for standard input)
    #[arg(long, value_name = "FILE")]
    resolv_conf: Option<PathBuf>,
    /// Answer as if the VMs were started on this node
    #[arg(long, value_name = "NODE")]
    on: Option<String>,
    /// Also exit 2 for a VM that is exposed or unknown, or whose start will fail
    #[arg(long)]
    strict: bool,
    /// Show the booted id, the id on the seed disk and the next id of every VM
    #[arg(long, short)]
    verbose: bool,
}

#[derive(clap::Args)]
struct Pin {
    /// The VMs
    #[arg(
        value_name = "VMID", value_parser = parse_vmid,
        required_unless_present = "all",
        conflicts_with = "all"
    )]
    vmids: Vec<u32>,
    /// Each VM in the grant that has a cloud-init drive and is no template
    #[arg(long)]
    all: bool,
    /// A name server to set; repeat it for more [default: those that the VM booted with]
    #[arg(long = "nameserver", value_name = "ADDRESS")]
    nameservers: Vec<String>,
    /// A search domain to set; repeat it for more [default: the one that the VM booted with]
    #[arg(long, value_name = "DOMAIN")]
    search: Vec<String>,
    /// Where to store the snippet that holds an id [default: one that every node has, a shared one first]
    #[arg(long)]
    storage: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, ctx: &Context) -> anyhow::Result<Exit> {
    match args.command {
        Command::Check(check) => check.run(ctx).await,
        Command::Pin(pin) => pin.run(ctx).await,
        Command::Release { vmid, dry_run } => {
            let report = ctx.client()?.release_cloud_init(vmid, dry_run).await?;
            Ok(ctx.reports(report.as_slice(), dry_run))
        }
    }
}

impl Check {
    async fn run(self, ctx: &Context) -> anyhow::Result<Exit> {
        let resolv_conf = self
            .resolv_conf
            .as_deref()
            .map(|path| read_input(path, MAX_RESOLV_CONF_BYTES))
            .transpose()?;
        // It is sent as it is, because the answer is about what Proxmox would make of these bytes.
        let is_marked = |bytes: &[u8]| bytes.starts_with(b"\xEF\xBB\xBF") || bytes.contains(&0);
        if resolv_conf.as_deref().is_some_and(is_marked) {
            let error = Error::invalid(
                "the resolv.conf has a byte order mark or is UTF-16, and Proxmox would skip lines of it",
            );
            return Err(error
                .hint("save it as plain ASCII, or as UTF-8 without the mark")
                .into());
        }
        let client = ctx.client()?;
        let request = CheckCloudInitRequest {
            vmids: self.vmids.clone(),
            resolv_conf: resolv_conf.map(Into::into),
            on: self.other_node(client).await?,
        };
        let Merged { value, failed } = client.check_cloud_init(&request).await?;
        let (vms, without) = (value.vms, value.without_cloud_init);

        #[derive(serde::Serialize)]
        struct Shown<'a> {
            vms: &'a [CloudInitStatus],
            without_cloud_init: &'a [u32],
            errors: &'a [Error],
        }
        let shown = Shown {
            vms: &vms,
            without_cloud_init: &without,
            errors: &failed,
        };
        ctx.show(&shown, || self.text(&vms, &without, failed.is_empty()));
        Ok(match ctx.failures(&failed) {
            Exit::Success if vms.iter().any(|vm| self.is_found(vm)) => Exit::Found,
            exit => exit,
        })
    }

    async fn other_node(&self, client: &Client) -> Result<Option<CloudInitHost>, Error> {
        let Some(name) = &self.on else {
            return Ok(None);
        };
        let request = DescribeCloudInitHostRequest {
            vmids: self.vmids.clone(),
        };
        let describe = |node: Connection| async move {
            Ok(stub!(CloudInitServiceClient, node)
                .describe_cloud_init_host(request)
                .await?
                .into_inner()
                .host)
        };
        client.on_node(Some(name), describe).await
    }

    fn is_found(&self, vm: &CloudInitStatus) -> bool {
        let fails = vm
            .findings
            .iter()
            .any(|finding| finding.is(WarningCode::StartWillFail));
        let doubtful = fails || !matches!(vm.verdict(), Verdict::Stable | Verdict::NeverBooted);
        // A pin promises that the VM starts.
        let is_broken_pin = fails && vm.hold.is_some();
        vm.verdict() == Verdict::WillChurn || is_broken_pin || self.strict && doubtful
    }

    fn text(&self, vms: &[CloudInitStatus], without: &[u32], complete: bool) -> String {
        let mut parts = Vec::new();
        if !vms.is_empty() {
            let row = |vm: &CloudInitStatus| {
                let verdict = vm.verdict().short_name().replace('_', " ");
                let certainty = match vm.certainty() {
                    CloudInitCertainty::Unspecified => "-",
                    certainty => certainty.short_name(),
                };
                vec![
                    vm.vmid.to_string(),
                    vm.name.clone(),
                    vm.node.clone(),
                    verdict,
                    certainty.into(),
                    vm.reason.clone(),
                ]
            };
            parts.push(table(
                ["VM", "NAME", "NODE", "VERDICT", "CERTAINTY", "WHY"],
                vms.iter().map(row),
            ));
        } else if without.is_empty() && complete {
            parts.push("no VM in the grant has a cloud-init drive".into());
        }
        parts.extend(vms.iter().filter_map(|vm| details(vm, self.verbose)));
        parts.extend(
            without
                .iter()
                .map(|vmid| format!("VM {vmid} has no cloud-init drive")),
        );
        let exposed = vms.iter().filter(|vm| vm.verdict() == Verdict::Exposed);
        let exposed = Vec::from_iter(exposed.map(|vm| vm.vmid.to_string())).join(" ");
        if !exposed.is_empty() {
            parts.push(format!(
                "to make an exposed VM stable: pvehatch cloudinit pin {exposed}"
            ));
        }
        let parts: Vec<&str> = parts.iter().map(|part| part.trim_end()).collect();
        parts.join("\n\n")
    }
}

fn details(vm: &CloudInitStatus, verbose: bool) -> Option<String> {
    let churns = vm.verdict() == Verdict::WillChurn;
    let mut lines = Vec::new();
    let mut line = |label: &str, text: &str| lines.push(format!("  {label:<10} {text}"));
    for cause in &vm.causes {
        line("cause", &cause.message);
    }
    if churns {
        line("then", &vm.consequences.join("; "));
    }
    if churns || verbose {
        for (label, id) in [
            ("booted id", &vm.booted_id),
            ("seed id", &vm.seed_id),
            ("next id", &vm.next_id),
        ] {
            line(label, id.as_deref().unwrap_or("-"));
        }
    }
    // With a new id on its way, a seed that lags is no news.
    for finding in vm
        .findings
        .iter()
        .filter(|finding| !churns || !finding.is(WarningCode::SeedLags))
    {
        line("warning", &finding.message);
        finding.hints.iter().for_each(|hint| line("", hint));
    }
    if vm
        .causes
        .iter()
        .any(|cause| cause.kind() == CloudInitCauseKind::SeedRewritten)
    {
        line(
            "to mend",
            &format!("run on the node: qm cloudinit update {}", vm.vmid),
        );
    } else if churns && vm.booted_id.is_some() {
        line("to keep it", &format!("pvehatch cloudinit pin {}", vm.vmid));
    }
    lines.extend(vm.diff.lines().map(|line| format!("    {line}")));
    let name = if vm.name.is_empty() {
        String::new()
    } else {
        format!(" ({})", vm.name)
    };
    (!lines.is_empty())
        .then(|| format!("VM {}{name} on {}\n{}", vm.vmid, vm.node, lines.join("\n")))
}

impl Pin {
    async fn run(self, ctx: &Context) -> anyhow::Result<Exit> {
        // People write lists as Proxmox and resolv.conf do.
        let split = |values: &[String]| {
            let words = values.iter().flat_map(|value| value.split([',', ' ']));
            words
                .filter(|word| !word.is_empty())
                .map(Into::into)
                .collect()
        };
        let request = PinCloudInitRequest {
            vmids: self.vmids,
            all: self.all,
            nameservers: split(&self.nameservers),
            search_domains: split(&self.search),
            storage: self.storage,
            dry_run: self.dry_run,
        };
        let Merged {
            value: pins,
            failed,
        } = ctx.interruptible_client()?.pin_cloud_init(&request).await?;
        let reports: Vec<_> = pins.iter().filter_map(|pin| pin.report.clone()).collect();
        if ctx.json {
            let shown = json!({
                "cluster": ctx.cluster(),
            "dry_run": self.dry_run,
                "changed": reports.iter().any(|report| report.has_changes()),
                "pins": pins,
                "errors": &failed,
            });
            ctx.show(&shown, String::new);
        } else if !reports.is_empty() || failed.is_empty() {
            // The exit code is worked out below, for both forms of output.
            let _ = ctx.reports(&reports, self.dry_run);
            terraform_blocks(&pins)
                .iter()
                .for_each(|block| ctx.out(block));
        }
        Ok(match ctx.failures(&failed) {
            Exit::Success if reports.iter().any(|report| report.error.is_some()) => Exit::Failure,
            exit => exit,
        })
    }
}

/// Each distinct block once, with the VMs that need it.
fn terraform_blocks(pins: &[CloudInitPin]) -> Vec<String> {
    let mut blocks: Vec<(&str, Vec<String>)> = Vec::new();
    for pin in pins.iter().filter(|pin| !pin.terraform.is_empty()) {
        let vmid = pin.report.iter().map(|report| report.vmid().to_string());
        match blocks.iter_mut().find(|(block, _)| *block == pin.terraform) {
            Some((_, vmids)) => vmids.extend(vmid),
            None => blocks.push((&pin.terraform, vmid.collect())),
        }
    }
    let show = |(block, vmids): (&str, Vec<String>)| {
        format!(
            "\n# If Terraform manages VM {}, put this into its initialization block:\n{}",
            vmids.join(", "),
            block.trim_end()
        )
    };
    blocks.into_iter().map(show).collect()
}
