//! The rules that a grant is made of, with their names on the command line and in the file.

macro_rules! rules {
    ($($rule:ident: $flag:literal, $key:literal, $value:expr, $help:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule {
            $(#[doc = $help] $rule,)*
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$rule),*];

            /// Its flag of `pvehatchd client add`, without the dashes.
            pub fn flag(self) -> &'static str {
                match self { $(Self::$rule => $flag),* }
            }

            /// Its key in a grant's file.
            pub fn key(self) -> &'static str {
                match self { $(Self::$rule => $key),* }
            }

            /// What its values are called in help, or `None` for a switch.
            pub fn value_name(self) -> Option<&'static str> {
                match self { $(Self::$rule => $value),* }
            }

            pub fn help(self) -> &'static str {
                match self { $(Self::$rule => $help),* }
            }
        }
    };
}

rules! {
    Guests: "guests", "guests", Some("IDS"), "Guests by id: 142, or 100-199";
    Pool: "pool", "pools", Some("POOL"), "The guests of a pool, and of the pools nested in it";
    Storage: "storage", "storages", Some("STORAGE"), "A storage for images, snippets and disks";
    Snippet: "snippet", "snippets", Some("GLOB"), "Snippet names: 'tf-*.yaml'";
    Image: "image", "images", Some("GLOB"), "The only stored images that it may write and remove: 'team-a-*'. Without any, all on its storages";
    Template: "template", "templates", Some("VMID"), "A guest that it may clone, and do nothing else with";
    Device: "device", "devices", Some("GLOB"), "Device nodes: '/dev/dri/*'. A wildcard matches only harmless classes";
    BindRoot: "bind-root", "bind_roots", Some("FOLDER"), "A folder that may be bind-mounted, with all beneath it";
    HostUid: "host-uid", "host_uids", Some("IDS"), "Host user ids that a container may be mapped to: 1000, or 1000-1999";
    HostGid: "host-gid", "host_gids", Some("IDS"), "Host group ids that a container may be mapped to";
    Feature: "feature", "features", Some("NAME"), "A container feature (keyctl, fuse, mount=nfs), or a VM's setting that no token may set (affinity, startup)";
    Pci: "pci", "pci_devices", Some("ID"), "A PCI device, by address (0000:00:02.0) or vendor and device (8086:46a6)";
    Usb: "usb", "usb_devices", Some("ID"), "A USB device, by vendor and product (1a86:7523) or port (1-2.3)";
    Mapping: "mapping", "mappings", Some("NAME"), "A PCI, USB or directory mapping of the datacenter, or a custom CPU model";
    Bridge: "bridge", "bridges", Some("GLOB"), "Bridges that a VM's NIC may join. A new client gets vmbr0 if none is named";
    DownloadHost: "download-host", "download_hosts", Some("GLOB"), "Hosts that the node may download from: cloud.debian.org, '*.example.org'";
    DownloadNetwork: "download-network", "download_networks", Some("CIDR"), "Private or local addresses that such a host may have: 192.0.2.0/24";
    Hookscript: "hookscript", "hookscripts", Some("SHA256"), "A hookscript that you have read, by its SHA-256. It runs as root on the node";
    Args: "args", "args", Some("TEXT"), "QEMU arguments that you have read: the exact text, or sha256:HASH";
    LxcLine: "lxc-line", "lxc_lines", Some("LINE"), "An lxc.* line that you have read: the exact text, or sha256:HASH";
    Power: "power", "power", None, "Start, shut down and restart guests";
    Unlock: "unlock", "unlock", None, "Clear a guest's stale lock";
    Privileged: "privileged", "privileged", None, "Change privileged containers, whose root is the node's root";
    Api: "api", "api", None, "Proxmox's own API, for the granted guests, storages and bridges. It includes starting, stopping and destroying guests, and removing the storages' ISO images and templates";
    Exec: "exec", "exec", None, "Commands and files in the granted containers, if they are unprivileged and hold nothing of the node beyond the grant";
    ReadOnly: "read-only", "read_only", None, "Read and plan, but change nothing";
}

impl Rule {
    pub fn is_switch(self) -> bool {
        self.value_name().is_none()
    }
}
