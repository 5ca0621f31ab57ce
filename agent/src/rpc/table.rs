//! Every RPC and who may call it. A call that is not listed here is refused.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Anyone who can connect.
    Open,
    /// Any enrolled client, read-only ones too. Works without quorum.
    Read,
    /// A client that is not read-only, while the cluster has quorum.
    Change,
    /// `Read` if the request has `dry_run`, and otherwise `Change`.
    Either,
}

use Access::{Change, Either, Open, Read};

/// The last column is what the call then needs from the grant.
#[rustfmt::skip]
const TABLE: &[(&str, Access)] = &[
    ("/pvehatch.v1.EnrolmentService/Enrol",                  Open),   // an invite
    ("/pvehatch.v1.EnrolmentService/Renew",                  Read),
    ("/pvehatch.v1.EnrolmentService/TradeToken",             Open),   // a job's token
    ("/pvehatch.v1.EnrolmentService/IssueIdentity",          Read),   // gives no more than the caller has
    ("/pvehatch.v1.AuditService/ListAuditRecords",           Read),   // shows granted guests and the client itself only
    ("/pvehatch.v1.NodeService/GetStatus",                   Read),   // shows granted guests only
    ("/pvehatch.v1.ConnectionService/WatchWaits",            Read),   // shows this connection's calls only
    ("/pvehatch.v1.ConnectionService/Interrupt",             Read),   // stops this connection's calls only
    ("/pvehatch.v1.EventService/Watch",                      Read),   // shows granted guests only
    ("/pvehatch.v1.ManifestService/Plan",                    Read),   // all that Apply needs
    ("/pvehatch.v1.ManifestService/Apply",                   Change), // each guest, and each value set or replaced
    ("/pvehatch.v1.ManifestService/Export",                  Read),   // each guest
    ("/pvehatch.v1.ConfigService/CheckConfig",               Read),   // all that the request needs, and a grant that is not read-only
    ("/pvehatch.v1.ConfigService/SetConfig",                 Change), // the guest, and each value set or replaced
    ("/pvehatch.v1.ConfigService/CloneVm",                   Change), // both guests, and all that the clone inherits
    ("/pvehatch.v1.DeviceService/ListDevices",               Read),   // shows granted devices only
    ("/pvehatch.v1.GuestService/StartGuest",                 Either), // the guest, power
    ("/pvehatch.v1.GuestService/ShutdownGuest",              Either), // the guest, power
    ("/pvehatch.v1.GuestService/RestartGuest",               Either), // the guest, power
    ("/pvehatch.v1.GuestService/UnlockGuest",                Either), // the guest, unlock
    ("/pvehatch.v1.ExecService/Exec",                        Change), // exec, the container, and all that it holds of the node
    ("/pvehatch.v1.ExecService/CheckExec",                   Read),   // all that Exec needs
    ("/pvehatch.v1.ImageService/UploadImage",                Change), // the storage
    ("/pvehatch.v1.ImageService/ListImages",                 Read),   // shows granted storages only
    ("/pvehatch.v1.ImageService/RemoveImage",                Either), // the storage
    ("/pvehatch.v1.ImageService/QueryUrl",                   Read),   // the download host
    ("/pvehatch.v1.SnippetService/ListSnippets",             Read),   // shows granted storages and names only
    ("/pvehatch.v1.SnippetService/RemoveSnippet",            Either), // the storage, the name
    ("/pvehatch.v1.CloudInitService/CheckCloudInit",         Read),   // each guest
    ("/pvehatch.v1.CloudInitService/DescribeCloudInitHost",  Read),   // each guest
    ("/pvehatch.v1.CloudInitService/PinCloudInit",           Either), // each guest, the snippet's storage
    ("/pvehatch.v1.CloudInitService/ReleaseCloudInit",       Either), // the guest
    ("/pvehatch.v1.InventoryService/DescribeGuests",         Read),   // each guest
    ("/pvehatch.v1.DoctorService/Diagnose",                  Read),   // shows granted guests and storages only
    ("/pvehatch.v1.ApiService/DescribeApi",                  Read),
    ("/pvehatch.v1.ApiService/LeaseToken",                   Read),   // api; a read-only client's token only audits
    ("/pvehatch.v1.ApiService/AdmitGuest",                   Change), // api, and the guest or the pool
    ("/pvehatch.v1.ApiService/ListFreeGuestIds",             Read),   // shows granted ids only
    ("/grpc.health.v1.Health/Check",                         Read),
    ("/grpc.health.v1.Health/Watch",                         Read),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",      Read),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Read),
];

pub fn access(path: &str) -> Option<Access> {
    TABLE
        .iter()
        .find(|(listed, _)| *listed == path)
        .map(|&(_, access)| access)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use prost::Message;

    use super::*;

    #[test]
    fn the_table_lists_exactly_the_calls_of_the_api() {
        let files = prost_types::FileDescriptorSet::decode(pvehatch_proto::DESCRIPTORS)
            .unwrap()
            .file;
        let mut declared = BTreeSet::new();
        for service in files.iter().flat_map(|file| &file.service) {
            let path = |method: &str| format!("/pvehatch.v1.{}/{method}", service.name());
            declared.extend(service.method.iter().map(|method| path(method.name())));
        }
        let paths = TABLE.iter().map(|(path, _)| (*path).to_owned());
        assert_eq!(
            declared,
            paths.filter(|path| path.starts_with("/pvehatch")).collect()
        );
    }

    #[test]
    fn only_enrolment_is_open() {
        let open: Vec<_> = TABLE.iter().filter(|(_, access)| *access == Open).collect();
        assert_eq!(
            open,
            [
                &("/pvehatch.v1.EnrolmentService/Enrol", Open),
                &("/pvehatch.v1.EnrolmentService/TradeToken", Open)
            ]
        );
    }
}
