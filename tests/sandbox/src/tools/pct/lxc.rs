//! What `lxc-start` and Proxmox's hooks do, in their order, and what LXC logs when one step fails.
//!
//! A hook's own message is not in that log. Only its exit status is.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::idmap::IdMap;
use super::inside::{Inside, Mount, permits};
use super::{device_path, mount_points, raw_values, slots};
use crate::Node;
use crate::tools::config::Config;
use crate::tools::guest::Guest;
use crate::tools::perl;

/// Where LXC puts the container's files together.
const ROOTFS: &str = "/usr/lib/x86_64-linux-gnu/lxc/rootfs";
/// Folders that every template has, and that the sandbox's containers do not bother with.
const USUAL_FOLDERS: [&str; 9] = [
    "/dev/shm", "/home", "/media", "/mnt", "/opt", "/root", "/srv", "/tmp", "/var",
];

/// Returns all that could be set up, and the log of the first step that failed.
pub fn start(guest: Guest, config: &Config) -> (Inside, Option<String>) {
    let Guest { node, vmid, .. } = guest;
    let (mut inside, mut log) = (Inside::default(), None);
    let mut step = |outcome: Result<()>, rest: &str, before: &str| {
        if let Err(cause) = outcome {
            log.get_or_insert(format!("{before}{cause:#}{rest}"));
        }
    };
    let setup_failed = |what: &str, sequence: u8| {
        format!(
            "\nlxc_setup: {what}\ndo_start: 1273 Failed to setup container \"{vmid}\"\n\
             sync_wait: 34 An error occurred in another process (expected sequence number {sequence})"
        )
    };

    step(
        pre_start_hook(guest, config, &mut inside).map_err(|cause| script_failed(&cause)),
        &format!(
            "\nlxc_init: 845 Failed to run lxc.hook.pre-start for container \"{vmid}\"\n\
             __lxc_start: 2039 Failed to initialize container \"{vmid}\""
        ),
        "",
    );
    let user = IdMap::of(config).unwrap_or(IdMap(Vec::new()));
    let spawn_failed = format!("\n__lxc_start: 2119 Failed to spawn container \"{vmid}\"");
    step(map_ids(node, &user), &spawn_failed, "");
    step(chown_cgroup(&user), "", "");

    let mut harmless = String::new();
    inside.mounts.push(Mount::empty("/dev".as_ref()));
    for entry in raw_values(config, "lxc.mount.entry").filter_map(Entry::parse) {
        let outcome = entry.mount(node, &user, &mut inside);
        match outcome {
            // It is logged all the same, ahead of the real cause of any failure.
            Err(cause) if entry.has("optional") => {
                harmless.extend(
                    cause
                        .to_string()
                        .lines()
                        .take(1)
                        .map(|line| format!("{line}\n")),
                );
            }
            outcome => step(
                outcome,
                &setup_failed("3923 Failed to setup mount entries", 3),
                &harmless,
            ),
        }
    }
    for path in slots(config, "dev")
        .into_iter()
        .filter_map(|value| device_path(value).ok())
    {
        step(
            autodev_hook(path.as_ref(), &user, &mut inside).map_err(|cause| script_failed(&cause)),
            &setup_failed("3956 Failed to run autodev hooks", 4),
            &harmless,
        );
    }
    (inside, log)
}

/// A Perl script that dies exits with `errno`.
fn script_failed(cause: &anyhow::Error) -> anyhow::Error {
    let cause = format!("{cause:#}");
    let known = [
        ("not exist", 2),
        ("denied", 13),
        ("File exists", 17),
        ("symlink", 20),
        ("Read-only", 2),
    ];
    let status = known.iter().find(|(words, _)| cause.contains(words));
    anyhow!(
        "run_buffer: 571 Script exited with status {}",
        status.map_or(255, |(_, status)| *status)
    )
}

fn pre_start_hook(guest: Guest, config: &Config, inside: &mut Inside) -> Result<()> {
    let mut outcome = Ok(());
    for slot in mount_points(config)? {
        outcome = outcome.and(inside.mount_slot(guest.node, &slot));
    }
    for value in slots(config, "dev") {
        outcome = outcome.and(inside.make_node(guest, &device_path(value)?));
    }
    outcome
}

fn map_ids(node: &Node, user: &IdMap) -> Result<()> {
    for kind in ['u', 'g'] {
        if let Some(refusal) = user.refusal(node, kind) {
            let ranges: String = user
                .ranges(kind)
                .iter()
                .map(|range| range.to_string().split_off(1))
                .collect();
            bail!(
                "lxc_map_ids: 245 new{kind}idmap failed to write mapping \"new{kind}idmap: {refusal}\": \
                 new{kind}idmap {}{ranges}\nlxc_spawn: 1800 Failed to set up id mapping.",
                std::process::id()
            );
        }
    }
    Ok(())
}

fn chown_cgroup(user: &IdMap) -> Result<()> {
    ensure!(
        user.0.is_empty() || user.root('u').and(user.root('g')).is_some(),
        "cgfsng_chown: 2012 No such file or directory - Error requesting cgroup chown in new user namespace"
    );
    Ok(())
}

/// Makes the file that a `devN` is bound on, which must not be there yet.
fn autodev_hook(path: &Path, user: &IdMap, inside: &mut Inside) -> Result<()> {
    let is_above_a_mount = inside
        .mounts
        .iter()
        .any(|mount| mount.target.starts_with(path) && mount.is_bind);
    ensure!(!inside.exists(path) && !is_above_a_mount, "File exists");
    inside.make(path, false, user)?;
    inside.mounts.push(Mount::empty(path));
    Ok(())
}

/// An `lxc.mount.entry`.
struct Entry<'a> {
    source: PathBuf,
    target: PathBuf,
    options: &'a str,
}

impl<'a> Entry<'a> {
    /// LXC passes over an entry whose target is absolute.
    fn parse(value: &'a str) -> Option<Self> {
        let path = |field: &str| perl::to_path(&field.replace("\\040", " "));
        match value.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [source, target, _, options, ..] if !target.starts_with('/') => Some(Self {
                source: path(source),
                target: Path::new("/").join(path(target)),
                options,
            }),
            _ => None,
        }
    }

    fn has(&self, option: &str) -> bool {
        self.options.split(',').any(|own| own == option)
    }

    fn mount(&self, node: &Node, user: &IdMap, inside: &mut Inside) -> Result<()> {
        let (source, target) = (
            self.source.display(),
            format!("{ROOTFS}{}", self.target.display()),
        );
        let creates = self.has("create=dir") || self.has("create=file");
        let is_folder = match inside.resolve(&self.target).filter(|real| real.exists()) {
            Some(real) => Some(real.is_dir()),
            None if creates => Some(self.has("create=dir")),
            None => USUAL_FOLDERS
                .iter()
                .any(|usual| self.target == Path::new(usual))
                .then_some(true),
        };
        if creates && let Err(cause) = inside.make(&self.target, self.has("create=dir"), user) {
            let what = if self.has("create=dir") {
                "directory"
            } else {
                "file"
            };
            bail!(
                "mount_entry_create_dir_file: 2380 {cause} - Failed to create {what} \"{target}\""
            );
        }
        match self.attach(node, user, is_folder) {
            Ok(mount) => inside.mounts.push(mount),
            Err(cause) => {
                // What was made for an optional entry stays, and is in the way of a `devN`.
                if creates && inside.resolve(&self.target).is_none() {
                    inside.mounts.push(Mount::empty(&self.target));
                }
                bail!(
                    "safe_mount: 1334 {cause} - Failed to mount \"{source}\" onto \"{target}\"\n\
                     mount_entry: 2217 {cause} - Failed to mount \"{source}\" on \"{target}\""
                );
            }
        }
        Ok(())
    }

    /// `is_folder` tells what the target is, if it is there.
    fn attach(&self, node: &Node, user: &IdMap, is_folder: Option<bool>) -> Result<Mount> {
        const ABSENT: &str = "No such file or directory";
        if !self.has("bind") && !self.has("rbind") {
            ensure!(is_folder.is_some(), ABSENT);
            return Ok(Mount::empty(&self.target));
        }
        let mut mount = Mount::bind(node, &self.source, &self.target, self.has("ro"));
        let real = mount.source.clone().unwrap_or_default();
        let (named, root) = (node.path(&self.source), node.root().canonicalize()?);
        let above = named.ancestors().skip(1).chain(real.ancestors().skip(1));
        let mut above = above.filter(|folder| folder.starts_with(&root) && *folder != root);
        ensure!(
            above.all(|folder| permits(user, folder, 0o1)),
            "Permission denied"
        );
        ensure!(real.exists() && is_folder.is_some(), ABSENT);
        if self.has("rbind") {
            mount.left_out.clear();
        }
        // The kernel does not let a user namespace uncover what a mount hides.
        ensure!(
            user.0.is_empty() || mount.left_out.is_empty(),
            "Invalid argument"
        );
        ensure!(is_folder == Some(real.is_dir()), "Not a directory");
        Ok(mount)
    }
}
