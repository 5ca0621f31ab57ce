use pvehatch_tests::system::{Machine, Release};

use crate::release::can_be_made;
use crate::{GRANT, agent, bare_node, debs};

/// Installs the agent's deb again under a higher version.
fn upgrade(node: &Machine) {
    node.sh(
        "[ -d next ] || dpkg-deb --raw-extract pvehatch-agent_*.deb next
        sed -i 's/^Version: .*/&.1/' next/DEBIAN/control
        dpkg-deb -Znone --build next next.deb
        dpkg --install next.deb",
    );
}

fn stored(node: &Machine, folder: &str) -> String {
    node.sh(&format!(
        "find {folder} -type f -not -path '*/nodes/*' | sort | xargs -r md5sum"
    ))
}

#[test]
fn upgrade_and_removal_keep_all_data_and_a_purge_keeps_the_clusters() {
    let Some(mut node) = bare_node(Release::Trixie).filter(|_| can_be_made()) else {
        return;
    };
    debs::install(&node);
    node.enrol(GRANT);
    node.write("/etc/pvehatch/agent.toml", "format = 1\n");
    node.write("/var/lib/pvehatch/kept", "the node's own");
    let cluster = stored(&node, "/etc/pve/priv/pvehatch");
    assert!(cluster.contains("ca.json"), "{cluster}");
    let has_own_data = |node: &Machine| {
        node.holds("test -e /var/lib/pvehatch/kept -a -e /etc/pvehatch/agent.toml")
    };

    let before = agent(&node, "MainPID");
    upgrade(&node);
    assert_ne!(agent(&node, "MainPID"), before);
    node.sh("pvehatch status");

    node.reboot();
    node.sh("pvehatch status");
    node.sh("test \"$(systemctl show --value --property=ExecMainStatus,ExecMainCode pvehatch-pin | xargs)\" = '1 0'");

    node.sh("systemctl disable --now pvehatchd");
    upgrade(&node);
    assert_eq!(
        agent(&node, "ActiveState"),
        "inactive",
        "an upgrade overrode the owner's choice"
    );
    node.sh("systemctl enable --now pvehatchd");

    node.sh("dpkg --remove pvehatch-agent");
    node.exec(["pvehatch", "status"]).fails("cannot reach");
    assert!(has_own_data(&node));
    node.sh("dpkg --install next.deb; pvehatch status");

    node.sh("dpkg --purge pvehatch-agent");
    assert_eq!(node.sh("find /etc/systemd /etc/pvehatch /var/lib -name '*pvehatch*' -not -path '*/dpkg/*' -not -path '*/pve-cluster/*' 2>/dev/null || true"), "");
    assert_eq!(stored(&node, "/etc/pve/priv/pvehatch"), cluster);
    node.sh("dpkg --install next.deb; pvehatch status");
}
