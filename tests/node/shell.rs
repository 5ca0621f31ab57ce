//! Root's shell on the node under test, and the guest ids that it may use there.

use std::ops::RangeInclusive;
use std::process::Command;

use pvehatch_tests::{Run, Sandbox, run};

use crate::setting;

/// As many as the greediest test makes.
const IDS_NEEDED: u32 = 3;

/// The stand-ins find their node by the path that they are called with.
const PRELUDE: &str = r#"
ROOT=${SANDBOX_ROOT-}
pct() { "$ROOT/usr/sbin/pct" "$@"; }
qm() { "$ROOT/usr/sbin/qm" "$@"; }
pvesm() { "$ROOT/usr/sbin/pvesm" "$@"; }
"#;

pub enum Transport {
    /// The command and its destination, to which the remote command is added.
    Ssh(Vec<String>),
    Sandbox(Sandbox),
}

pub struct Shell {
    pub transport: Transport,
    pub ids: RangeInclusive<u32>,
    /// The only storages to use, unless there are none.
    named: Vec<String>,
}

pub fn parse_ids(text: Option<&str>) -> Result<RangeInclusive<u32>, String> {
    let ids = text.and_then(|text| text.split_once('-'));
    let ids = ids.and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    ids.filter(|ids| *ids.start() >= 100 && ids.clone().nth(IDS_NEEDED as usize - 1).is_some())
        .ok_or(format!(
            "set PVEHATCH_TEST_IDS to a range of at least {IDS_NEEDED} unused guest ids, such as 9000-9009"
        ))
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into()
}

impl Shell {
    pub fn from_environment() -> Self {
        let Some(destination) = setting("PVEHATCH_TEST_NODE") else {
            return Self::sandbox();
        };
        let ids = parse_ids(setting("PVEHATCH_TEST_IDS").as_deref());
        let ssh = setting("PVEHATCH_TEST_SSH").unwrap_or("ssh -o BatchMode=yes".into());
        let mut ssh = shlex::split(&ssh).expect("PVEHATCH_TEST_SSH has an open quote");
        ssh.push(destination);
        let named = setting("PVEHATCH_TEST_STORAGES").unwrap_or_default();
        let shell = Self {
            transport: Transport::Ssh(ssh),
            ids: ids.unwrap_or_else(|refusal| panic!("{refusal}")),
            named: named.split_terminator(',').map(str::to_owned).collect(),
        };
        // A storage that is misspelt or down must not pass for tested.
        for storage in &shell.named {
            shell
                .run(&format!("pvesm status --storage {}", quote(storage)))
                .ok()
                .prints(" active ");
        }
        shell
    }

    /// A stock node whose owner has turned snippets on.
    pub fn sandbox() -> Self {
        let sandbox = Sandbox::builder().stock().prepare(|node| {
            let storages = node.read("/etc/pve/storage.cfg");
            node.write(
                "/etc/pve/storage.cfg",
                storages.replace("content iso,", "content snippets,iso,"),
            );
            std::fs::create_dir_all(node.path("/var/lib/vz/snippets")).unwrap();
        });
        Self {
            transport: Transport::Sandbox(sandbox.start()),
            ids: 9000..=9009,
            named: Vec::new(),
        }
    }

    /// In `script`, the node's files lie beneath `$ROOT`, which is empty on a real node.
    pub fn command(&self, script: &str) -> Command {
        let script = format!("{PRELUDE}{script}");
        match &self.transport {
            Transport::Ssh(ssh) => {
                let mut command = Command::new(&ssh[0]);
                command
                    .args(&ssh[1..])
                    .arg(format!("bash -euc {}", quote(&script)));
                command
            }
            Transport::Sandbox(sandbox) => {
                let mut command = sandbox.command("bash");
                command.args(["-euc", &script]);
                command
            }
        }
    }

    pub fn run(&self, script: &str) -> Run {
        run(self.command(script))
    }

    /// The ids of the range that a guest has, on any node of the cluster.
    pub fn taken_ids(&self) -> Vec<u32> {
        let configs = self
            .run(r#"shopt -s nullglob; cd "$ROOT/etc/pve/nodes"; echo */{lxc,qemu-server}/*.conf"#);
        let id = |path: &str| path.rsplit('/').next()?.strip_suffix(".conf")?.parse().ok();
        let configs = configs.ok().stdout;
        configs
            .split_whitespace()
            .filter_map(id)
            .filter(|id| self.ids.contains(id))
            .collect()
    }

    /// The active storages for this content, or those of them that the owner has named.
    pub fn storages(&self, content: &str) -> Vec<Storage> {
        let table = self
            .run(&format!("pvesm status --content {content}"))
            .ok()
            .stdout;
        let storage = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [id, kind, "active", ..] => Some(Storage {
                id: id.into(),
                kind: kind.into(),
            }),
            _ => None,
        };
        let mut storages: Vec<_> = table.lines().filter_map(storage).collect();
        storages.retain(|storage| self.named.is_empty() || self.named.contains(&storage.id));
        storages
    }
}

#[derive(Clone)]
pub struct Storage {
    pub id: String,
    pub kind: String,
}
