//! What can be told from a guest's config, and from what the node says about the guest.

use pvehatch_model::container::BindSource;
use pvehatch_proto::v1::{
    CloudInitStatus, CloudInitVerdict, Diagnosis, DiagnosisCode as Code, Warning,
};
use pvehatch_pve::config::{GuestConfig, RawLine, Section};
use pvehatch_pve::lxc::{self, Mount, MountKind};
use pvehatch_pve::qemu::Entry;
use pvehatch_pve::{GuestKind, HostPath, Vmid, args};

/// The problems that the config alone shows, as the next start will read it.
pub fn config_problems(vmid: Vmid, config: &GuestConfig) -> Vec<Diagnosis> {
    let next = config.effective();
    let mut found = Vec::from_iter(missing_ostype(vmid, config.kind(), &next));
    match config.kind() {
        GuestKind::Container => {
            found.extend(volumes_left_out(vmid, &next));
            found.extend(stranded_lines(vmid, config));
        }
        GuestKind::Vm => found.extend(unsplittable_args(vmid, &next)),
    }
    found
}

fn missing_ostype(vmid: Vmid, kind: GuestKind, config: &Section) -> Option<Diagnosis> {
    config.get("ostype").is_none().then(|| match kind {
        GuestKind::Container => Diagnosis::error(
            Code::OstypeMissing,
            "ostype",
            "it has no ostype, so it cannot start",
        )
        .fix(format!(
            "name its distribution, on the node: pct set {vmid} --ostype debian"
        )),
        GuestKind::Vm => {
            let message = "it has no ostype, so Proxmox neither tunes it for its system nor \
                           hot-plugs USB devices into it";
            Diagnosis::warning(Code::OstypeMissing, "ostype", message)
                .fix("for Linux, in Terraform: operating_system { type = \"l26\" }")
                .fix(format!("or on the node: qm set {vmid} --ostype l26"))
        }
    })
}

/// An explicit `backup=0` is a decision. A missing flag is usually a misunderstanding.
fn volumes_left_out(vmid: Vmid, config: &Section) -> impl Iterator<Item = Diagnosis> {
    let undecided =
        |mount: &Mount| mount.kind() == MountKind::Volume && mount.props.get("backup").is_none();
    Mount::all(config)
        .into_iter()
        .filter(undecided)
        .map(move |mount| {
            let (slot, volume) = (mount.slot, mount.source());
            let message = format!("{slot} ({volume}) has no backup flag, so backups leave it out");
            Diagnosis::warning(Code::VolumeNotBackedUp, slot, message)
                .fix(format!(
                    "to include it: pvehatch mount backup {vmid} {slot} on"
                ))
                .fix(format!(
                    "to leave it out on purpose: pvehatch mount backup {vmid} {slot} off"
                ))
                .fix("if Terraform made it, set backup in its mount_point block too")
        })
}

fn stranded_lines(vmid: Vmid, config: &GuestConfig) -> Vec<Diagnosis> {
    let lines = lxc::stranded_raw_lines(config);
    let diagnose = |group: &[(&str, &RawLine)]| {
        let &(section, _) = group.first()?;
        let lines: Vec<_> = group
            .iter()
            .map(|(_, line)| format!("\"{}\"", line.masked()))
            .collect();
        let message = format!(
            "these lines stand under [{section}], where they have no effect: {}",
            lines.join(", ")
        );
        Some(
            Diagnosis::warning(Code::RawLinesStranded, section, message)
                .fix(format!("on the node, move them above the first [section] of /etc/pve/lxc/{vmid}.conf"))
                .fix("if they were removed on purpose since that snapshot, a newer snapshot ends this warning"),
        )
    };
    lines
        .chunk_by(|a, b| a.0 == b.0)
        .filter_map(diagnose)
        .collect()
}

fn unsplittable_args(vmid: Vmid, config: &Section) -> Option<Diagnosis> {
    let cause = args::split(config.get("args")?).err()?;
    let message = format!("Proxmox silently drops all of args: {cause}");
    Some(
        Diagnosis::error(Code::ArgsUnsplittable, "args", message)
            .fix(format!(
                "mend the quoting, or on the node: qm set {vmid} --delete args"
            ))
            .fix(format!(
                "for an inline Ignition config, then run: pvehatch ignition set {vmid} FILE"
            )),
    )
}

pub fn stale_device_number(warning: Warning) -> Diagnosis {
    let diagnosis = Diagnosis::error(
        Code::DeviceNumberStale,
        "lxc.cgroup2.devices.allow",
        warning.message,
    );
    warning.hints.into_iter().fold(diagnosis, Diagnosis::fix)
}

/// Whether Terraform will wait for the guest agent of the VM as it runs now.
pub fn expects_guest_agent(config: &GuestConfig) -> bool {
    let agent = config
        .main()
        .get("agent")
        .filter(|_| config.kind() == GuestKind::Vm);
    agent.is_some_and(|agent| Entry::parse("agent", agent).is_on("enabled"))
}

pub fn silent_guest_agent(vmid: Vmid) -> Diagnosis {
    let message = "its guest agent is enabled but does not answer, so each Terraform plan waits \
                   15 minutes for it";
    Diagnosis::error(Code::GuestAgentSilent, "agent", message)
        .fix("install and start qemu-guest-agent in the guest")
        .fix(format!("or set agent {{ enabled = false }} in Terraform, or on the node: qm set {vmid} --agent 0"))
}

pub fn cloud_init(status: &CloudInitStatus) -> Option<Diagnosis> {
    let CloudInitStatus { vmid, reason, .. } = status;
    let check = format!("for the details: pvehatch cloudinit check {vmid}");
    let pin = format!("to keep its identity: pvehatch cloudinit pin {vmid}");
    match status.verdict() {
        CloudInitVerdict::WillChurn => {
            let message = format!("{reason}, and with that new SSH host keys");
            Some(
                Diagnosis::error(Code::CloudInitWillChurn, "cloud-init", message)
                    .fix(check)
                    .fix(pin),
            )
        }
        CloudInitVerdict::Exposed | CloudInitVerdict::Unknown if status.follows_host_dns => {
            let message = "its instance id follows the node's DNS settings, so a change of those \
                           replaces its SSH host keys";
            Some(Diagnosis::warning(Code::CloudInitExposed, "cloud-init", message).fix(pin))
        }
        CloudInitVerdict::Unknown => {
            let message =
                format!("it cannot be told whether its instance id will change: {reason}");
            Some(Diagnosis::warning(Code::CheckFailed, "cloud-init", message).fix(check))
        }
        _ => None,
    }
}

/// `what` is "raw source" or "bind root". `settings` are those of the container that has it, if any.
pub fn replaceable(
    what: &str,
    path: &HostPath,
    source: &BindSource,
    settings: &Section,
) -> Option<Diagnosis> {
    let folder = source.owned_by_container(settings)?;
    let message = format!(
        "a container can write to {folder}, and so put a link in the place of the {what} {path}"
    );
    let quoted = shlex::try_quote(folder.as_str()).ok()?;
    let fix = format!("on the node: chown root: {quoted} && chmod go-w {quoted}");
    Some(Diagnosis::warning(Code::SourceReplaceable, path, message).fix(fix))
}
