//! Lists and removes images and snippets.

use pvehatch_proto::v1::image_service_client::ImageServiceClient;
use pvehatch_proto::v1::snippet_service_client::SnippetServiceClient;
use pvehatch_proto::v1::{self, Report};

use super::Merged;
use crate::{Client, Connection, Result, stub};

/// Which nodes to ask.
#[derive(Debug, Clone, Copy)]
pub enum Nodes<'a> {
    /// The node named, or else the default node. If it fails, the call does.
    One(Option<&'a str>),
    Every,
}

/// The two services differ only in their names, but their generated types share no trait.
macro_rules! stored_files {
    ($service:ident.$files:ident, $list:ident($listing:ident) -> $listed:ident, $remove:ident($removal:ident)) => {
        impl Client {
            /// The files in the order of their volume ids. One on shared storage is listed once.
            pub async fn $list(
                &self,
                nodes: Nodes<'_>,
                storage: Option<&str>,
            ) -> Result<Merged<v1::$listed>> {
                let list = |node: Connection| async move {
                    let (mut service, storage) = (stub!($service, node), storage.map(Into::into));
                    Ok(service.$list(v1::$listing { storage }).await?.into_inner())
                };
                let add = |all: &mut v1::$listed, one: v1::$listed| {
                    all.$files.extend(one.$files);
                    all.warnings.extend(one.warnings);
                };
                let mut merged = match nodes {
                    Nodes::Every => self.on_every_node(list).await?.merge(add),
                    Nodes::One(name) => Merged {
                        value: self.on_node(name, list).await?,
                        failed: Vec::new(),
                    },
                };
                let files = &mut merged.value.$files;
                files.sort_by(|one, other| one.volume.cmp(&other.volume));
                files.dedup_by(|one, other| one.shared && one.volume == other.volume);
                Ok(merged)
            }

            /// Deletes a file on the node named, or else on the default node.
            pub async fn $remove(
                &self,
                node: Option<&str>,
                volume: String,
                dry_run: bool,
            ) -> Result<Option<Report>> {
                let request = v1::$removal { volume, dry_run };
                let remove = |node: Connection| async move {
                    Ok(stub!($service, node).$remove(request).await?.into_inner())
                };
                Ok(self.on_node(node, remove).await?.report)
            }
        }
    };
}

stored_files!(ImageServiceClient.images, list_images(ListImagesRequest) -> ListImagesResponse,
    remove_image(RemoveImageRequest));
stored_files!(SnippetServiceClient.snippets, list_snippets(ListSnippetsRequest) -> ListSnippetsResponse,
    remove_snippet(RemoveSnippetRequest));

impl Client {
    /// Deletes a snippet on every node. A node that would refuse, or is down, stops all of it.
    pub async fn remove_snippet_everywhere(
        &self,
        volume: &str,
        dry_run: bool,
    ) -> Result<Vec<Report>> {
        let remove = async |node: &str, dry_run| {
            let report = self
                .remove_snippet(Some(node), volume.to_owned(), dry_run)
                .await?;
            Ok(report.unwrap_or_default())
        };
        let plan = |node: Connection| async move { remove(node.name(), true).await };
        let mut reports = self.on_every_node(plan).await?.all()?;
        // One after the other, as the storage may be shared.
        for report in reports.iter_mut().filter(|it| !dry_run && it.has_changes()) {
            *report = remove(&report.node, false).await?;
        }
        Ok(reports)
    }
}
