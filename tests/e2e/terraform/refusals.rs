//! The provider refuses when planning, whatever is unknown until the apply.

use crate::project::{Project, disk_image};

with_both_tools!(
    a_vm_from_a_new_image_is_refused_in_the_plan,
    unknown_values_do_not_put_a_refusal_off,
    the_provider_insists_on_its_cluster_and_needs_one_job_token,
);

fn a_vm_from_a_new_image_is_refused_in_the_plan(p: &Project) {
    p.file("local.img", disk_image(1));
    p.configure(
        r#"resource "pvehatch_image" "os" {
             name    = "os.raw"
             storage = "local"
             file    = "local.img"
           }
           resource "pvehatch_vm" "a" {
             vmid   = 150
             create = {}
             args   = "-S"
             disks  = { scsi0 = { image = pvehatch_image.os.volume_id, storage = "fast" } }
           }"#,
    );
    p.tf(&["plan"])
        .fails("--add-args=-S")
        .fails("--add-storage fast");
}

fn unknown_values_do_not_put_a_refusal_off(p: &Project) {
    let later = r#"resource "terraform_data" "later" { input = "100" }
        locals { later = terraform_data.later.output }"#;
    for (resource, keys, edit) in [
        (
            "container",
            "vmid = local.later\nfeatures = { mknod = true }",
            "sandbox --add-feature mknod",
        ),
        (
            "container",
            "vmid = 100\nmounts = { a = { source = \"/mnt/media\", target = \"/${local.later}\" } }",
            "--add-bind-root /mnt/media",
        ),
        (
            "vm",
            "vmid = 200\ndisks = { scsi1 = { image = local.later, storage = \"fast\" } }",
            "--add-storage fast",
        ),
        (
            "snippet",
            "name = \"a\"\nstorage = \"nas\"\ncontent = local.later",
            "--enable-content nas:snippets",
        ),
        (
            "image",
            "name = \"a\"\nstorage = \"nas\"\nurl = local.later",
            "--enable-content nas:import",
        ),
    ] {
        p.configure(&format!(
            "{later}\nresource \"pvehatch_{resource}\" \"a\" {{\n{keys}\n}}"
        ));
        p.tf(&["plan"]).fails(edit);
    }
    p.configure(&format!(
        "{later}\nresource \"pvehatch_vm\" \"a\" {{\nvmid = local.later\ncores = 2\n}}"
    ));
    p.tf(&["plan"]).ok();
}

fn the_provider_insists_on_its_cluster_and_needs_one_job_token(p: &Project) {
    let for_cluster = |name: &str| {
        p.configure(&format!(
            r#"provider "pvehatch" {{ cluster = "{name}" }}
               resource "pvehatch_vm" "a" {{
                 vmid  = 200
                 cores = 3
               }}"#
        ))
    };
    for_cluster("prod")
        .apply()
        .fails("belongs to cluster \"pve1\"");
    p.grant(["--api"]);
    let issuer = pvehatch_tests::Issuer::start();
    let job = [
        ("PVEHATCH_OIDC", issuer.trust(p, &[])),
        ("PVEHATCH_OIDC_TOKEN", issuer.token(serde_json::Value::Null)),
    ];
    pvehatch_tests::run(
        for_cluster("pve1")
            .run_command(&["apply", "-auto-approve"])
            .envs(job),
    )
    .ok();
    p.cli(["log", "--identity", "ci"])
        .ok()
        .prints("vm 200: cores");
}
