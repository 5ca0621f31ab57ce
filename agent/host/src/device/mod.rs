//! The node's devices: what a name beneath /dev stands for. No device is ever opened.

mod hardware;
mod listing;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use nix::sys::stat::{major, minor};
use pvehatch_model::device::{Found, Node};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_pve::DevicePath;
use pvehatch_pve::lxc::DeviceNumber;

use super::Host;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

/// Folders beneath /dev that are not udev's: others than root can put names there.
const FOREIGN: [&str; 4] = ["/dev/hugepages", "/dev/mqueue", "/dev/pts", "/dev/shm"];

impl Host {
    /// `None` if there is nothing of that name.
    pub fn find_device(&self, path: &DevicePath) -> Result<Option<Found>> {
        self.devices().find(path)
    }

    /// For several look-ups, which then read the kernel's list at most once.
    pub fn devices(&self) -> Devices<'_> {
        Devices {
            host: self,
            listed: OnceCell::new(),
            seen: None,
        }
    }
}

pub struct Devices<'a> {
    host: &'a Host,
    /// The number of each device that sysfs lists, by its path.
    listed: OnceCell<BTreeMap<String, DeviceNumber>>,
    seen: Option<&'a Seen>,
}

/// Devices that have been looked up. A look-up takes some 30 system calls, and the guests of one
/// manifest mostly name the same few devices.
#[derive(Default)]
pub struct Seen(parking_lot::Mutex<BTreeMap<DevicePath, Result<Option<Found>>>>);

impl<'a> Devices<'a> {
    #[must_use]
    pub fn remembering(self, seen: Option<&'a Seen>) -> Self {
        Self { seen, ..self }
    }

    pub fn find(&self, name: &DevicePath) -> Result<Option<Found>> {
        let Some(Seen(seen)) = self.seen else {
            return self.look_up(name);
        };
        let mut seen = seen.lock();
        seen.entry(name.clone())
            .or_insert_with(|| self.look_up(name))
            .clone()
    }

    fn look_up(&self, name: &DevicePath) -> Result<Option<Found>> {
        let Some(path) = self.resolve(name)? else {
            return Ok(None);
        };
        let file = fs::symlink_metadata(self.host.path(path.as_path()))
            .map_err(|error| Error::io(format_args!("look at {name}"), error))?;
        if file.is_dir() {
            let nodes = self.walk(path.as_path()).nodes;
            return Ok(Some(Found::Folder { path, nodes }));
        }
        let node = self.node(path, &file);
        let node = node.ok_or_else(|| Error::invalid(format!("{name} is not a device")))?;
        Ok(Some(Found::Node(node)))
    }

    /// Follows links as the node would, and refuses one that passes where others can write.
    fn resolve(&self, name: &DevicePath) -> Result<Option<DevicePath>> {
        let astray = || {
            let message = format!("{name} does not lead to one of the node's devices");
            Error::new(Reason::Forbidden, message)
                .hint("it leaves /dev, or passes through a folder that is open to others")
        };
        let (mut done, mut rest) = (PathBuf::from("/"), name.as_path().to_owned());
        let mut links = 0;
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else {
                let path = done.to_str().and_then(|path| path.parse().ok());
                return path.map(Some).ok_or_else(astray);
            };
            rest = match part {
                Component::Normal(part) => {
                    done.push(part);
                    if !done.starts_with("/dev") || is_foreign(&done) || links > MOST_LINKS {
                        return Err(astray());
                    }
                    match fs::read_link(self.host.path(&done)) {
                        Ok(target) => {
                            links += 1;
                            done.pop();
                            target.join(parts.as_path())
                        }
                        Err(error) if is_absent(&error) => return Ok(None),
                        Err(error) if error.kind() == ErrorKind::InvalidInput => {
                            parts.as_path().to_owned()
                        }
                        Err(error) => return Err(Error::io(format_args!("look at {name}"), error)),
                    }
                }
                other => {
                    match other {
                        Component::RootDir => done = PathBuf::from("/"),
                        Component::ParentDir => drop(done.pop()),
                        _ => {}
                    }
                    parts.as_path().to_owned()
                }
            };
        }
    }

    /// The number comes from sysfs, or from the file where the kernel lists none, as for NVIDIA.
    fn node(&self, path: DevicePath, file: &Metadata) -> Option<Node> {
        let own = number_of(file);
        let listed = own
            .filter(|own| self.listed_path(*own).as_deref() == Some(path.as_str()))
            .or_else(|| self.listed().get(path.as_str()).copied());
        let number = match (listed, own) {
            // The file is what a guest would get, so it must not pass as the listed device.
            (Some(listed), Some(own)) => DeviceNumber {
                block: listed.block || own.block,
                ..own
            },
            (listed, own) => listed.or(own)?,
        };
        Some(Node {
            path,
            number,
            mode: file.mode() & 0o777,
            uid: file.uid(),
            gid: file.gid(),
            hardware: hardware::hardware_above(self.host, &sysfs_folder(number)),
        })
    }

    fn listed(&self) -> &BTreeMap<String, DeviceNumber> {
        self.listed.get_or_init(|| {
            let numbers = [("char", false), ("block", true)].map(|(list, block)| {
                let names = names_in(&self.host.path("/sys/dev").join(list));
                names.into_iter().filter_map(move |name| {
                    let (major, minor) = name.split_once(':')?;
                    let (major, minor) = (major.parse().ok()?, minor.parse().ok()?);
                    Some(DeviceNumber {
                        block,
                        major,
                        minor,
                    })
                })
            });
            let numbers = numbers.into_iter().flatten();
            numbers
                .filter_map(|number| Some((self.listed_path(number)?, number)))
                .collect()
        })
    }

    fn listed_path(&self, number: DeviceNumber) -> Option<String> {
        let uevent =
            fs::read_to_string(self.host.path(sysfs_folder(number)).join("uevent")).ok()?;
        let name = uevent
            .lines()
            .find_map(|line| line.strip_prefix("DEVNAME="))?;
        Some(format!("/dev/{name}"))
    }
}

fn sysfs_folder(number: DeviceNumber) -> String {
    let list = if number.block { "block" } else { "char" };
    format!("/sys/dev/{list}/{}:{}", number.major, number.minor)
}

fn number_of(file: &Metadata) -> Option<DeviceNumber> {
    let block = file.file_type().is_block_device();
    let number = DeviceNumber {
        block,
        major: major(file.rdev()).try_into().ok()?,
        minor: minor(file.rdev()).try_into().ok()?,
    };
    (block || file.file_type().is_char_device()).then_some(number)
}

fn is_foreign(path: &Path) -> bool {
    FOREIGN.iter().any(|folder| path.starts_with(folder))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Sorted. Devices come and go, so a folder that cannot be read counts as empty.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
