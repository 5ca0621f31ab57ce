//! Predicted instance ids and snippets, against the seed disk that Proxmox writes.

use serde_json::Value;

use crate::node::{Node, on_each_storage};
use crate::vms::{copy_volume, new_vm, start, store_image};

fn check(node: &Node, options: &str) -> Value {
    let run = node.run(&format!(
        "pvehatch cloudinit check --json {} {options}",
        node.id
    ));
    run.json()["vms"][0].clone()
}

/// The instance id on the running VM's seed disk, which stays in `copy.raw`.
fn id_on_seed(node: &Node) -> String {
    copy_volume(node, node.id, "cloudinit");
    node.sh("grep -aoE 'instance-id: \"?[0-9a-f]{40}' copy.raw | tail -c 41")
}

#[test]
fn the_predicted_id_is_on_the_seed_and_a_pin_keeps_it_under_other_dns_settings() {
    on_each_storage("images", |node, storage| {
        let (Some(image), Some(_)) = (store_image(node), node.storage_for("snippets")) else {
            return;
        };
        let id = node.id;
        node.settle(
            "apply",
            &new_vm(node, &image, &storage.id, "cloud_init: { user: admin }"),
        );
        node.sh(&format!("qm set {id} --delete nameserver,searchdomain"));
        let predicted = check(node, "")["next_id"].clone();
        start(node, id);
        assert_eq!(predicted, id_on_seed(node));

        node.sh(&format!("qm stop {id}"));
        node.write(
            "resolv.conf",
            "search other.example\nnameserver 192.0.2.99\n",
        );
        let after_an_edit = || check(node, "--resolv-conf resolv.conf")["verdict"].clone();
        assert_eq!(after_an_edit(), "will_churn");
        node.sh(&format!(
            "pvehatch cloudinit pin {id} --search other.example --nameserver 192.0.2.99"
        ));
        assert_eq!(after_an_edit(), "stable");
        start(node, id);
        assert_eq!(predicted, id_on_seed(node));
        node.sh("grep -aq 192.0.2.99 copy.raw");
    });
}

#[test]
fn a_snippet_reaches_the_seed_and_gives_the_predicted_id() {
    on_each_storage("snippets", |node, storage| {
        let (Some(image), Some(disks)) = (store_image(node), node.storage_for("images")) else {
            return;
        };
        let name = &node.name;
        node.write(
            "user.yaml",
            "#cloud-config\nfinal_message: Grüße from the snippet\n",
        );
        let vm = new_vm(
            node,
            &image,
            &disks,
            &format!("cloud_init: {{ user_data: {name} }}"),
        );
        let snippet = format!(
            "snippets: {{ {name}: {{ file: user.yaml, storage: {} }} }}",
            storage.id
        );
        node.settle("apply", &format!("{snippet}\n{vm}"));
        node.sh(&format!(
            r#"cmp user.yaml "$ROOT$(pvesm path {}:snippets/{name})""#,
            storage.id
        ));
        let predicted = check(node, "")["next_id"].clone();
        start(node, node.id);
        assert_eq!(predicted, id_on_seed(node));
        node.sh("grep -aq 'from the snippet' copy.raw");
    });
}
