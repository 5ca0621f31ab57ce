//! Starts a real container from lines of a Proxmox config.
//!
//! LXC gets the raw lines as they are. Slots are the work of Proxmox's hooks, so the same mounts
//! are made here at the same moments: `mpN` by the host's root before LXC begins, and `devN` by the
//! container's root after the raw lines.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pvehatch_tests::{Sandbox, find_on_path, run};

use crate::set_mode;

/// In a mount namespace of its own. LXC ignores cgroup2 rules unless that is all it finds mounted,
/// and `newuidmap` is to judge by the files that the agent wrote.
const START: &str = r#"
set -e
node=$1 home=$2/$3 owner=$4
mount -t cgroup2 none /sys/fs/cgroup
mount --bind "$node/etc/subuid" /etc/subuid
mount --bind "$node/etc/subgid" /etc/subgid
while read -r _ point _; do
    [ "$point" = / ] || mount -t tmpfs tmpfs "$node$point"
done <"$node/proc/self/mounts"

make_folder() {
    [ -d "$1" ] || { make_folder "${1%/*}"; mkdir "$1"; chown "$owner:$owner" "$1"; }
}
mount_slot() {
    make_folder "$home/rootfs$2"
    mount --bind -o "$3" "$1" "$home/rootfs$2"
}
make_node() {
    mkdir -p "$home/nodes${1%/*}"
    mknod -m 0 "$home/nodes$1" c $(stat -Lc '0x%t 0x%T' "$node$1")
}
. "$home/slots"
exec lxc-start --foreground --lxcpath "$2" --name "$3" --logfile /dev/stderr -- /bin/busybox sh /test
"#;

/// A `devN` is bound on a new file, so nothing may be at its path yet.
const AUTODEV: &str = r#"#!/bin/sh -e
bind_node() {
    file=$LXC_ROOTFS_MOUNT$1
    mkdir -p "${file%/*}"
    mknod "$file" p
    mount --bind "${0%/*}/nodes$1" "$file"
}
"#;

/// Something of the node that the container is meant to see.
pub struct Bind {
    /// On this machine.
    pub source: PathBuf,
    pub target: String,
    read_only: bool,
}

/// The values of `mpN` or `devN`, from the lowest slot up.
fn slots<'a>(lines: &'a [String], prefix: &str) -> Vec<Vec<&'a str>> {
    let numbered = |line: &'a String| {
        let (number, value) = line.strip_prefix(prefix)?.split_once(": ")?;
        Some((number.parse::<u8>().ok()?, value.split(',').collect()))
    };
    let mut slots: Vec<_> = lines.iter().filter_map(numbered).collect();
    slots.sort();
    slots.into_iter().map(|(_, parts)| parts).collect()
}

fn mount_slots(sb: &Sandbox, lines: &[String]) -> Vec<Bind> {
    let bind = |parts: Vec<&str>| Bind {
        source: match parts[0].strip_prefix("local:") {
            Some(volume) => sb.path("/var/lib/vz/images").join(volume),
            None => sb.path(parts[0]),
        },
        target: parts
            .iter()
            .find_map(|part| part.strip_prefix("mp="))
            .unwrap()
            .into(),
        read_only: parts.contains(&"ro=1"),
    };
    slots(lines, "mp").into_iter().map(bind).collect()
}

fn device_slots(sb: &Sandbox, lines: &[String]) -> Vec<Bind> {
    let bind = |parts: Vec<&str>| {
        let mut values = parts.iter().map(|part| part.trim_start_matches("path="));
        let path = values.find(|value| value.starts_with('/')).unwrap();
        Bind {
            source: sb.path(path),
            target: path.into(),
            read_only: false,
        }
    };
    slots(lines, "dev").into_iter().map(bind).collect()
}

/// Every mount and device that the lines name, in either form.
pub fn binds(sb: &Sandbox, lines: &[String]) -> Vec<Bind> {
    let raw = lines.iter().filter_map(|line| {
        let fields = line.strip_prefix("lxc.mount.entry: ")?.split(' ');
        let fields: Vec<_> = fields.map(|field| field.replace("\\040", " ")).collect();
        Some(Bind {
            source: sb.path(&fields[0]),
            target: format!("/{}", fields[1]),
            read_only: fields[3].split(',').any(|option| option == "ro"),
        })
    });
    let slots = mount_slots(sb, lines)
        .into_iter()
        .chain(device_slots(sb, lines));
    slots.chain(raw).collect()
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into()
}

/// What `script` prints in a container without a network that may open no device but by `lines`,
/// or else the log of its failed start.
pub fn run_in(sb: &Sandbox, lines: &[String], script: &str) -> Result<String, String> {
    let folder = tempfile::Builder::new()
        .prefix("pvehatch-lxc-")
        .tempdir()
        .unwrap();
    let name = folder.path().file_name().unwrap();
    let home = folder.path().join(name);
    let rootfs = home.join("rootfs");
    for inner in ["", "bin", "dev", "mnt", "out", "proc"] {
        fs::create_dir_all(rootfs.join(inner)).unwrap();
        set_mode(rootfs.join(inner), 0o777);
    }
    // An unprivileged container's root must get through to its files, and to the sources.
    let own = |path: &&Path| *path != std::env::temp_dir();
    let folders = home
        .ancestors()
        .take_while(own)
        .chain(sb.root().ancestors().take_while(own));
    folders.for_each(|path| set_mode(path, 0o755));
    let write = |path: &str, text: &str| {
        fs::write(home.join(path), text).unwrap();
        set_mode(home.join(path), 0o755);
    };
    fs::copy(find_on_path("busybox").unwrap(), rootfs.join("bin/busybox")).unwrap();
    write(
        "rootfs/test",
        &format!("exec >/out/text 2>&1\n{script}\nexit 0\n"),
    );

    let (mut before, mut autodev) = (String::new(), AUTODEV.to_owned());
    for Bind {
        source,
        target,
        read_only,
    } in mount_slots(sb, lines)
    {
        let (source, target) = (quote(source.to_str().unwrap()), quote(&target));
        let access = if read_only { "ro" } else { "rw" };
        before += &format!("mount_slot {source} {target} {access}\n");
    }
    for device in device_slots(sb, lines) {
        before += &format!("make_node {}\n", quote(&device.target));
        autodev += &format!("bind_node {}\n", quote(&device.target));
    }
    write("slots", &before);
    write("autodev", &autodev);

    let mut config = format!(
        "lxc.rootfs.path = dir:{home}/rootfs\nlxc.hook.autodev = {home}/autodev\n\
         lxc.net.0.type = empty\nlxc.apparmor.profile = unconfined\n\
         lxc.mount.auto = proc\nlxc.console.path = none\nlxc.cgroup2.devices.deny = a\n\
         lxc.cgroup2.devices.allow = c *:* m\nlxc.cgroup2.devices.allow = c 1:* rwm\n",
        home = home.display()
    );
    for line in lines.iter().filter(|line| line.starts_with("lxc.")) {
        // Only a source is moved, under the sandbox's root.
        let (key, value) = line.split_once(": ").unwrap();
        let root = sb.root().to_str().filter(|_| key == "lxc.mount.entry");
        config += &format!("{key} = {}{value}\n", root.unwrap_or_default());
    }
    write("config", &config);

    let owner = if config.contains("lxc.idmap") {
        "100000"
    } else {
        "0"
    };
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "--propagation",
        "private",
        "sh",
        "-c",
        START,
        "start",
    ]);
    let start = run(command
        .arg(sb.root())
        .arg(folder.path())
        .arg(name)
        .arg(owner));
    if start.code != 0 {
        let log = start.stderr.replace(sb.root().to_str().unwrap(), "");
        return Err(log
            .replace(home.to_str().unwrap(), "")
            .replace(name.to_str().unwrap(), "100"));
    }
    Ok(fs::read_to_string(rootfs.join("out/text")).unwrap())
}
