use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use pvehatch_pve::cloudinit::Part;

use super::{WantedDns, World};

fn some_lines(choices: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(choices), 0..=most)
        .prop_map(|lines| lines.iter().map(|l| format!("{l}\n")).collect())
}

const CONFIG_LINES: &[&str] = &[
    "name: web.prod.example",
    "name: db",
    "ostype: win11",
    "citype: configdrive2",
    "citype: nocloud",
    "citype: opennebula",
    "ciuser: root",
    "cipassword: $5$a$b",
    "ciupgrade: 0",
    "sshkeys: ssh-ed25519%20AAAA%0A",
    "nameserver: 198.51.100.53 2001:db8::53",
    "searchdomain: a.example b.example",
    "searchdomain: 0",
    "ipconfig0: ip=dhcp",
    "ipconfig0: ip6=2001:db8::5/64",
    "net0: virtio,bridge=vmbr0",
    "net1: e1000=BC:24:11:AA:0B:01\nipconfig1: ip=dhcp,ip6=auto",
    "cicustom: user=local:snippets/user.yaml",
    "cicustom: network=local:snippets/network.yaml,vendor=local:snippets/vendor.yaml",
    "cicustom: meta=local:snippets/meta.yaml",
    "cicustom: meta=local:snippets/vendor.yaml",
];
const RESOLV_LINES: &[&str] = &[
    "nameserver 192.0.2.53",
    "nameserver 192.0.2.54",
    "nameserver 192.0.2.256",
    "nameserver fe80::1%eth0",
    "nameserver 2001:db8::53",
    "search lab.example",
    "search a.example b.example",
    "domain dom.example",
    "search .",
    "search lab.example#site",
    "search -x,y='z",
    "options ndots:2",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_pin_keeps_the_id_or_refuses_and_says_why(
        (config, edit) in (some_lines(CONFIG_LINES, 4), some_lines(CONFIG_LINES, 1)),
        [at_boot, at_pin, later] in [(); 3].map(|()| some_lines(RESOLV_LINES, 4)),
        versions in [(); 2].map(|()| select(&["8.0.1", "8.0.5", "8.2.3", "9.2.6"][..])),
        (seen, ask_server, ask_domain) in any::<(bool, bool, bool)>(),
    ) {
        let mut world = World { resolv: at_boot, version: versions[0], ..World::new(&config) }.boot(seen);
        let booted = world.status().seed_id;
        (world.resolv, world.version) = (at_pin, versions[1]);
        world.config += &edit;
        let asked = |ask: bool, value: &str| Vec::from_iter(ask.then(|| value.to_owned()));
        let wanted = WantedDns::new(asked(ask_server, "203.0.113.53"), asked(ask_domain, "x.example")).unwrap();
        let before = world.with(|vm, _| vm.next.clone());

        if let Err(error) = world.pin(&wanted) {
            let no_id_to_hold = booted.is_none() || world.config.contains("opennebula");
            prop_assert!(no_id_to_hold || world.config.contains("meta="), "needless refusal: {error}");
            prop_assert!(error.to_string().starts_with("cannot pin VM 200: "));
            return Ok(());
        }
        prop_assert_eq!(&world.status().next_id, &booted);
        prop_assert!(!world.pin(&wanted).unwrap(), "the second pin changed something");
        world.resolv = later;
        prop_assert_eq!(&world.status().next_id, &booted);
        let after = world.with(|vm, _| vm.next.clone());
        for part in [Part::User, Part::Network, Part::Vendor] {
            prop_assert_eq!(before.snippet(part), after.snippet(part));
        }
    }
}
