//! The temporary folder, its nodes, their agents and the enrolled client.

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};

use crate::cluster::Cluster;
use crate::janitor::{self, Janitor};
use crate::node::Keeper;
use crate::{Agent, Node, Proxy, ROOT_PASSWORD, Storages, find_binary, find_on_path, random};

/// The name under which the sandbox's client is enrolled.
pub const CLIENT: &str = "sandbox";

/// The client's grant, as flags of `pvehatchd client add`.
#[rustfmt::skip]
pub const DEFAULT_GRANT: &[&str] = &[
    "--guests", "100-999",
    "--storage", "local",
    "--snippet", "*",
    "--device", "/dev/net/tun",
    "--device", "/dev/dri/*",
    "--bind-root", "/srv",
    "--feature", "startup",
];

/// What the client's grant has besides, on the installer's storages.
pub const STOCK_GRANT: &[&str] = &["--storage", "local-lvm"];

/// Stand-in nodes with real agents. Dropping it ends the agents and removes every file.
pub struct Sandbox {
    // Fields drop in this order: the janitor comes last, when nothing writes any more.
    agents: Vec<Agent>,
    proxies: Vec<Proxy>,
    pub(crate) cluster: Cluster,
    _keeper: Keeper,
    _ports: [TcpListener; 2],
    folder: PathBuf,
    search_path: OsString,
    janitor: Arc<Janitor>,
}

impl Sandbox {
    /// Lays out `nodes` nodes, starts their agents, and enrols the client with the default grant.
    pub fn start(nodes: usize) -> Result<Self> {
        Self::start_with(Storages::Folder, nodes)
    }

    pub fn start_with(storages: Storages, nodes: usize) -> Result<Self> {
        let sandbox = Self::lay_out_with(storages, nodes, 0)?;
        sandbox.start_agents()?;
        match storages {
            Storages::Folder => sandbox.enrol(CLIENT, DEFAULT_GRANT)?,
            Storages::Stock => sandbox.enrol(CLIENT, &[DEFAULT_GRANT, STOCK_GRANT].concat())?,
        };
        Ok(sandbox)
    }

    /// Lays out a cluster of `members` nodes, and `spares` more that have yet to join it.
    /// One node alone is no cluster. The first node has the guests. No agent runs yet.
    pub fn lay_out(members: usize, spares: usize) -> Result<Self> {
        Self::lay_out_with(Storages::Folder, members, spares)
    }

    pub fn lay_out_with(storages: Storages, members: usize, spares: usize) -> Result<Self> {
        ensure!(members > 0, "a sandbox needs at least one node");
        // The node's files get the modes that they have on a real one.
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
        let folder = tempfile::Builder::new()
            .prefix(janitor::PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        let janitor = Arc::new(Janitor::start(folder.path())?);
        let folder = folder.keep().canonicalize()?;

        let bin = folder.join("bin");
        fs::create_dir(&bin)?;
        for name in ["pvehatch", "pvehatchd", "pvehatch-sandbox"] {
            symlink(find_binary(name)?, bin.join(name))?;
        }
        let inherited = env::var_os("PATH").unwrap_or_default();
        let search_path = env::join_paths([bin].into_iter().chain(env::split_paths(&inherited)))?;

        let (port, api_port) = (reserve_port()?, reserve_port()?);
        let api = api_port.local_addr()?.port();
        let stand_in = find_binary("pvehatch-sandbox")?;
        let mut agents = Vec::new();
        for number in 1..=u8::try_from(members + spares)? {
            let name = format!("pve{number}");
            let node = Node::new(folder.join(&name), name);
            node.lay_out_system()?;
            node.lay_out_proxmox()?;
            if storages == Storages::Stock {
                node.use_stock_storages()?;
            }
            node.add_templates()?;
            node.link_tools(&stand_in)?;
            if let Some(qemu_img) = find_on_path("qemu-img") {
                symlink(qemu_img, node.path("/usr/bin/qemu-img"))?;
            }
            if number == 1 {
                node.add_sample_guests()?;
            }
            let address = SocketAddr::from(([127, 0, 0, number], port.local_addr()?.port()));
            agents.push(Agent::new(node, address, api, janitor.clone())?);
        }
        let served = agents
            .iter()
            .map(|agent| (agent.node(), SocketAddr::new(agent.address().ip(), api)));
        let proxies = Proxy::serve_all(&Vec::from_iter(served), Arc::downgrade(&janitor))?;
        let names = agents.iter().map(|agent| agent.node().name());
        let sandbox = Self {
            _keeper: Keeper::start(agents[0].node(), names)?,
            agents,
            cluster: Cluster::default(),
            proxies,
            _ports: [port, api_port],
            folder,
            search_path,
            janitor,
        };
        for index in 1..members {
            sandbox.join_cluster(index)?;
        }
        Ok(sandbox)
    }

    /// Starts all agents at the same moment, as after a power cut.
    pub fn start_agents(&self) -> Result<()> {
        self.agents.iter().try_for_each(Agent::spawn)?;
        self.agents.iter().try_for_each(Agent::wait_until_ready)
    }

    /// Adds a client with these flags of `pvehatchd client add`, joins as it, and returns the path
    /// of its identity.
    pub fn enrol(&self, name: &str, grant: &[impl AsRef<OsStr>]) -> Result<PathBuf> {
        let invite = output(
            self.agent()
                .command()
                .args(["client", "add", name])
                .args(grant),
        )?;
        let identity = self.identity_of(name);
        let mut join = self.command("pvehatch");
        output(
            join.env("PVEHATCH_CONFIG", &identity)
                .args(["join", invite.trim()]),
        )?;
        Ok(identity)
    }

    /// `program` with the sandbox's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // Given a changed PATH to search, the standard library starts a process the slow way.
        let own = self.folder.join("bin").join(program.as_ref());
        let mut command = Command::new(if own.is_file() {
            own.as_os_str()
        } else {
            program.as_ref()
        });
        command
            .env("PATH", &self.search_path)
            .env("PVEHATCH_CONFIG", self.identity())
            .env_remove("PVEHATCH_IDENTITY")
            .env_remove("PVEHATCH_OIDC")
            .env_remove("PVEHATCH_CONTEXT")
            .env("PVEHATCH_ROOT", self.node().root())
            .env("SANDBOX_API", self.proxy(0).url())
            .env("SANDBOX_API_PASSWORD", ROOT_PASSWORD)
            .env("SANDBOX_ROOT", self.node().root());
        command
    }

    /// The path of the default client's identity.
    pub fn identity(&self) -> PathBuf {
        self.identity_of(CLIENT)
    }

    fn identity_of(&self, client: &str) -> PathBuf {
        self.folder.join(format!("{client}.identity"))
    }

    /// The folder that holds all nodes. Whatever is put there goes with the sandbox.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The first node, `pve1`.
    pub fn node(&self) -> &Node {
        self.agent().node()
    }

    /// The first node's agent.
    pub fn agent(&self) -> &Agent {
        &self.agents[0]
    }

    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    /// The pveproxy of node `index`.
    pub fn proxy(&self, index: usize) -> &Proxy {
        &self.proxies[index]
    }

    /// Has the process `pid` killed if this one ends before calling [`Self::forget`].
    pub fn adopt(&self, pid: u32) {
        self.janitor.adopt(pid);
    }

    pub fn forget(&self, pid: u32) {
        self.janitor.forget(pid);
    }
}

/// Holds a port number for all of a sandbox's agents or proxies, across their restarts.
///
/// It lies below the range that the kernel gives to outgoing connections, and other sandboxes pass
/// it over because it is bound on an address that no node has.
fn reserve_port() -> Result<TcpListener> {
    (0..1000)
        .find_map(|_| {
            let port = 12_000 + (random::number() % 20_000) as u16;
            let held = TcpListener::bind((Ipv4Addr::new(127, 0, 0, 254), port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .ok()
                .map(|_free| held)
        })
        .context("found no free port on loopback")
}

fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}):\n{stderr}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
