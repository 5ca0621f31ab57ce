//! A running sandbox with an enrolled client. It dereferences to its first node.

use pvehatch_sandbox::traffic;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{fs, thread};

use pvehatch_sandbox::{STOCK_GRANT, Storages};

use crate::{Background, CLIENT, DEFAULT_GRANT, Node, Run, must, run, run_with_stdin};

pub struct Sandbox {
    nodes: Vec<Node>,
    is_capped: bool,
}

/// `prlimit`'s option for 1 GiB of address space.
const CAP: &str = "--as=1073741824";

type Preparation<'a> = Box<dyn FnOnce(&Node) + 'a>;

pub struct Builder<'a> {
    nodes: usize,
    spares: usize,
    storages: Storages,
    grant: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    preparations: Vec<Preparation<'a>>,
    is_capped: bool,
}

impl<'a> Builder<'a> {
    /// Makes a cluster.
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = count;
        self
    }

    /// Adds nodes that stand alone until [`Sandbox::join_cluster`].
    pub fn spare_nodes(mut self, count: usize) -> Self {
        self.spares = count;
        self
    }

    /// Gives the nodes the installer's storages, and the client both of them.
    pub fn stock(mut self) -> Self {
        self.storages = Storages::Stock;
        self.grant(STOCK_GRANT)
    }

    /// Gives the first node the devices and the folder of bpg's recordings, and the client their use.
    pub fn equipped(self) -> Self {
        self.prepare(|node| must(traffic::equip(node.files())))
            .grant(traffic::SETTINGS_GRANT)
    }

    /// Adds flags of `pvehatchd client add` to the default grant.
    pub fn grant(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.grant
            .extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Gives 1 GiB of memory to each agent that [`start`](Self::start) starts, and to each command.
    pub fn capped(mut self) -> Self {
        self.is_capped = true;
        self
    }

    /// Sets a variable for the agents.
    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((key.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Edits the first node before any agent starts.
    pub fn prepare(mut self, edit: impl FnOnce(&Node) + 'a) -> Self {
        self.preparations.push(Box::new(edit));
        self
    }

    #[track_caller]
    pub fn start(mut self) -> Sandbox {
        let grant = std::mem::take(&mut self.grant);
        let sandbox = self.lay_out();
        must(sandbox.inner().start_agents());
        for node in sandbox.nodes.iter().filter(|_| sandbox.is_capped) {
            let agent = format!("--pid={}", node.agent_pid());
            run(Command::new("prlimit").args([CAP, &agent])).ok();
        }
        sandbox.enrol(CLIENT, grant);
        sandbox
    }

    /// Stops short of starting the agents and enrolling.
    #[track_caller]
    pub fn lay_out(self) -> Sandbox {
        let inner = Arc::new(must(pvehatch_sandbox::Sandbox::lay_out_with(
            self.storages,
            self.nodes,
            self.spares,
        )));
        let node = |index| Node {
            sandbox: inner.clone(),
            index,
        };
        let sandbox = Sandbox {
            nodes: (0..inner.agents().len()).map(node).collect(),
            is_capped: self.is_capped,
        };
        must(fs::create_dir(sandbox.work_dir()));
        for agent in inner.agents() {
            self.env
                .iter()
                .for_each(|(key, value)| agent.set_env(key, value));
        }
        for edit in self.preparations {
            must(inner.node().batch(|| edit(&sandbox)));
        }
        sandbox
    }
}

impl Sandbox {
    /// One node, its agent, and a client with the default grant.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder<'a>() -> Builder<'a> {
        Builder {
            nodes: 1,
            spares: 0,
            storages: Storages::Folder,
            grant: DEFAULT_GRANT.iter().map(OsString::from).collect(),
            env: Vec::new(),
            preparations: Vec::new(),
            is_capped: false,
        }
    }

    /// Index 0 is `pve1`.
    #[track_caller]
    pub fn node(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    /// The folder in which commands run.
    pub fn work_dir(&self) -> PathBuf {
        self.inner().folder().join("work")
    }

    /// Writes a file on the workstation, in [`Self::work_dir`], and returns its path.
    #[track_caller]
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work_dir().join(name);
        must(fs::create_dir_all(path.parent().unwrap()));
        must(fs::write(&path, content));
        path
    }

    /// Any program, with the environment that `pvehatch-sandbox run` gives.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.is_capped {
            true => {
                let mut capped = self.inner().command("prlimit");
                // Each arena of each thread would count, though unused.
                capped.env("MALLOC_ARENA_MAX", "1").arg(CAP).arg(program);
                capped
            }
            false => self.inner().command(program),
        };
        command.current_dir(self.work_dir());
        command
    }

    /// Runs `pvehatch`.
    #[track_caller]
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        run(self.command("pvehatch").args(args))
    }

    /// Runs `pvehatch` with the identity that [`Self::enrol`] returned.
    #[track_caller]
    pub fn cli_as(
        &self,
        identity: impl AsRef<OsStr>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Run {
        run(self
            .command("pvehatch")
            .env("PVEHATCH_CONFIG", identity)
            .args(args))
    }

    #[track_caller]
    pub fn cli_stdin(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: impl AsRef<[u8]>,
    ) -> Run {
        run_with_stdin(self.command("pvehatch").args(args), input)
    }

    /// Starts `pvehatch` and does not wait for it.
    #[track_caller]
    pub fn spawn_cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Background {
        Background::start(self.command("pvehatch").args(args))
    }

    /// Gives a line of advice to a shell, as a person would.
    #[track_caller]
    pub fn paste(&self, line: &str) -> Run {
        crate::run(self.command("sh").args(["-c", line]))
    }

    #[track_caller]
    pub fn plan(&self, manifest: impl AsRef<[u8]>) -> Run {
        self.cli_stdin(["plan", "-f", "-"], manifest)
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl AsRef<[u8]>) -> Run {
        self.cli_stdin(["apply", "-f", "-"], manifest)
    }

    /// Edits the client's grant with flags of `pvehatchd client edit`.
    #[track_caller]
    pub fn grant(&self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        run(self
            .agent()
            .command()
            .args(["client", "edit", CLIENT])
            .args(flags))
        .ok();
    }

    /// Enrols another client with flags of `pvehatchd client add`, and returns its identity's path.
    #[track_caller]
    pub fn enrol(&self, name: &str, grant: impl IntoIterator<Item = impl AsRef<OsStr>>) -> PathBuf {
        must(
            self.inner()
                .enrol(name, &grant.into_iter().collect::<Vec<_>>()),
        )
    }

    /// The path of the default client's identity.
    pub fn identity(&self) -> PathBuf {
        self.inner().identity()
    }

    /// Powers a node off: its agent dies, and the others see it as offline.
    #[track_caller]
    pub fn stop_node(&self, index: usize) {
        must(self.inner().stop_node(index));
    }

    #[track_caller]
    pub fn start_node(&self, index: usize) {
        must(self.inner().start_node(index));
    }

    #[track_caller]
    pub fn set_quorum(&self, quorate: bool) {
        must(self.inner().set_quorum(quorate));
    }

    /// See [`pvehatch_sandbox::Sandbox::set_corosync`].
    #[track_caller]
    pub fn set_corosync(&self, index: usize, reached: bool) {
        must(self.inner().set_corosync(index, reached));
    }

    /// Adds a folder storage that all nodes share, for content such as `images,snippets`.
    #[track_caller]
    pub fn add_shared_storage(&self, id: &str, content: &str) {
        must(self.inner().add_shared_storage(id, content));
    }

    /// Migrates a guest to the node `index`.
    #[track_caller]
    pub fn move_guest(&self, vmid: u32, index: usize) {
        must(self.inner().move_guest(vmid, index));
    }

    /// Joins a spare node to the cluster, which replaces its `/etc/pve` under its running agent.
    #[track_caller]
    pub fn join_cluster(&self, index: usize) {
        must(self.inner().join_cluster(index));
    }

    fn inner(&self) -> &pvehatch_sandbox::Sandbox {
        &self.nodes[0].sandbox
    }
}

impl Deref for Sandbox {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.nodes[0]
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            for node in &self.nodes {
                let log = node.agent_log();
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(25)..].join("\n");
                eprintln!("--- the end of {}'s agent log\n{tail}", node.name());
            }
        }
    }
}
