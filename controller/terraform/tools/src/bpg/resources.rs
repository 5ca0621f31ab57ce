//! What Proxmox asks of whoever changes one of bpg's resources that is no guest.

use serde_json::Value;

use super::{is_set, short_name};

pub(crate) enum Needs {
    Root,
    /// Privileges that the token of `pvehatchd api-token create` lacks.
    Privileges(&'static [&'static str]),
}

/// By the start of a type's short name. The first row that fits counts.
#[rustfmt::skip]
const PRIVILEGES: &[(&str, &[&str])] = &[
    ("acme_ apt_ backup_job ceph_ certificate cluster_ dns firewall_ hosts metrics_ network_ node_
      role time",                 &["Sys.Modify"]),
    ("hagroup haresource harule", &["Sys.Console"]),
    ("acl",                       &["Permissions.Modify"]),
    ("download_file oci_image",   &["Datastore.AllocateTemplate", "Sys.AccessNetwork"]),
    ("file",                      &["Datastore.AllocateTemplate"]),
    ("group",                     &["Group.Allocate"]),
    ("hardware_mapping_",         &["Mapping.Modify"]),
    ("pool",                      &["Pool.Allocate"]),
    ("realm_sync",                &["Realm.AllocateUser", "User.Modify"]),
    ("realm_",                    &["Realm.Allocate"]),
    ("sdn_fabric_node_",          &["SDN.Allocate", "Sys.Modify"]),
    ("sdn_",                      &["SDN.Allocate"]),
    ("storage_",                  &["Datastore.Allocate"]),
    ("user_token",                &["User.Modify"]),
    ("user",                      &["Realm.AllocateUser", "User.Modify"]),
];

/// `values` are the resource's attributes. `None` if the token of `api-token create` will do.
pub(crate) fn needs(resource_type: &str, values: &Value, is_deleted: bool) -> Option<Needs> {
    let name = short_name(resource_type)?;
    let of_a_guest = is_set(&values["vm_id"]) || is_set(&values["container_id"]);
    match name {
        "acme_account" => Some(Needs::Root),
        "download_file" | "file" | "oci_image" if is_deleted => {
            Some(Needs::Privileges(&["Datastore.Allocate"]))
        }
        _ if name.starts_with("firewall_") && of_a_guest => None,
        _ => PRIVILEGES
            .iter()
            .find(|(starts, _)| starts.split_whitespace().any(|it| name.starts_with(it)))
            .map(|(_, privileges)| Needs::Privileges(privileges)),
    }
}
