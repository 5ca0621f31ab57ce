use std::path::PathBuf;
use std::process::Command;

use pvehatch_tests::system::Machine;
use pvehatch_tests::{require_tool, run};

use crate::release::{RELEASE, VERSION, can_be_made};

pub fn deb(package: &str) -> PathBuf {
    RELEASE.join(format!("apt/pool/{package}_{VERSION}-1_amd64.deb"))
}

/// Installs both debs as the tutorial says, and leaves them in `/root`.
pub fn install(node: &Machine) {
    for deb in ["pvehatch", "pvehatch-agent"].map(deb) {
        let name = deb.file_name().unwrap().display();
        node.copy_in(&deb, &format!("/root/{name}"));
    }
    // The machine has no network from which to get what they recommend.
    node.sh("apt install --no-install-recommends ./pvehatch-agent_*.deb ./pvehatch_*.deb");
}

/// Installs both as docs/install.md says, from a copy of the repository that is the only source.
pub fn install_from_the_repository(node: &Machine) {
    let files = run(Command::new("find")
        .args(["apt", "-type", "f"])
        .current_dir(&*RELEASE));
    for file in files.ok().stdout.lines() {
        node.copy_in(RELEASE.join(file), &format!("/srv/{file}"));
    }
    node.sh(
        "rm /etc/apt/sources.list
        cp /srv/apt/pvehatch.asc /etc/apt/keyrings/
        echo 'deb [signed-by=/etc/apt/keyrings/pvehatch.asc] file:/srv/apt stable main' >/etc/apt/sources.list.d/pvehatch.list
        apt update --error-on=any
        apt install --yes --no-install-recommends pvehatch-agent pvehatch",
    );
}

#[test]
fn lintian_finds_no_error() {
    if require_tool("lintian") && can_be_made() {
        run(Command::new("lintian")
            .args(["--fail-on", "error"])
            .args(["pvehatch", "pvehatch-agent"].map(deb)))
        .ok();
    }
}
