//! Storages as a caller knows them: advice names only those in its grant.

use pvehatch_model::error::{Error, Result};
use pvehatch_policy::Need;
use pvehatch_pve::StorageId;
use pvehatch_pve::storage::{Content, Storage};

use super::Call;

impl Call {
    /// The caller's storages that are enabled on this node.
    pub(super) fn granted_storages(&self) -> Result<Vec<Storage>> {
        let (storages, node) = (self.host().storages()?, self.host().node()?);
        let enabled = storages.iter().filter(|it| !it.disabled && it.is_on(node));
        let granted = enabled.filter(|it| self.caller.allows(Need::Storage(&it.id)));
        Ok(granted.cloned().collect())
    }

    /// Fails unless the storage can take `content` here, and then says which one would.
    pub(super) fn require_content(&self, id: &StorageId, content: Content) -> Result<()> {
        match self.host().storage(id, content) {
            Ok(_) => Ok(()),
            Err(error) => Err(with_alternatives(error, content, &self.granted_storages()?)),
        }
    }
}

fn with_alternatives(error: Error, content: Content, granted: &[Storage]) -> Error {
    let holders = granted.iter().filter(|it| it.holds(content));
    let holders = Vec::from_iter(holders.map(|it| it.id.as_str())).join(", ");
    if !holders.is_empty() {
        return error.hint(format!("{content} content can go on: {holders}"));
    }
    if !error.wire().hints.is_empty() {
        return error;
    }
    error.hint(match granted.iter().find(|it| it.suits(content)) {
        Some(storage) => format!(
            "{content} content can go on {} once this has run on the node: {}",
            storage.id,
            storage.command_to_enable(content)
        ),
        None => format!(
            "no storage in the grant holds {content} content; to find one for --add-storage, \
             run on the node: pvesm status --content {content}"
        ),
    })
}
