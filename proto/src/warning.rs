//! The codes of warnings. On the wire a code is its text, so that an older client passes a newer one on.

use crate::v1::Warning;

macro_rules! codes {
    ($($code:ident $text:literal $meaning:literal)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum WarningCode {
            $(#[doc = $meaning] $code,)*
        }

        impl WarningCode {
            /// Each code's text, with what it means.
            pub const ALL: &[(&str, &str)] = &[$(($text, $meaning)),*];
        }

        impl AsRef<str> for WarningCode {
            fn as_ref(&self) -> &str {
                match self {
                    $(Self::$code => $text,)*
                }
            }
        }
    };
}

codes! {
    AccountUnknown "account_unknown" "A container's /etc/passwd or /etc/group cannot be read without mounting its root, which only an apply does, or not at all. The id that a device has is kept."
    AlreadyBooted "already_booted" "Ignition runs only on a disk's first boot, and the VM has booted."
    AnyBranch "any_branch" "`client trust` names no branch or environment, so each job of the project may change guests."
    BackupContents "backup_contents" "What backups of a container include and leave out. A volume without `backup` is left out."
    BindSourceBroken "bind_source_broken" "The source of an existing bind mount is missing, or is not a plain folder."
    BindRootOverlapsStorage "bind_root_overlaps_storage" "A bind root holds a storage's content, or lies in it."
    BootDiskDetached "boot_disk_detached" "A disk in the boot order is detached."
    BridgeUnknown "bridge_unknown" "This node has no bridge of that name. Another node may."
    ChangeHeldBack "change_held_back" "A fixed instance id keeps a change from reaching the guest."
    CloneUnfinished "clone_unfinished" "A clone for another node has its other settings checked and applied there, once it exists."
    CloudConfigInvalid "cloud_config_invalid" "cloud-init will ignore user data, or a part of it."
    DefaultNodeUnreachable "default_node_unreachable" "The usual node does not answer, so another takes the call."
    ContentNotEnabled "content_not_enabled" "A content type that a grant needs, or that `--enable-content` names, was not switched on."
    DeviceMissing "device_missing" "A device that a container has, or a set names, is not on the node now."
    DevicePermissions "device_permissions" "A raw device keeps its owner and mode, which may shut the container out."
    DiskNotMoved "disk_not_moved" "A disk is on another storage than the manifest names. pvehatch moves no disk."
    DiskNotShrunk "disk_not_shrunk" "A disk is larger than the manifest names. pvehatch shrinks no disk."
    EventsMissed "events_missed" "Events were dropped while the watch was away."
    FileIsLeft "file_is_left" "Terraform forgets a file, and it stays on the node."
    FormatNotUsed "format_not_used" "An imported disk gets its storage's own format, because the storage lacks the one that is named."
    ForeignVolume "foreign_volume" "A disk belongs to another VM, and is destroyed with that VM."
    GrowthWaits "growth_waits" "A disk can grow only once the VM has restarted with it."
    GuestAgentAwaited "guest_agent_awaited" "A VM has `agent` on, so bpg/proxmox waits in each plan for an agent to answer."
    GuestNotDescribed "guest_not_described" "`terraform check` could not ask the node about a guest."
    HaManaged "ha_managed" "HA manages the guest, so the state that HA keeps it in changes."
    Hibernated "hibernated" "The VM is hibernated, and a resume does not apply its pending changes."
    HookscriptBroken "hookscript_broken" "The attached hookscript is not an executable file."
    HotPlugFailed "hot_plug_failed" "Proxmox could not apply a change to the running guest, so it waits for a restart."
    IdInferred "id_inferred" "The instance id that a pin keeps was read from the seed disk, as no start was seen."
    IdNotDelegated "id_not_delegated" "/etc/subuid or /etc/subgid lacks an id that the container maps."
    IdShared "id_shared" "Several VMs take their instance id from one meta snippet."
    IdentityReadable "identity_readable" "Other users of the workstation can read the client's key."
    IdentityShadowed "identity_shadowed" "A variable such as `PVEHATCH_IDENTITY` is set, so the identity that was just saved or chosen is not used."
    IdentityShortened "identity_shortened" "An issued identity ends sooner than was asked, because the one that issued it does."
    IgnitionNotShared "ignition_not_shared" "An Ignition config lies on a storage that other nodes cannot reach."
    IgnitionNotSwept "ignition_not_swept" "Unused Ignition configs could not be removed. The next change tries again."
    IgnitionHidden "ignition_hidden" "Ignition takes the VM's user data for its config, and never reads the one in vendor data."
    IgnitionVersionUnknown "ignition_version_unknown" "An Ignition config names a version that no known Ignition reads."
    ImageChanged "image_changed" "A disk stays as it was imported, though its image has another name or other content by now."
    ImageToBeCompared "image_to_be_compared" "The image's name is taken, and only a transfer can show whether by the same content."
    ImportMarkLost "import_mark_lost" "A disk loses the serial number that records its image."
    InstanceIdChanges "instance_id_changes" "The change gives a VM a new cloud-init instance id, and with that new SSH host keys."
    IsoAsDisk "iso_as_disk" "An ISO image is stored as a disk, where no CD drive can use it."
    MappingMissing "mapping_missing" "The datacenter has no resource mapping of that name."
    MayHaveBooted "may_have_booted" "Ignition runs only on a disk's first boot, and the VM may have booted."
    NameShared "name_shared" "Another image has the same name in another format, and is not replaced."
    NativeBindMount "native_bind_mount" "A bind mount in a slot blocks snapshots and cloning."
    NoIommu "no_iommu" "A PCI device has no IOMMU group."
    NoAccess "no_access" "`client apply` has given a grant to a client that is new or revoked, so nobody can use it yet."
    NoNetwork "no_network" "A seed gives no NIC an address."
    NodeUnreachable "node_unreachable" "A watch has lost one of the nodes."
    NotBootable "not_bootable" "No disk is in the VM's boot order."
    NotExported "not_exported" "A manifest cannot hold one of a guest's settings."
    NotMended "not_mended" "`terraform tidy` leaves something that may need mending, because a person wrote it."
    NotRemovable "not_removable" "An entry of `delete` names something that cannot be removed by itself."
    NothingToGrant "nothing_to_grant" "A flag such as `--add-devices-of` found nothing on the node, or left a disk out."
    NvidiaUvmMissing "nvidia_uvm_missing" "The node has no /dev/nvidia-uvm yet, which CUDA needs."
    OwnerChanges "owner_changes" "A new id map changes who owns existing files, as the container sees them."
    PartitionsOverrun "partitions_overrun" "An image's partition table reaches past its end."
    PciDevice "pci_device" "Which driver and IOMMU group a PCI device has, and what the node loses with it."
    PciInUse "pci_in_use" "Another guest is given the same PCI device."
    PendingRestart "pending_restart" "The guest has the settings, but is still running without some of them."
    RandomId "random_id" "The VM gets a new instance id at every start."
    RejectedLines "rejected_lines" "The config has lines that Proxmox ignores, and deletes with this change."
    RenewalFailed "renewal_failed" "The client's certificate is due, and could not be renewed."
    SecretLeftOut "secret_left_out" "An export leaves out a value that may hold a secret."
    SeedLags "seed_lags" "The seed disk is not what a start would write now."
    SeedRewritten "seed_rewritten" "The seed disk has another id, which a reboot from inside the guest would read."
    SettingStays "setting_stays" "Terraform no longer names a setting, and it stays on the node."
    SnapshotUnfinished "snapshot_unfinished" "A task that died has left a snapshot half made or half deleted."
    SnippetNotShared "snippet_not_shared" "Other nodes cannot reach one of the VM's snippets."
    StartProblem "start_problem" "Something that `doctor` would report stops the guest's start, or takes away what it was given."
    StopNeeded "stop_needed" "A change cannot be made while the container runs."
    NoLongerOptional "no_longer_optional" "A device that was optional is now in a slot, and the container needs it to start."
    StaleDeviceNumber "stale_device_number" "A raw cgroup rule names a number that its device no longer has."
    StartWillFail "start_will_fail" "The guest's next start will fail."
    StillAttached "still_attached" "What `delete` names is still there under another name."
    StillExposed "still_exposed" "The instance id still follows the node's DNS settings after a pin."
    StillHeld "still_held" "A guest or a snapshot keeps settings that no grant covers after a `client edit` or `client revoke`."
    StorageUnreadable "storage_unreadable" "A storage could not be listed."
    StrandedRawLines "stranded_raw_lines" "Raw lines stand under a snapshot's heading, where they have no effect."
    TemplateUnfinished "template_unfinished" "A template's disk is no base volume, so linked clones fail."
    TrailerIgnored "trailer_ignored" "Bytes after an image's gzip data were left out."
    UnstableDevice "unstable_device" "A device's name or number can change at a boot, or when it is plugged in again."
    UserDataReplaces "user_data_replaces" "Custom user data takes the place of Proxmox's own, so the VM's user, password and SSH keys have no effect."
    ValueLeftOut "value_left_out" "A manifest cannot hold one of a guest's values."
    VisibleToBpg "visible_to_bpg" "bpg/proxmox sees these settings, and needs `ignore_changes` for them."
    VmIsLeft "vm_is_left" "Terraform forgets a VM, and it stays as it is."
    VolumeIsLeft "volume_is_left" "A `qm` that died may have left this volume. It is kept, because it could be someone else's."
    WindowsMetaData "windows_meta_data" "While its id is held, a Windows VM's meta data carries no password and no keys."
    WrittenDespiteError "written_despite_error" "One of Proxmox's tools failed, but only after it had made the change."
}

impl WarningCode {
    /// Those that tell of a difference between the node and what was asked. Only they are repeated
    /// by a run that changes nothing.
    const STANDING: &[Self] = &[
        Self::AccountUnknown,
        Self::BindSourceBroken,
        Self::ChangeHeldBack,
        Self::CloneUnfinished,
        Self::DeviceMissing,
        Self::DiskNotMoved,
        Self::DiskNotShrunk,
        Self::GrowthWaits,
        Self::Hibernated,
        Self::HookscriptBroken,
        Self::IgnitionNotSwept,
        Self::ImageChanged,
        Self::NotRemovable,
        Self::NvidiaUvmMissing,
        Self::PendingRestart,
        Self::SeedRewritten,
        Self::StaleDeviceNumber,
        Self::StartWillFail,
        Self::StillAttached,
        Self::StillExposed,
        Self::TemplateUnfinished,
    ];

    pub fn warning(self, message: impl Into<String>) -> Warning {
        Warning {
            code: self.as_ref().to_owned(),
            message: message.into(),
            ..Warning::default()
        }
    }
}

impl Warning {
    pub fn is(&self, code: WarningCode) -> bool {
        self.code == code.as_ref()
    }

    /// Whether it is worth telling although nothing changes.
    pub fn is_standing(&self) -> bool {
        WarningCode::STANDING.iter().any(|code| self.is(*code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_of_warnings_is_current() {
        let update = "UPDATE_DOCS=1 cargo test --workspace --lib page_of_warnings";
        let mut page = format!(
            "# Warnings\n\n<!-- Generated from proto/src/warning.rs. To update it: {update} -->\n\n\
             A warning stops nothing. In `--json` output its `code` is one of these, or one that a newer agent has \
             added. A plan or an apply that changes nothing repeats only those marked *standing*.\n\n\
             | Code | Meaning |\n|---|---|\n"
        );
        for (code, meaning) in WarningCode::ALL {
            let is_standing = WarningCode::STANDING.iter().any(|it| it.as_ref() == *code);
            let mark = if is_standing { " *Standing.*" } else { "" };
            page += &format!("| `{code}` | {meaning}{mark} |\n");
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/warnings.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert_eq!(
            std::fs::read_to_string(path).unwrap(),
            page,
            "run: {update}"
        );
    }
}
