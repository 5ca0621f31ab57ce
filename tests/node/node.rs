//! One test's use of the node: a range of ids, a scratch folder and a client, all removed afterwards.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread;

use pvehatch_tests::{Run, require, run_with_stdin};

use crate::setting;
use crate::shell::{Shell, Storage, Transport, quote};

/// The user and group of the node that a container is given.
pub const HOST_ID: u32 = 61_037;

pub struct Node<'a> {
    shell: &'a Shell,
    keeper: Child,
    /// Of the client, and of the image and the snippet that it may store.
    pub name: String,
    /// A folder on the node, and the client's bind root. Scripts start in it.
    pub scratch: String,
    /// The first id of the range.
    pub id: u32,
}

/// Runs `test` with the first storage that holds `content`.
pub fn on_one_storage(content: &str, test: impl Fn(&Node, &Storage)) {
    on_storages(content, 1, test);
}

/// Runs `test` for each storage that holds `content`, and goes on after a failure.
pub fn on_each_storage(content: &str, test: impl Fn(&Node, &Storage)) {
    on_storages(content, usize::MAX, test);
}

fn on_storages(content: &str, limit: usize, test: impl Fn(&Node, &Storage)) {
    // All tests use the same ids.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let shell = Shell::from_environment();
    let storages = shell.storages(content);
    if !require(!storages.is_empty(), &format!("no storage holds {content}")) {
        return;
    }
    let mut failed = Vec::new();
    for storage in storages.iter().take(limit) {
        let label = format!("{} ({})", storage.id, storage.kind);
        println!("on {label}");
        let node = Node::claim(&shell).unwrap_or_else(|refusal| panic!("{refusal}"));
        if catch_unwind(AssertUnwindSafe(|| test(&node, storage))).is_err() {
            failed.push(label);
        }
    }
    assert!(failed.is_empty(), "failed on {}", failed.join(", "));
}

impl<'a> Node<'a> {
    /// Changes nothing unless every id of the range is free.
    pub fn claim(shell: &'a Shell) -> Result<Self, String> {
        let (first, last) = (*shell.ids.start(), *shell.ids.end());
        if let [taken, ..] = shell.taken_ids()[..] {
            return Err(format!(
                "guest {taken} exists, and PVEHATCH_TEST_IDS must hold only unused ids"
            ));
        }
        let name = format!("test-node-{first}");
        let scratch = format!("/srv/{name}");
        let ids = |contents: &[&str]| {
            let storages = contents.iter().flat_map(|content| shell.storages(content));
            storages.map(|storage| storage.id).collect::<Vec<_>>()
        };
        let (files, disks) = (ids(&["import", "snippets"]), ids(&["images"]));
        let script = format!(
            "NAME={name} SCRATCH=$ROOT{scratch} FIRST={first} LAST={last} HOST_ID={HOST_ID} FILE_STORAGES='{}'\n\
             export PVEHATCH_CONFIG=$SCRATCH/identity\n{}",
            files.join(" "),
            include_str!("keeper.sh")
        );
        // In a group of its own, which Ctrl-C does not reach.
        let mut keeper = shell.command(&script);
        keeper
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut keeper = keeper.spawn().unwrap();
        if BufReader::new(keeper.stdout.take().unwrap())
            .lines()
            .next()
            .is_none()
        {
            keeper.wait().unwrap();
            return Err(format!(
                "cannot make {scratch}: is another run using these ids?"
            ));
        }

        let node = Self {
            shell,
            keeper,
            name,
            scratch,
            id: first,
        };
        let (name, scratch) = (&node.name, &node.scratch);
        let storages = files.iter().chain(&disks);
        let storages: String = storages.map(|id| format!(" --storage {id}")).collect();
        node.sh(&format!(
            "invite=$(pvehatchd client add {name} --guests {first}-{last} --power --snippet {name}{storages} \
                 --device /dev/net/tun --bind-root {scratch} --host-uid {HOST_ID} --host-gid {HOST_ID})
             pvehatch join \"$invite\""
        ));
        Ok(node)
    }

    pub fn is_real(&self) -> bool {
        matches!(self.shell.transport, Transport::Ssh(_))
    }

    fn in_scratch(&self, script: &str) -> String {
        format!(
            "cd \"$ROOT{}\"; umask 022; export PVEHATCH_CONFIG=$PWD/identity\n{script}",
            self.scratch
        )
    }

    /// Runs a script as root, with `pvehatch` enrolled as this test's client.
    pub fn run(&self, script: &str) -> Run {
        self.shell.run(&self.in_scratch(script))
    }

    /// Like [`Self::run`], for a script that must succeed. Returns its output, trimmed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).ok().stdout.trim().to_owned()
    }

    /// Writes a file in the scratch folder.
    #[track_caller]
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let script = self.in_scratch(&format!("install -D -m 644 /dev/stdin {}", quote(name)));
        run_with_stdin(self.shell.command(&script), content).ok();
    }

    /// Runs `plan`, `apply` or `apply --restart` on a manifest.
    pub fn manifest(&self, command: &str, manifest: &str) -> Run {
        self.run(&format!(
            "echo {} >manifest.yaml; pvehatch {command} -f manifest.yaml",
            quote(manifest)
        ))
    }

    /// Applies a manifest, after which its plan must be empty.
    #[track_caller]
    pub fn settle(&self, command: &str, manifest: &str) {
        self.manifest(command, manifest).ok();
        let plan = self.manifest("plan --json", manifest).ok().json();
        let reports = plan["reports"].as_array().unwrap();
        assert!(
            reports
                .iter()
                .all(|report| report["outcome"] == "unchanged"),
            "{plan:#}"
        );
    }

    /// The first storage for `content`, or else the test is announced as skipped.
    pub fn storage_for(&self, content: &str) -> Option<String> {
        let first = self.shell.storages(content).into_iter().next();
        let _ = require(first.is_some(), &format!("no storage holds {content}"));
        first.map(|storage| storage.id)
    }

    /// Makes a stopped, unprivileged container without a network, whose group `probe` is 4242.
    pub fn create_container(&self, storage: &Storage) -> u32 {
        const GROUP: &str = "probe:x:4242:";
        let (id, storage) = (self.id, &storage.id);
        // No stand-in unpacks a template.
        if let Transport::Sandbox(sandbox) = &self.shell.transport {
            let root = format!("{storage}:vm-{id}-disk-0");
            let config =
                format!("arch: amd64\nostype: debian\nrootfs: {root},size=64M\nunprivileged: 1\n");
            sandbox.add_container(id, config);
            sandbox.add_volume(&root, 64 << 20);
            sandbox.write_in_volume(&root, "/etc/group", format!("root:x:0:\n{GROUP}\n"));
            return id;
        }
        self.sh(&format!(
            "pct create {id} {} --rootfs {storage}:1 --unprivileged 1
             pct mount {id}; echo {GROUP} >>/var/lib/lxc/{id}/rootfs/etc/group; pct unmount {id}",
            quote(&self.template())
        ));
        id
    }

    fn template(&self) -> String {
        let in_storage = |storage: Storage| {
            let list = self.sh(&format!("pvesm list {} --content vztmpl", storage.id));
            Some(list.lines().nth(1)?.split(' ').next()?.to_owned())
        };
        setting("PVEHATCH_TEST_TEMPLATE")
            .or_else(|| self.shell.storages("vztmpl").into_iter().find_map(in_storage))
            .expect("the node has no container template: get one with `pveam download`, or set PVEHATCH_TEST_TEMPLATE")
    }

    /// Asserts on what a script prints in the running container. In the sandbox no guest runs, so
    /// this checks nothing there.
    #[track_caller]
    pub fn assert_in_real_guest(&self, script: &str, expected: &str) {
        if self.is_real() {
            let command = format!(
                "pct exec {} -- sh -c {} 2>&1 || true",
                self.id,
                quote(script)
            );
            let output = self.sh(&command);
            assert!(
                output.contains(expected),
                "`{script}` printed {output:?}, not {expected:?}"
            );
        }
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        // `wait` closes the keeper's input, which tells it to clean up.
        let _ = self.keeper.wait();
        if !thread::panicking() {
            let left = self.shell.taken_ids();
            assert!(left.is_empty(), "could not destroy the guests {left:?}");
        }
    }
}
