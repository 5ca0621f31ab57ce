//! inotify on files and folders that can be replaced, or reached through symlinks.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{io, thread};

use inotify::{EventMask, EventOwned, Inotify, WatchDescriptor, WatchMask, Watches};

use crate::links::follow;

/// What the kernel said. [`Watcher::interpret`] gives it meaning.
pub struct RawEvent(EventOwned);

/// Something that happened to a watched path.
#[derive(Debug, PartialEq, Eq)]
pub enum Touch<T> {
    /// A file in a watched folder, or without a name the watched file itself, was written or removed.
    Content {
        target: T,
        name: Option<OsString>,
        /// The writer has not closed it yet, so it may be empty or torn.
        unfinished: bool,
    },
    /// The path may lead elsewhere now. The watches need renewing.
    Way(T),
    /// Events were lost, or a file system went away. Anything may have changed.
    Lost,
}

enum Interest<T> {
    Step(T, OsString),
    End(T),
}

pub struct Watcher<T> {
    root: PathBuf,
    watches: Watches,
    interests: HashMap<WatchDescriptor, Vec<Interest<T>>>,
}

impl<T: Clone> Watcher<T> {
    /// Starts a thread that hands events to `deliver` until that returns false.
    pub fn start(
        root: &Path,
        deliver: impl Fn(RawEvent) -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let mut inotify = Inotify::init()?;
        let watches = inotify.watches();
        thread::Builder::new()
            .name("inotify".into())
            .spawn(move || {
                let mut buffer = [0; 4096];
                loop {
                    let delivered = match inotify.read_events_blocking(&mut buffer) {
                        Ok(mut events) => events.all(|event| deliver(RawEvent(event.to_owned()))),
                        Err(error) => error.kind() == io::ErrorKind::Interrupted,
                    };
                    if !delivered {
                        return;
                    }
                }
            })?;
        Ok(Self {
            root: root.to_owned(),
            watches,
            interests: HashMap::new(),
        })
    }

    /// Watches just these paths of the node, and every name on the way to them. A path that is
    /// absent is noticed when it appears. Fails if the kernel grants no more watches.
    pub fn renew(&mut self, targets: impl IntoIterator<Item = (T, PathBuf)>) -> io::Result<()> {
        let names = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE | WatchMask::MASK_ADD;
        let content = names | WatchMask::MODIFY | WatchMask::CLOSE_WRITE;
        let mut interests: HashMap<_, Vec<_>> = HashMap::new();
        let mut result = Ok(());
        for (target, path) in targets {
            let way = follow(&self.root, &path);
            let steps = way.steps.into_iter();
            let steps =
                steps.map(|(folder, name)| (folder, names, Interest::Step(target.clone(), name)));
            for (path, mask, interest) in
                steps.chain([(way.end, content, Interest::End(target.clone()))])
            {
                match self.watches.add(path, mask) {
                    Ok(watch) => interests.entry(watch).or_default().push(interest),
                    Err(error) if error.kind() == io::ErrorKind::StorageFull => result = Err(error),
                    Err(_) => break,
                }
            }
        }
        for (watch, _) in std::mem::replace(&mut self.interests, interests) {
            if !self.interests.contains_key(&watch) {
                // This fails only where the kernel has dropped the watch already.
                let _ = self.watches.remove(watch);
            }
        }
        result
    }

    pub fn interpret(&self, RawEvent(event): RawEvent) -> Vec<Touch<T>> {
        if event
            .mask
            .intersects(EventMask::Q_OVERFLOW | EventMask::UNMOUNT)
        {
            return vec![Touch::Lost];
        }
        let unfinished = event.mask.intersects(EventMask::MODIFY | EventMask::CREATE);
        let interests = self.interests.get(&event.wd).into_iter().flatten();
        let touches = interests.filter_map(|interest| match interest {
            Interest::Step(target, _) | Interest::End(target)
                if event.mask.contains(EventMask::IGNORED) =>
            {
                Some(Touch::Way(target.clone()))
            }
            Interest::Step(target, name) => {
                (event.name.as_ref() == Some(name)).then(|| Touch::Way(target.clone()))
            }
            Interest::End(target) => Some(Touch::Content {
                target: target.clone(),
                name: event.name.clone(),
                unfinished,
            }),
        });
        touches.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn links_are_followed_beneath_the_root_and_loops_end() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir_all(root.join("etc")).unwrap();
        symlink("../../../run/link", root.join("etc/a")).unwrap();
        symlink("/run/real", root.join("etc/b")).unwrap();
        symlink("c", root.join("etc/c")).unwrap();
        assert_eq!(follow(root, Path::new("/etc/a")).end, root.join("run/link"));
        assert_eq!(follow(root, Path::new("/etc/b")).end, root.join("run/real"));
        assert_eq!(follow(root, Path::new("/etc/c")).end, root.join("etc/c"));
    }

    #[test]
    fn an_overflow_of_the_kernels_queue_is_reported() {
        let root = tempfile::tempdir().unwrap();
        let (sender, events) = mpsc::sync_channel(0);
        let mut watcher = Watcher::start(root.path(), move |e| sender.send(e).is_ok()).unwrap();
        watcher.renew([((), PathBuf::from("/"))]).unwrap();
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let files = ["a", "b"].map(|name| fs::File::create(root.path().join(name)).unwrap());
        // The kernel merges equal events that follow each other, so the two files take turns.
        for mut file in files
            .iter()
            .cycle()
            .take(limit.trim().parse::<usize>().unwrap() + 1000)
        {
            io::Write::write_all(&mut file, b"x").unwrap();
        }
        let mut seen = std::iter::from_fn(|| events.recv_timeout(Duration::from_secs(5)).ok());
        assert!(seen.any(|event| watcher.interpret(event) == [Touch::Lost]));
    }
}
