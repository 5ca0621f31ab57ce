//! Who may use a snippet. Its content reaches guests as root, and a script reaches the node.

use pvehatch_model::cloudinit::Hold;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::snippet::{RESERVED_PREFIX, Role, SnippetFile, Use, file_name, is_hookscript};
use pvehatch_model::{Step, Unanswered};
use pvehatch_pve::qemu::ignition;
use pvehatch_pve::{HostPath, Vmid, VolumeId};
use sha2::{Digest, Sha256};

use crate::config::{Handling, Holding};
use crate::grant::Rule;
use crate::judge::{Judge, Verdict};
use crate::{Caller, Need};

const WIDEST_MODE: u32 = 0o775;

/// Checked before the file is looked at, so that a refusal tells nothing about it.
pub fn require_name(caller: &Caller, volume: &VolumeId) -> Result<()> {
    let (action, name) = (format!("use snippet {volume}"), file_name(volume));
    let storage = caller.require(Need::Storage(&volume.storage()), &action);
    // CIFS ignores case. The hidden names are the marks that the agent keeps beside snippets.
    let lower = name.to_ascii_lowercase();
    if let Some(prefix) = [RESERVED_PREFIX, ".pvehatch"]
        .iter()
        .find(|it| lower.starts_with(**it))
    {
        let why = format!("names that start with {prefix} are reserved for the agent");
        return storage.and(Err(caller.forbid(action, why)));
    }
    Error::all([storage, caller.require(Need::Snippet(name), action)])
}

/// Also for what tells of a file's content, such as its hash, or a plan that finds it unchanged.
pub fn require_users(caller: &Caller, volume: &VolumeId, uses: &[Use], action: &str) -> Result<()> {
    caller.require_users(uses.iter().map(|it| it.vmid), volume, action)
}

impl Judge<'_> {
    /// What any use of a snippet's content needs. Gives the file, and who uses it.
    fn reach_snippet(
        &self,
        volume: &VolumeId,
        action: &str,
    ) -> Result<(Option<&SnippetFile>, &[Use]), Unanswered> {
        require_name(self.caller, volume)?;
        let uses = self.facts.snippet_uses(volume)?;
        require_users(self.caller, volume, uses, action)?;
        self.plain_snippet(volume, action)
    }

    /// [`reach_snippet`](Self::reach_snippet), whoever may name it and whoever uses it.
    fn plain_snippet(
        &self,
        volume: &VolumeId,
        action: &str,
    ) -> Result<(Option<&SnippetFile>, &[Use]), Unanswered> {
        let uses = self.facts.snippet_uses(volume)?;
        let forbid = |why: &str| Err(self.caller.forbid(action, why).into());
        let file = self.facts.snippet(volume)?.as_ref();
        if file.is_some_and(|file| !file.is_regular) {
            return forbid("it is not a regular file");
        }
        if uses.iter().any(|used| used.role == Role::Code) {
            return forbid("a guest's args or lxc.* lines name it, so the node acts on it as root");
        }
        Ok((file, uses))
    }

    /// Why root may run a snippet, if it may.
    fn why_script(
        &self,
        file: Option<&SnippetFile>,
        uses: &[Use],
    ) -> Result<Option<&'static str>, Unanswered> {
        Ok(match file {
            Some(file) if file.is_executable => Some("is executable"),
            Some(file) if file.ignores_modes && file.is_script(self.facts.approvals(&())?) => {
                Some("is an approved hookscript")
            }
            Some(_) | None => is_hookscript(uses).then_some("is a guest's hookscript"),
        })
    }

    /// Every team's clones inherit a template's snippets, which none of them can change, and may name or drop them.
    fn is_a_templates(&self, volume: &VolumeId, handling: Handling) -> Result<bool, Unanswered> {
        let grant = self.caller.grant();
        if self.is_of_template || !grant.is_some_and(|it| it.is_on(Rule::Template)) {
            return Ok(self.is_of_template);
        }
        let storage = self.facts.storages(&())?.get(&volume.storage());
        // A template on another node may mean another file by this name.
        let is_anywhere = handling != Handling::Give || storage.is_some_and(|it| it.shared);
        let is_offered = |used: &Use| {
            self.caller.has_template(used.vmid) && (is_anywhere || used.is_on_this_node)
        };
        Ok(self.facts.snippet_uses(volume)?.iter().any(is_offered))
    }

    /// Taking it from a guest.
    fn drop_snippet(&self, volume: &VolumeId) -> Verdict {
        match self.is_a_templates(volume, Handling::Take)? {
            true => Ok(()),
            false => Ok(require_name(self.caller, volume)?),
        }
    }

    /// Handing it to a guest, which can read it.
    fn snippet(&self, volume: &VolumeId, holding: &Holding<'_>) -> Verdict {
        let action = &holding.action();
        let (file, uses) = if self.is_a_templates(volume, holding.handling)? {
            self.require(Need::Storage(&volume.storage()), action)?;
            self.plain_snippet(volume, action)?
        } else {
            self.reach_snippet(volume, action)?
        };
        match self.why_script(file, uses)? {
            None => Ok(()),
            Some(why) => {
                let why =
                    format!("it {why}, so the node acts on it as root; data has the mode 0644");
                Err(self.caller.forbid(action, why).into())
            }
        }
    }

    /// Replacing or removing what has this name. `script` is the one that the step may displace.
    pub fn change_snippet(&self, volume: &VolumeId, script: Option<&str>) -> Verdict {
        let action = format!("change snippet {volume}");
        let (file, uses) = self.reach_snippet(volume, &action)?;
        if uses.iter().any(|used| used.is_privileged) {
            self.require(
                Need::Privileged,
                format_args!("{action}, which a privileged container uses"),
            )?;
        }
        if let Some((file, why)) = file.zip(self.why_script(file, uses)?) {
            let action = format!("{action}, which {why}");
            let too_large = || {
                self.caller
                    .forbid(&action, "it is too large to be approved")
            };
            self.require(
                Need::Hookscript(&file.sha256().ok_or_else(too_large)?),
                &action,
            )?;
        }
        script.map_or(Ok(()), |sha256| {
            self.require(Need::Hookscript(sha256), action)
        })
    }

    /// What is written. A script's name needs approval whatever the mode, which CIFS and `sh FILE` ignore.
    pub fn new_snippet(
        &self,
        volume: &VolumeId,
        content: &[u8],
        mode: Option<u32>,
        displaces_script: bool,
    ) -> Verdict {
        let mode = mode.unwrap_or_default();
        if mode & !WIDEST_MODE != 0 {
            let action = format_args!("give {volume} the mode {mode:04o}");
            let why =
                "a snippet is never setuid, setgid, sticky or writable by others: use at most 0775";
            return Err(self.caller.forbid(action, why).into());
        }
        let action = match is_hookscript(self.facts.snippet_uses(volume)?) {
            true => {
                format!("write this script to {volume}, which a guest has the node run as root")
            }
            false if mode & 0o111 != 0 => format!("make {volume} executable"),
            false if displaces_script => format!("replace the script {volume} with this content"),
            false => return Ok(()),
        };
        self.require(
            Need::Hookscript(&hex::encode(Sha256::digest(content))),
            action,
        )
    }

    /// A part of `cicustom`.
    pub fn seed_snippet(&self, volume: &VolumeId, holding: &Holding<'_>) -> Verdict {
        let storage = || self.require(Need::Storage(&volume.storage()), holding.action());
        if ignition::is_snippet(volume.as_str()) {
            storage()?;
            return match ignition::stored_for(file_name(volume)) {
                Some(owner) => self.own_file(owner, holding),
                None if holding.handling == Handling::Give => {
                    Ok(require_name(self.caller, volume)?)
                }
                None => Ok(()),
            };
        }
        let is_written = |step: &Step| matches!(step, Step::WriteHold { vmid, hold } if (*vmid, &hold.volume) == (holding.vmid, volume));
        // A hold is the agent's file, which no client may name, but any may take off its VM.
        match (Hold::owner(volume.as_str()), holding.handling) {
            (Some(_), Handling::Take) => Ok(()),
            (Some(_), Handling::Keep | Handling::Inherit) => storage(),
            (Some(_), Handling::Give) if self.steps.iter().any(is_written) => storage(),
            (None, Handling::Take) => self.drop_snippet(volume),
            (Some(_), Handling::Give) | (None, _) => self.snippet(volume, holding),
        }
    }

    /// QEMU reads such a file as root, so it must be a snippet that the caller could write itself.
    /// Any other file needs the whole of `args` approved.
    pub fn firmware_file(&self, path: &HostPath, args: &str, holding: &Holding<'_>) -> Verdict {
        let action = &holding.action();
        let approved = self.caller.require_unseen(Need::Args(args), args, action);
        if approved.is_ok() {
            return Ok(());
        }
        let snippets = self.facts.storages(&())?.snippets_at(path);
        let granted = snippets
            .iter()
            .find(|it| self.caller.allows(Need::Storage(&it.storage())));
        match granted.or(snippets.first()) {
            None => Ok(approved
                .map_err(|it| it.hint("or name a snippet's path, which needs no --args"))?),
            Some(volume) if holding.handling == Handling::Take => self.drop_snippet(volume),
            Some(volume) => self.snippet(volume, holding),
        }
    }

    /// An Ignition config holds the secrets of the VM that it was stored for.
    pub fn own_file(&self, owner: Vmid, holding: &Holding<'_>) -> Verdict {
        if holding.handling == Handling::Give && owner != holding.vmid {
            return Err(self
                .caller
                .forbid(holding.action(), "it was stored for another VM")
                .into());
        }
        Ok(())
    }

    pub fn hookscript(&self, volume: &VolumeId, handling: Handling, action: &str) -> Verdict {
        if let Err(refusal) = self
            .caller
            .require(Need::Storage(&volume.storage()), action)
        {
            let name = self
                .caller
                .require(Need::Snippet(file_name(volume)), action);
            return Ok(Error::all([
                Err(refusal),
                name.or_else(|it| {
                    if handling == Handling::Give {
                        Err(it)
                    } else {
                        Ok(())
                    }
                }),
            ])?);
        }
        let script = self.facts.script(volume);
        let is_approved =
            matches!(script, Ok(Some(it)) if self.caller.allows(Need::Hookscript(&it.sha256)));
        // The refusal below would tell whether the file exists, and its hash.
        if handling == Handling::Give && !is_approved && !matches!(script, Err(Unanswered::Open(_)))
        {
            let hint =
                "or approve the script at once: --add-hookscript with what sha256sum prints for it";
            let named = self
                .caller
                .require(Need::Snippet(file_name(volume)), action);
            named.map_err(|error| error.hint(hint))?;
            let uses = self.facts.snippet_uses(volume)?;
            require_users(self.caller, volume, uses, action).map_err(|error| error.hint(hint))?;
        }
        match script? {
            Some(script) => self.require(Need::Hookscript(&script.sha256), action),
            // Whatever came to have its name later would run unapproved.
            None if handling == Handling::Give => {
                let error = Error::new(Reason::NotFound, format!("there is no script {volume}"));
                Err(error
                    .hint("store it with `pvehatch snippet put`, or in this manifest's snippets")
                    .into())
            }
            None => Ok(()),
        }
    }

    pub fn make_executable(&mut self, volume: &VolumeId, sha256: &str) -> Verdict {
        // A step that attaches this very script has the same needs, and better words for them.
        let attaches = |step: &Step| {
            let (Step::SetConfig { changes, .. } | Step::CreateVm { changes, .. }) = step else {
                return false;
            };
            changes
                .get("hookscript")
                .is_some_and(|(_, new)| new.as_deref() == Some(volume.as_str()))
        };
        if self.steps.iter().any(attaches)
            && self
                .facts
                .script(volume)?
                .as_ref()
                .is_some_and(|it| it.sha256 == sha256)
        {
            return Ok(());
        }
        let action = format!("make {volume} executable");
        self.require(Need::Storage(&volume.storage()), &action)?;
        self.require(Need::Hookscript(sha256), &action)
    }
}
