//! The lines between the agent's crates. To renew the expected messages, set `TRYBUILD=overwrite`.

#[test]
fn a_way_around_policy_does_not_compile() {
    trybuild::TestCases::new().compile_fail("rejected/*.rs");
}

#[test]
fn plan_and_policy_depend_neither_on_host_nor_on_each_other() {
    for (manifest, allowed) in [
        (
            include_str!("../../agent/plan/Cargo.toml"),
            "image model proto pve",
        ),
        (
            include_str!("../../agent/policy/Cargo.toml"),
            "model proto pve",
        ),
        (include_str!("../../agent/model/Cargo.toml"), "proto pve"),
    ] {
        let manifest: toml::Table = manifest.parse().unwrap();
        let names = manifest["dependencies"].as_table().unwrap().keys();
        let own = Vec::from_iter(names.filter_map(|name| name.strip_prefix("pvehatch-")));
        assert_eq!(own.join(" "), allowed);
    }
}
