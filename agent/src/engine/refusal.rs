//! Makes one refusal list all that a request lacks.
//!
//! A plan stops at a name that is not granted, and does not look at what it names. A rehearsal plans
//! and judges the rest, with a blank in the place of each such thing. So what it lists follows from
//! the request and from what the caller may see already, and tells nothing else of the node.

use std::cell::LazyCell;
use std::sync::Arc;

use pvehatch_model::container::{BindSource, SourceState};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::{Facts, Guest, Question, Step};
use pvehatch_plan::doctor::requirement::name_node;
use pvehatch_plan::{Plan, Staged};
use pvehatch_policy::grant::Rule;
use pvehatch_policy::{self as policy, Caller, Need};
use pvehatch_proto::v1::{self, GrantEdit};
use pvehatch_pve::config::Section;
use pvehatch_pve::keys::{Resource, mentions};
use pvehatch_pve::storage::{Content, StorageConfig};
use pvehatch_pve::{DevicePath, GuestKind, StorageId, Vmid, VolumeId};

use super::Call;
use super::device::devices_of;
use super::look_up::{look_up, script};
use crate::trust::Clients;

/// Policy stops at a value's first need. No value has more than this behind one another.
const MOST_ROUNDS: usize = 8;

pub(super) struct Rehearsal<'a> {
    pub call: &'a Call,
    /// What is known or supposed of the node.
    pub facts: Facts,
    refusal: Option<Error>,
    provisional: Vec<GrantEdit>,
}

/// The failure of one part of a manifest, with all that the part lacks. What is not found may yet
/// be made by the same Terraform run, so a refusal goes before that.
pub(super) fn completed(call: &Call, error: Error, rehearse: impl FnOnce(&mut Rehearsal)) -> Error {
    let is_absent = matches!(error.reason(), Reason::NotFound | Reason::GuestNotFound);
    if !error.needs_edit() && !is_absent {
        return error;
    }
    let refusal = Some(error.clone()).filter(Error::needs_edit);
    let mut all = Rehearsal {
        call,
        facts: Facts::default(),
        refusal,
        provisional: Vec::new(),
    };
    rehearse(&mut all);
    let Some(refusal) = all.refusal else {
        return error;
    };
    let mut refusal = v1::Error::from(refusal.lacks(call.caller.name(), all.provisional));
    if !error.needs_edit() {
        refusal.mention(&v1::Error::new(error.reason(), error.message()));
    }
    refusal.into()
}

/// Fits an error for the client: its advice names this node. It says of each missing entry which part
/// needs it, and marks an id or an image that is another client's. Which client that is, only the owner learns.
pub fn marked(call: &Call, error: Error) -> Error {
    let mut error = v1::Error::from(error);
    if let Ok(node) = call.host().node() {
        name_node(&mut error.hints, node.as_str());
    }
    let mut edits = error.missing_by_subject();
    if edits.is_empty() {
        return error.into();
    }
    let others = LazyCell::new(|| other_clients(call, call.caller.name()));
    for edit in &mut edits {
        let value = edit.value.as_deref().unwrap_or_default();
        edit.in_other_grant = match edit.flag.as_str() {
            "--add-guests" | "--add-template" => value
                .parse()
                .is_ok_and(|vmid| others.iter().any(|it| it.allows(Need::Template(vmid)))),
            "--add-image" => others.iter().any(|it| {
                it.grant().is_some_and(|it| it.is_on(Rule::Image)) && it.allows(Need::Image(value))
            }),
            _ => false,
        };
    }
    error.set_missing(call.caller.name(), &edits);
    error.into()
}

/// Those that can change guests. One whose files cannot be read can change nothing.
pub(super) fn other_clients(call: &Call, own: &str) -> Vec<Caller> {
    let clients = Clients::of(call.host());
    let mut names = clients.names().unwrap_or_default();
    names.retain(|it| it.as_str() != own && clients.known(it).is_ok_and(|it| it.revoked.is_none()));
    let caller = |name| {
        let grant = clients.grant(name).ok().filter(|it| !it.is_read_only())?;
        // Without its pools, whose members would show which guests exist.
        Some(Caller::client(name.as_str(), grant, &Default::default()))
    };
    names.iter().filter_map(caller).collect()
}

/// A folder of root's.
pub(super) fn blank_source() -> BindSource {
    BindSource {
        state: SourceState::Folder,
        loose: Vec::new(),
        folders: Vec::new(),
    }
}

impl Rehearsal<'_> {
    /// Keeps a refusal, and gives the value if there is one. Other errors may come of a blank.
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result
            && !error.wire().missing.is_empty()
        {
            self.refusal = Some(
                self.refusal
                    .take()
                    .map_or_else(|| error.clone(), |it| it.and(error)),
            );
        }
        result.ok()
    }

    fn missing(&self) -> &[GrantEdit] {
        self.refusal.as_ref().map_or(&[], |it| &it.wire().missing)
    }

    /// The guest, if the caller may see it and it is here.
    pub fn guest(&mut self, kind: GuestKind, vmid: Vmid) -> Option<Guest> {
        self.note(self.call.guest_of_kind(kind, vmid))
    }

    pub fn content(&mut self, storage: &StorageId, content: Content) {
        if self.call.caller.allows(Need::Storage(storage)) {
            self.note(self.call.require_content(storage, content));
        } else if content != Content::Images {
            self.provisional
                .push(GrantEdit::content(storage.as_str(), content.as_str()).if_needed());
        }
    }

    /// Has the owner's command find what the caller may not learn.
    pub fn leave_to_owner(&mut self, flag: &str, value: impl ToString) {
        self.provisional
            .push(GrantEdit::new(flag, Some(value.to_string())).if_needed());
    }

    /// For a device whose name is not granted.
    pub fn unseen_device(&mut self, path: &DevicePath) {
        if policy::device::may_be_a_link(path)
            && !policy::device::may_see(&self.call.caller, path, None)
        {
            self.provisional.push(devices_of(path).if_needed());
        }
    }

    /// Judges a guest's plan. `before` is what it starts from.
    pub fn review(
        &mut self,
        kind: GuestKind,
        vmid: Vmid,
        before: &Section,
        plan: &Plan,
        restart: bool,
        staged: &Staged,
    ) {
        self.judge(&plan.steps, staged);
        let caller = &self.call.caller;
        let is_seen = caller.allows(Need::Guest(vmid));
        if restart && (!is_seen || self.call.is_running(kind, vmid) == Ok(true)) {
            self.note(caller.require(Need::Power, format_args!("restart {kind} {vmid}")));
        }
        let changed = plan
            .after
            .iter()
            .filter(|(key, value)| before.get(key) != Some(value));
        // To take a script away needs its approval too.
        let displaced = before
            .iter()
            .filter(|(key, value)| *key == "hookscript" && plan.after.get(key) != Some(*value));
        for mention in changed
            .chain(displaced)
            .flat_map(|(key, value)| mentions(kind, key, value))
        {
            match mention.resource {
                Resource::Space(storage) => self.content(&storage, Content::Images),
                Resource::Snippet(volume) => self.content(&volume.storage(), Content::Snippets),
                Resource::Disk(path) | Resource::Port(path) => self.unseen_device(&path),
                Resource::Hookscript(volume) if !self.sees_script(&volume, staged) => {
                    let edit = GrantEdit::new("--add-hookscript-of", Some(volume.to_string()));
                    self.provisional.push(GrantEdit {
                        amounts_to_root: true,
                        ..edit.if_needed()
                    });
                }
                Resource::Pci(address) if !is_seen && !address.to_string().contains('.') => {
                    self.provisional.push(devices_of(address).if_needed());
                }
                _ => {}
            }
        }
    }

    fn sees_script(&self, volume: &VolumeId, staged: &Staged) -> bool {
        let caller = &self.call.caller;
        let is_readable = || {
            let uses = self.call.snippet_uses(volume);
            uses.is_ok_and(|uses| policy::snippet::require_users(caller, volume, &uses, "").is_ok())
        };
        let is_approved = || {
            let found = script(self.call.host(), volume, None);
            matches!(found, Ok(Some(it)) if caller.allows(Need::Hookscript(&it.sha256)))
        };
        staged.snippets.contains_key(volume)
            || (policy::snippet::require_name(caller, volume).is_ok() && is_readable())
            || (caller.allows(Need::Storage(&volume.storage())) && is_approved())
    }

    /// Asks policy again and again, each time as if the grant had what was missing so far.
    pub fn judge(&mut self, steps: &[Step], staged: &Staged) {
        for _ in 0..MOST_ROUNDS {
            let (caller, known) = (
                self.call.caller.supposing(self.missing()),
                self.missing().len(),
            );
            self.facts.storages.clear();
            let refusals = loop {
                match policy::check(&caller, steps, &self.facts) {
                    Ok(()) => return,
                    Err(denial) if denial.questions.is_empty() => break denial.refusals,
                    Err(denial) => denial
                        .questions
                        .into_iter()
                        .for_each(|it| self.answer(it, &caller, steps, staged)),
                }
            };
            for refusal in refusals {
                self.note::<()>(Err(refusal.error));
            }
            if self.missing().len() == known {
                return;
            }
        }
    }

    /// Looks only at what the real caller may see, whatever `supposed` may.
    fn answer(&mut self, question: Question, supposed: &Caller, steps: &[Step], staged: &Staged) {
        let (call, caller) = (self.call, &self.call.caller);
        let is_seen = match &question {
            Question::Guest(vmid) => {
                let is_cloned =
                    |step: &Step| matches!(step, Step::CloneVm { source, .. } if source == vmid);
                caller.allows(Need::Guest(*vmid))
                    || (caller.has_template(*vmid) && steps.iter().any(is_cloned))
            }
            Question::Device(path) => {
                let found = call.devices().find(path).ok().flatten();
                policy::device::may_see(caller, path, found.as_ref())
            }
            Question::PciFunctions(()) => {
                !self.missing().iter().any(|it| it.flag == "--add-guests")
            }
            Question::Storages(()) => !self.missing().iter().any(|it| it.flag == "--add-storage"),
            Question::Script(id) => {
                !staged.snippets.contains_key(id) && self.sees_script(id, staged)
            }
            Question::TagRules(()) => true,
            _ => false,
        };
        let facts = &mut self.facts;
        match question {
            seen if is_seen => look_up(call, None, seen, facts),
            Question::Guest(vmid) => drop(facts.guest.insert(vmid, Ok(None))),
            Question::Running(vmid) => drop(facts.running.insert(vmid, Ok(None))),
            Question::Device(path) => drop(facts.device.insert(path, Ok(None))),
            Question::PciFunctions(()) => {
                let mut functions = call.host().pci_functions();
                functions.retain(|it| caller.allows(Need::Pci(&[&it.address, &it.id])));
                facts.pci_functions.insert((), Ok(functions));
            }
            Question::Storages(()) => {
                let ids = supposed
                    .grant()
                    .into_iter()
                    .flat_map(|it| it.values(Rule::Storage));
                let text = String::from_iter(ids.map(|id| format!("dir: {id}\n\tpath /{id}\n\n")));
                facts.storages.insert((), Ok(StorageConfig::parse(&text)));
            }
            Question::BindSource(path) => drop(facts.bind_source.insert(path, Ok(blank_source()))),
            Question::References(()) => drop(facts.references.insert((), Ok(Arc::default()))),
            Question::StorageAreas(()) => drop(facts.storage_areas.insert((), Ok(Vec::new()))),
            Question::Approvals(()) => drop(facts.approvals.insert((), Ok(Default::default()))),
            Question::Script(id) => {
                let sent = staged
                    .snippets
                    .get(&id)
                    .map(|it| super::look_up::script_of(&it.content));
                facts.script.insert(id, Ok(sent));
            }
            Question::Snippet(id) => drop(facts.snippet.insert(id, Ok(None))),
            Question::SnippetUses(id) => drop(facts.snippet_uses.insert(id, Ok(Vec::new()))),
            other @ Question::TagRules(()) => look_up(call, None, other, facts),
        }
    }
}
