//! Mounts, in the order of a start: slots from `mp0` upwards, and then raw lines.
//!
//! Proxmox mounts a slot as the node's root. LXC mounts a raw line as the container's.

use pvehatch_model::container::{FileKind, Folder, SourceState};
use pvehatch_proto::v1::{Diagnosis, DiagnosisCode as Code};
use pvehatch_pve::HostPath;
use pvehatch_pve::config::Section;
use pvehatch_pve::lxc::{Bind, IdKind, IdRange, Mount, MountKind};

use super::{StartFacts, failure};
use crate::doctor::requirement::RAW;

/// What LXC has put into a container's /dev by the time that it mounts raw lines.
const IN_DEV: [&str; 7] = [
    "/dev",
    "/dev/full",
    "/dev/null",
    "/dev/random",
    "/dev/tty",
    "/dev/urandom",
    "/dev/zero",
];

struct Mounted {
    key: String,
    /// `None` for a volume or a disk.
    source: Option<HostPath>,
    target: HostPath,
    read_only: bool,
    raw: Option<Bind>,
}

impl Mounted {
    fn all(settings: &Section) -> Vec<Self> {
        let slots = Mount::all(settings).into_iter().filter_map(|it| {
            Some(Self {
                key: it.slot.to_string(),
                source: it
                    .source()
                    .parse()
                    .ok()
                    .filter(|_| it.kind() == MountKind::Bind),
                target: it.target()?,
                read_only: it.props.flag("ro") == Some(true),
                raw: None,
            })
        });
        let raws = settings
            .raw()
            .iter()
            .filter_map(Bind::parse)
            .map(|it| Self {
                key: RAW.to_owned(),
                source: Some(it.source.clone()),
                target: it.target.clone(),
                read_only: it.is_read_only(),
                raw: Some(it),
            });
        slots.chain(raws).collect()
    }

    fn has(&self, option: &str) -> bool {
        self.raw.as_ref().is_some_and(|it| it.has(option))
    }

    fn is_device(&self) -> bool {
        self.target.as_path().starts_with("/dev")
    }

    /// The path on the host that it shows at a target within it.
    fn shows_at(&self, target: &HostPath) -> Option<HostPath> {
        let rest = target.as_path().strip_prefix(self.target.as_path()).ok()?;
        format!("{}/{}", self.source.as_ref()?, rest.to_str()?)
            .parse()
            .ok()
    }

    /// The one of the earlier mounts that its target lies in.
    fn parent<'a>(&self, earlier: &'a [Self]) -> Option<&'a Self> {
        earlier.iter().rfind(|it| self.target.is_within(&it.target))
    }

    fn fails(&self, code: Code, cause: &str) -> Diagnosis {
        failure(code, &self.key, self.has("optional"), cause)
    }
}

/// Each bind source, and each folder in one that another mount has as its target.
pub fn folders_to_walk(settings: &Section) -> Vec<HostPath> {
    let all = Mounted::all(settings);
    let mounts = all.iter().enumerate().filter(|(_, it)| !it.is_device());
    let paths = mounts.flat_map(|(index, it)| {
        [
            it.source.clone(),
            it.parent(&all[..index])
                .and_then(|parent| parent.shows_at(&it.target)),
        ]
    });
    paths.flatten().collect()
}

/// A target that `after` adds beneath a read-only volume. Only a look into the volume would tell
/// whether it is there, and a start cannot create it.
pub(super) fn new_in_read_only_volume(before: &Section, after: &Section) -> Option<Diagnosis> {
    let (old, all) = (Mounted::all(before), Mounted::all(after));
    all.iter().enumerate().find_map(|(index, mount)| {
        let parent = mount
            .parent(&all[..index])
            .filter(|it| it.source.is_none() && it.read_only)?;
        let message = format!(
            "{} lies in the read-only volume of {}, where a start cannot create it",
            mount.target, parent.key
        );
        let fix =
            "make the volume writable, add this mount and start once; then make it read-only again";
        old.iter()
            .all(|it| it.target != mount.target)
            .then(|| Diagnosis::error(Code::MountTargetMissing, &mount.key, message).fix(fix))
    })
}

pub(super) fn problems(settings: &Section, facts: &StartFacts) -> Vec<Diagnosis> {
    let all = Mounted::all(settings);
    let root = IdKind::BOTH
        .map(|kind| IdRange::host_id(settings.raw(), settings.flag("unprivileged"), kind, 0));
    let start = Start {
        settings,
        facts,
        is_confined: root[0] != Some(0),
        root,
    };
    let mut found = Vec::new();
    for (index, mount) in all.iter().enumerate() {
        found.extend(covered(mount, &all[index + 1..]));
        found.extend(start.source(mount));
        found.extend(start.target(mount, mount.parent(&all[..index])));
    }
    found
}

fn covered(mount: &Mounted, later: &[Mounted]) -> Option<Diagnosis> {
    // A folder of devices shows the same node again, and so does a line that is there twice.
    let shows_it_too = |it: &Mounted| {
        (mount.is_device() || it.raw.is_some() && it.raw == mount.raw)
            && it.shows_at(&mount.target) == mount.source
    };
    let cover = later
        .iter()
        .find(|it| mount.target.is_within(&it.target) && !shows_it_too(it))?;
    let what = if mount.source.is_some() {
        "mount"
    } else {
        "volume"
    };
    let message = format!(
        "{} at {} is mounted later, and hides the {what} at {} ({})",
        cover.key, cover.target, mount.target, mount.key
    );
    let fix = match (&mount.raw, &cover.raw) {
        _ if mount.target == cover.target => "remove one of them, or give it another target",
        (None, None) => {
            "the outer mount needs the lower slot; name a slot, or choose another target"
        }
        (None, Some(_)) => {
            "raw lines are mounted after all slots; make the outer mount a slot, or the inner one raw"
        }
        (Some(_), _) => {
            "the outer line must come first; remove the inner mount, and add it again after the outer one"
        }
    };
    Some(Diagnosis::error(Code::MountCovered, &cover.key, message).fix(fix))
}

struct Start<'a> {
    settings: &'a Section,
    facts: &'a StartFacts,
    /// The host's uid and gid of the container's root.
    root: [Option<u32>; 2],
    /// The container's root is not the node's.
    is_confined: bool,
}

impl Start<'_> {
    /// Whether the container's root has these permission bits on a folder of the host.
    fn may(&self, bits: u32, folder: &Folder) -> bool {
        let is_mapped = |kind, id| {
            IdRange::guest_id(
                self.settings.raw(),
                self.settings.flag("unprivileged"),
                kind,
                id,
            )
            .is_some()
        };
        let class = match self.root {
            [Some(uid), _] if uid == folder.uid => 6,
            [_, Some(gid)] if gid == folder.gid => 3,
            _ => 0,
        };
        // Its capabilities hold for what belongs wholly to its own ids.
        (is_mapped(IdKind::User, folder.uid) && is_mapped(IdKind::Group, folder.gid))
            || (folder.mode >> class) & bits == bits
    }

    fn source(&self, mount: &Mounted) -> Option<Diagnosis> {
        let source = mount.source.as_ref()?;
        let walked = self.facts.sources.get(source);
        if let (None, Some(SourceState::Link(part))) = (&mount.raw, walked.map(|it| &it.state)) {
            let cause = format!("the source of {} passes through the link {part}", mount.key);
            return Some(
                mount
                    .fails(Code::WrongKindOfFile, &cause)
                    .fix("name the folder that the link leads to"),
            );
        }
        let kind = *self
            .facts
            .kinds
            .get(source.as_str())
            .filter(|it| **it != FileKind::Missing)?;
        let wrong =
            |cause: String, fix: &str| Some(mount.fails(Code::WrongKindOfFile, &cause).fix(fix));
        let beneath = self
            .facts
            .mount_points
            .iter()
            .find(|it| it.starts_with(source.as_path()) && *it != source.as_path());
        if mount.raw.is_none() {
            return match kind == FileKind::Folder {
 false => wrong(format!("the source of {}, {source}, is not a folder", mount.key), "mount the folder that holds it"),
                true => beneath.map(|_| {
                    let message = format!("file systems that are mounted beneath {source} show as empty folders at {}", mount.target);
                    Diagnosis::warning(Code::BindSourceUnusable, &mount.key, message).fix("give each a mount of its own")
                }),
            };
        }
        match (
            kind == FileKind::Folder,
            mount.has("create=dir"),
            mount.has("create=file"),
        ) {
            (true, false, true) => {
                return wrong(
                    format!("{source} is a folder, and its raw line has create=file"),
                    "change that to create=dir",
                );
            }
            (false, true, false) => {
                return wrong(
                    format!("{source} is no folder, and its raw line has create=dir"),
                    "change that to create=file",
                );
            }
            _ if !self.is_confined => return None,
            _ => {}
        }
        let mut above = walked
            .iter()
            .flat_map(|it| &it.folders)
            .filter(|it| it.path != *source);
        if let Some(Folder { path, .. }) = above.find(|it| !self.may(0o1, it)) {
            let cause = format!(
                "the container's root may not pass through {path} to the raw source {source}"
            );
            return Some(mount.fails(Code::BindSourceUnusable, &cause).fix(format!(
                "use a slot, or give {path} the mode o+x on the node"
            )));
        }
        beneath.filter(|_| !mount.has("rbind")).map(|_| {
            let cause = format!("a file system is mounted beneath the raw source {source}, which the kernel refuses to an unprivileged container");
            mount.fails(Code::BindSourceUnusable, &cause).fix("use a slot, and give each inner file system a mount of its own")
        })
    }

    fn target(&self, mount: &Mounted, parent: Option<&Mounted>) -> Option<Diagnosis> {
        let target = &mount.target;
        let creates = mount.raw.is_none() || mount.has("create=dir") || mount.has("create=file");
        let lacks_create = || {
            let cause =
                format!("{target} is not there to mount onto, and its raw line has no create=");
            Some(
                mount
                    .fails(Code::MountTargetMissing, &cause)
                    .fix("add create=file or create=dir"),
            )
        };
        let Some(parent) = parent else {
            let is_fresh = mount.is_device() && !IN_DEV.contains(&target.as_str());
            return if is_fresh && !creates {
                lacks_create()
            } else {
                None
            };
        };
        let inner = parent.shows_at(target)?;
        let walked = self.facts.sources.get(&inner)?;
        let is_folder = mount
            .source
            .as_ref()
            .is_none_or(|it| self.facts.kinds.get(it.as_str()) == Some(&FileKind::Folder));
        let is_confined = mount.raw.is_some() && self.is_confined;
        let mut inside = walked.folders.iter().filter(|it| {
            it.path != inner
                && parent
                    .source
                    .as_ref()
                    .is_some_and(|source| it.path.is_within(source))
        });
        let why = match &walked.state {
            SourceState::Link(_) => "passes through a link",
            SourceState::NotAFolder(part) if is_folder || *part != inner => "is not a folder",
            _ if is_confined && inside.any(|it| !self.may(0o1, it)) => {
                "is closed to the container's root"
            }
            // A missing outer source is a finding of its own.
            SourceState::Missing(_)
                if self.facts.kinds.get(parent.source.as_ref()?.as_str())
                    != Some(&FileKind::Folder) =>
            {
                return None;
            }
            SourceState::Missing(_) if !creates => return lacks_create(),
            SourceState::Missing(_) if parent.read_only => {
                "is missing, and the outer mount is read-only"
            }
            SourceState::Missing(_) if is_confined && !self.may(0o3, walked.folders.last()?) => {
                "is missing, and the container's root may not create it"
            }
            SourceState::Folder | SourceState::Missing(_) | SourceState::NotAFolder(_) => {
                return None;
            }
        };
        let cause = format!("the target {target} is {inner} on the node, which {why}");
        Some(
            mount
                .fails(Code::MountTargetMissing, &cause)
                .fix(format!("make {inner} a plain folder that others may enter")),
        )
    }
}
