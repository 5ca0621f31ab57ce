//! Performs a VM's steps through `qm`.

mod allocation;
mod creation;
mod ignition;
mod volumes;

use pvehatch_model::Changes;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::v1;
use pvehatch_pve::fields::decode_ssh_keys;
use pvehatch_pve::props::format_size;
use pvehatch_pve::qemu::ignition::Args;
use pvehatch_pve::qemu::{Drive, Medium, drives, is_drive};
use pvehatch_pve::{Slot, Vmid, VolumeId, args};

pub(crate) use self::creation::Creation;
use super::{Command, Host, Tool};
use crate::Scope;
use crate::command::Output;

impl Host {
    /// Runs `qm create` or `qm set` with each new value as an option.
    pub(crate) fn configure_vm(
        &self,
        vmid: Vmid,
        mut command: Command,
        changes: &Changes,
        run: impl FnOnce(&Command) -> Result<()>,
    ) -> Result<()> {
        let (folder, keys_file) = (
            self.own_folder(Scope::Runtime),
            format!("sshkeys/{vmid}.pub"),
        );
        for (key, (_, new)) in changes {
            let Some(value) = new else { continue };
            command = if key == "sshkeys" {
                // `qm` takes keys only from a file.
                folder.write(&keys_file, decode_ssh_keys(value).as_bytes())?;
                command.option(key, folder.path(&keys_file))
            } else if is_drive(key) {
                command
                    .option(key, self.importable(key, value)?)
                    .copies_a_disk()
            } else {
                command.option(key, value)
            };
        }
        run(&command).and(folder.remove(&keys_file))
    }

    /// `import-from` takes a file in `iso` storage only by its path, and then lets QEMU guess its
    /// format. So it is vetted here, whoever put it there.
    fn importable(&self, key: &str, value: &str) -> Result<String> {
        let mut drive = Drive::parse(key, value);
        let source = drive
            .0
            .get("import-from")
            .and_then(|it| it.parse::<VolumeId>().ok());
        let Some(source) = source.filter(|it| it.name().starts_with("iso/")) else {
            return Ok(value.to_owned());
        };
        self.vet_image(&self.image_file(&source)?)?;
        let path = self.volume(&source)?.path.unwrap_or_default();
        let Some(path) = path.to_str().filter(|it| !it.contains(',')) else {
            let message =
                format!("{source} cannot be imported, because its folder has a comma in its name");
            return Err(Error::new(Reason::Unsupported, message));
        };
        drive.0.set("import-from", path);
        Ok(drive.0.to_string())
    }

    /// Proxmox says only that QEMU has exited. QEMU's own words are in the task's log, on stdout.
    pub(crate) fn start_vm(&self, vmid: Vmid, command: &Command) -> Result<Output> {
        let mut output = self.query(command)?;
        self.claimant.begin();
        if output.code == 0 {
            return Ok(output);
        }
        // QEMU quotes the argument that it stumbles over, and `args` may hold a secret.
        let settings = self.guest(vmid)?.config.effective();
        let rest = Args::parse(settings.get("args")).rest.unwrap_or_default();
        let words = args::split(&rest).unwrap_or_default();
        let values = words.iter().filter(|word| !word.starts_with('-'));
        let log = values.fold(output.stdout.clone(), |log, value| {
            // It also quotes one option's value by itself.
            let parts = value.split([',', '=']).filter(|it| it.len() > 3);
            let log = log.replace(&format!(" {value}: "), " (hidden): ");
            parts.fold(log, |log, part| {
                ["'", "\""].iter().fold(log, |log, quote| {
                    log.replace(&format!("{quote}{part}{quote}"), "(hidden)")
                })
            })
        });
        let is_cause = |line: &&str| {
            ["kvm: ", "qemu-system-"]
                .iter()
                .any(|it| line.starts_with(it))
                && !line.contains("warning: ")
        };
        let causes = Vec::from_iter(log.lines().filter(is_cause));
        if output.stderr.contains("QEMU exited") && !causes.is_empty() {
            output.stderr = format!("{}\n{}", output.stderr, causes.join("\n"));
        }
        Err(output.failure(command))
    }

    pub(crate) fn grow(&self, vmid: Vmid, slot: Slot, volume: &str, size: u64) -> Result<()> {
        let key = slot.to_string();
        let read = || {
            let config = self.guest(vmid)?.config;
            let drive = config
                .main()
                .get(&key)
                .map(|value| Drive::parse(&key, value));
            Ok::<_, Error>((
                config.digest(),
                drive.filter(|drive| drive.file() == volume),
            ))
        };
        let (digest, Some(_)) = read()? else {
            let message = format!("{slot} of VM {vmid} no longer holds {volume}");
            return Err(Error::new(Reason::Busy, message));
        };
        let command = Command::new(Tool::Qm)
            .args(["disk", "resize"])
            .arg(vmid)
            .arg(slot);
        let command = command
            .arg(format_size(size))
            .option("digest", digest)
            .copies_a_disk();
        let output = self.run(&command)?;
        // `qm disk resize` exits 0 when it fails, so read the size back.
        match read()?.1.and_then(|drive| drive.size()) {
            Some(present) if present >= size => Ok(()),
            _ if !output.stderr.trim().is_empty() => Err(output.failure(&command)),
            _ => {
                let size = format_size(size);
                let message =
                    format!("`{command}` reported success, but the disk does not have {size}");
                let hint = format!(
                    "if it was grown by hand, run on the node: qm disk rescan --vmid {vmid}"
                );
                Err(Error::new(Reason::NotApplied, message).hint(hint))
            }
        }
    }

    /// `qm template` exits 0 when it fails too, and it sets the flag before it converts the disks.
    pub(crate) fn make_template(&self, vmid: Vmid) -> Result<()> {
        let command = Command::new(Tool::Qm).arg("template").arg(vmid);
        let output = self.run(&command)?;
        let config = self.guest(vmid)?.config;
        let mut disks = drives(config.main()).filter(|(_, drive)| drive.medium() == Medium::Volume);
        let is_whole =
            config.main().flag("template") && disks.all(|(_, d)| d.file().contains("base-"));
        // Some storages have no base volumes, so silence counts as success.
        match is_whole || output.stderr.trim().is_empty() {
            true => Ok(()),
            // Not `CommandFailed`, which an empty plan afterwards would excuse.
            false => Err(v1::Error {
                reason: Reason::NotApplied.into(),
                ..output.failure(&command).into()
            }
            .into()),
        }
    }

    /// Whether the datacenter has a resource mapping of the kind `pci`, `usb` or `dir`.
    pub fn has_mapping(&self, kind: &str, name: &str) -> Result<bool> {
        let file = if kind == "dir" { "directory" } else { kind };
        let text = self.read_text(format!("/etc/pve/mapping/{file}.cfg"))?;
        Ok(text.is_some_and(|text| text.lines().any(|line| line.trim_end() == name)))
    }
}
