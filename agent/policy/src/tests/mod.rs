mod api;
mod arbitrary;
mod binds;
mod devices;
mod grants;
mod proxmox;
mod snippets;
mod steps;
mod teams;
mod volumes;

use pvehatch_model::container::{BindSource, RawEdit, SourceState};
use pvehatch_model::device::{Found, Node};
use pvehatch_model::{Facts, Guest, Question, References, Step};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::lxc::DeviceNumber;
use pvehatch_pve::storage::StorageConfig;
use pvehatch_pve::tags::TagRules;
use pvehatch_pve::{GuestKind, Vmid};

use crate::grant::Grant;
use crate::{Caller, check};

impl Caller {
    /// A client "test" with a grant given as the text of its file, without the `format` line.
    pub(crate) fn granted(grant: &str) -> Self {
        let grant = Grant::parse(format!("format = 1\n{grant}").as_bytes()).unwrap();
        Self::client("test", grant, &Default::default())
    }
}

fn id(vmid: u32) -> Vmid {
    vmid.try_into().unwrap()
}

/// A node as plain data. What it is not told of is absent, but for folders, which are root's.
struct World(Facts);

impl World {
    /// With the unprivileged container 100 and the VM 200, each with these further lines.
    fn new(container: &str, vm: &str) -> Self {
        let mut world = Self(Facts::default());
        world.guest(
            GuestKind::Container,
            100,
            &format!("unprivileged: 1\n{container}\n"),
        );
        world.guest(GuestKind::Vm, 200, &format!("name: web\n{vm}\n"));
        world
    }

    fn guest(&mut self, kind: GuestKind, vmid: u32, config: &str) {
        let (vmid, config) = (id(vmid), GuestConfig::parse(kind, config.as_bytes()));
        self.0.guest.insert(vmid, Ok(Some(Guest { vmid, config })));
    }

    fn device(&mut self, path: &str, major: u32, minor: u32) {
        let number = DeviceNumber {
            block: false,
            major,
            minor,
        };
        let node = Node {
            uid: 0,
            gid: 0,
            path: path.parse().unwrap(),
            number,
            mode: 0o666,
            hardware: None,
        };
        self.0
            .device
            .insert(node.path.clone(), Ok(Some(Found::Node(node))));
    }

    fn config(&self, vmid: u32) -> &GuestConfig {
        &self.0.guest(&id(vmid)).unwrap().as_ref().unwrap().config
    }

    /// An empty value deletes the key.
    fn set(&self, vmid: u32, key: &str, value: &str) -> Step {
        let config = self.config(vmid);
        let change = (
            config.effective().get(key).map(Into::into),
            (!value.is_empty()).then(|| value.into()),
        );
        Step::SetConfig {
            kind: config.kind(),
            vmid: id(vmid),
            digest: config.digest(),
            changes: [(key.to_owned(), change)].into(),
        }
    }

    fn raw(&self, removed: &[&str], added: &[&str]) -> Step {
        let lines = |lines: &[&str]| lines.iter().map(|it| it.parse().unwrap()).collect();
        let edit = RawEdit {
            removed: lines(removed),
            added: lines(added),
        };
        Step::EditRaw {
            vmid: id(100),
            digest: self.config(100).digest(),
            edit,
            verbatim: Vec::new(),
        }
    }

    /// Every refusal in full, one after the other; empty if the steps pass.
    fn refusals(&mut self, grant: &str, steps: &[Step]) -> String {
        let caller = Caller::granted(&format!("guests = ['100-299']\n{grant}"));
        loop {
            let Err(denial) = check(&caller, steps, &self.0) else {
                return String::new();
            };
            if denial.questions.is_empty() {
                return denial
                    .refusals
                    .iter()
                    .map(|it| format!("{}\n", it.error))
                    .collect();
            }
            denial.questions.into_iter().for_each(|it| self.answer(it));
        }
    }

    #[track_caller]
    fn passes(&mut self, grant: &str, step: Step) {
        assert_eq!(self.refusals(grant, &[step]), "");
    }

    #[track_caller]
    fn refuses(&mut self, grant: &str, step: Step, text: &str) -> String {
        let refusals = self.refusals(grant, &[step]);
        assert!(refusals.contains(text), "no {text:?} in {refusals:?}");
        refusals
    }

    fn references(&self) -> References {
        let mut references = References::default();
        for guest in self.0.guest.values().flatten().flatten() {
            references.add(
                guest.vmid,
                &guest.config,
                true,
                &StorageConfig::parse(STORAGES),
            );
        }
        references
    }

    fn answer(&mut self, question: Question) {
        let (references, facts) = (self.references(), &mut self.0);
        match question {
            Question::Guest(vmid) => drop(facts.guest.insert(vmid, Ok(None))),
            Question::Running(vmid) => drop(facts.running.insert(vmid, Ok(None))),
            Question::Device(path) => drop(facts.device.insert(path, Ok(None))),
            Question::PciFunctions(()) => drop(facts.pci_functions.insert((), Ok(Vec::new()))),
            Question::Storages(()) => drop(
                facts
                    .storages
                    .insert((), Ok(StorageConfig::parse(STORAGES))),
            ),
            Question::BindSource(path) => {
                let source = BindSource {
                    folders: Vec::new(),
                    state: SourceState::Folder,
                    loose: Vec::new(),
                };
                facts.bind_source.insert(path, Ok(source));
            }
            Question::References(()) => drop(facts.references.insert((), Ok(references.into()))),
            Question::StorageAreas(()) => drop(
                facts
                    .storage_areas
                    .insert((), Ok(StorageConfig::parse(STORAGES).areas())),
            ),
            Question::Approvals(()) => drop(facts.approvals.insert((), Ok(Default::default()))),
            Question::TagRules(()) => drop(
                facts
                    .tag_rules
                    .insert((), Ok(TagRules::parse("user-tag-access: user-allow=none"))),
            ),
            Question::Script(id) => drop(facts.script.insert(id, Ok(None))),
            Question::Snippet(id) => drop(facts.snippet.insert(id, Ok(None))),
            Question::SnippetUses(id) => {
                let name = std::path::Path::new(id.name()).file_name().unwrap();
                let uses = references.files_named(name).iter();
                let uses = uses.filter(|it| it.path.ends_with(id.name())).cloned();
                facts.snippet_uses.insert(id.clone(), Ok(uses.collect()));
            }
        }
    }
}

const STORAGES: &str = "cifs: nas\n\tpath /srv/nas\n\tcontent backup\n\ndir: bulk\n\tpath /srv/bulk\n\tcontent images,iso,snippets,backup\n\nzfspool: tank\n\tpool tank\n\nlvmthin: thin\n\tvgname pve\n\n";
