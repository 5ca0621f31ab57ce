mod property;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use pvehatch_model::cloudinit::{Basis, BootRecord, Inputs, SeedDisk, Unrenderable};
use pvehatch_model::error::Result;
use pvehatch_proto::v1::{
    CloudInitCauseKind as Kind, CloudInitCertainty as Certainty, CloudInitStatus,
    CloudInitVerdict as Verdict,
};
use pvehatch_pve::config::GuestConfig;
use pvehatch_pve::resolv::Dns;
use pvehatch_pve::{GuestKind, Vmid};

use super::*;

const WEB: &str = "name: web\nide2: local:200/vm-200-cloudinit.qcow2,media=cdrom\n\
    net0: virtio=BC:24:11:AA:0B:00,bridge=vmbr0\nipconfig0: ip=192.0.2.21/24,gw=192.0.2.1\n\
    smbios1: uuid=00000000-0000-0000-0000-000000000001\nvmgenid: 00000000-0000-0000-0000-00000000000a\n";
const OLD_DNS: &str = "search lab.example\nnameserver 192.0.2.53\n";
const NEW_DNS: &str = "search new.example\nnameserver 192.0.2.99\n";
const USER_SNIPPET: &str = "cicustom: user=local:snippets/user.yaml\n";

/// A node with VM 200.
#[derive(Clone)]
struct World {
    config: String,
    resolv: String,
    version: &'static str,
    node: &'static str,
    snippets: BTreeMap<String, String>,
    record: Option<BootRecord>,
    disk: SeedDisk,
    running: bool,
}

impl World {
    fn new(extra: &str) -> Self {
        let snippets = [
            ("user.yaml", "#cloud-config\npassword: one\n"),
            ("network.yaml", "version: 2\n"),
            ("vendor.yaml", "#cloud-config\n"),
            (
                "meta.yaml",
                "{\"instance-id\": \"mine\", \"uuid\": \"mine\"}",
            ),
        ];
        Self {
            config: format!("{WEB}{extra}"),
            resolv: OLD_DNS.into(),
            version: "9.2.6",
            node: "pve1",
            snippets: snippets
                .map(|(n, text)| (format!("local:snippets/{n}"), text.into()))
                .into(),
            record: None,
            disk: SeedDisk::Blank,
            running: false,
        }
    }

    fn with<T>(&self, look: impl FnOnce(&CloudInitVm, &StartingNode) -> T) -> T {
        let node = self.node.parse().unwrap();
        let config = GuestConfig::parse(GuestKind::Vm, self.config.as_bytes());
        let vm = CloudInitVm {
            record: self.record.clone(),
            disk: self.disk.clone(),
            running: self.running,
            ..CloudInitVm::new(Vmid::try_from(200).unwrap(), &node, &config)
        };
        let read = |volume: &str| match self.snippets.get(volume) {
            Some(text) => Ok(Arc::from(text.as_bytes())),
            None => Err(Unrenderable::StartFails(format!("{volume} does not exist"))),
        };
        let volumes = vm
            .snippets()
            .chain(self.snippets.keys().map(String::as_str));
        let snippets = volumes.map(|it| (it.to_owned(), read(it))).collect();
        let dns = &Dns::from_resolv_conf(self.resolv.as_bytes());
        let qemu_server = self.version.parse().ok();
        look(
            &vm,
            &StartingNode {
                node: &node,
                dns,
                dns_is_supposed: false,
                qemu_server,
                snippets,
            },
        )
    }

    fn write_seed(&mut self) {
        self.disk =
            self.with(|vm, starting| SeedDisk::Seed(starting.summary(&vm.next).unwrap().into()));
    }

    /// `seen` says whether the agent records the start.
    fn boot(mut self, seen: bool) -> Self {
        self.write_seed();
        let record = self.with(|vm, starting| {
            let inputs = Some(Inputs::new(&vm.next, starting.dns, starting.qemu_server).into());
            let basis = Basis::Start {
                seed: starting.summary(&vm.next).unwrap(),
                inputs,
            };
            BootRecord::new(&vm.machine, &vm.node, Timestamp::UNIX_EPOCH, basis)
        });
        self.record = seen.then_some(record);
        self
    }

    fn status(&self) -> CloudInitStatus {
        self.with(|vm, starting| assess(vm, starting).explained())
    }

    fn causes(&self) -> Vec<Kind> {
        let status = self.status();
        assert_eq!(status.verdict(), Verdict::WillChurn, "{status:#?}");
        status.causes.iter().map(|cause| cause.kind()).collect()
    }

    fn findings(&self) -> Vec<String> {
        self.status()
            .findings
            .into_iter()
            .map(|finding| finding.code)
            .collect()
    }

    /// Returns whether anything changed.
    fn pin(&mut self, wanted: &WantedDns) -> Result<bool> {
        let storage = Ok("local".parse().unwrap());
        let (pin, before) = self.with(|vm, starting| {
            Ok::<_, pvehatch_model::error::Error>((
                pin(vm, starting, wanted, storage)?,
                vm.next.clone(),
            ))
        })?;
        let keys = before.differing_keys(&pin.after);
        for key in &keys {
            self.config += &format!("{key}: {}\n", pin.after.get(key).unwrap());
        }
        let wrote = pin.write.is_some();
        self.snippets.extend(
            pin.write
                .map(|hold| (hold.volume.to_string(), hold.content)),
        );
        Ok(wrote || !keys.is_empty())
    }
}

#[test]
fn each_cause_is_named_with_or_without_a_record() {
    type Edit = fn(&mut World);
    let cases: [(&str, Edit, &[Kind]); 8] = [
        ("", |w| w.resolv = NEW_DNS.into(), &[Kind::HostDns]),
        ("", |w| w.config += "ciuser: bob\n", &[Kind::OwnConfig]),
        ("", |w| w.config += USER_SNIPPET, &[Kind::OwnConfig]),
        (
            "",
            |w| w.config += "searchdomain: lab.example\n",
            &[Kind::OwnConfig],
        ),
        (
            "",
            |w| w.config += "[PENDING]\nname: www\n",
            &[Kind::PendingChange],
        ),
        ("", |w| w.version = "8.0.5", &[Kind::QemuServerUpgrade]),
        (
            USER_SNIPPET,
            |w| w.snippets.values_mut().for_each(|text| *text += "#\n"),
            &[Kind::Snippet],
        ),
        (
            "",
            |w| (w.resolv, w.config) = (NEW_DNS.into(), format!("{WEB}ciuser: bob\n")),
            &[Kind::HostDns, Kind::OwnConfig],
        ),
    ];
    for (index, (extra, edit, expected)) in cases.into_iter().enumerate() {
        for seen in [true, false] {
            let mut world = World::new(extra).boot(seen);
            assert_eq!(world.status().verdict(), Verdict::Exposed);
            edit(&mut world);
            assert_eq!(world.causes(), expected, "case {index}, seen: {seen}");
        }
    }
}

#[test]
fn a_record_outranks_a_seed_that_a_backup_rewrote() {
    let mut world = World::new("").boot(true);
    world.resolv = NEW_DNS.into();
    world.write_seed();
    let status = world.status();
    assert_eq!(status.certainty(), Certainty::Recorded);
    assert_eq!(status.seed_id, status.next_id);
    assert_eq!(world.causes(), [Kind::HostDns]);
    world.node = "pve2";
    assert_eq!(world.causes(), [Kind::OtherNode]);

    (world.resolv, world.running) = (OLD_DNS.into(), true);
    assert_eq!(world.causes(), [Kind::SeedRewritten]);
}

#[test]
fn a_new_vm_does_not_inherit_the_record_of_its_vmid() {
    let mut world = World::new("").boot(true);
    world.config = world.config.replace("000000000001", "000000000002");
    world.disk = SeedDisk::Blank;
    assert_eq!(world.status().verdict(), Verdict::NeverBooted);
}

#[test]
fn what_cannot_be_told_is_unknown_and_is_not_pinned() {
    let edits: [fn(&mut World); 5] = [
        |w| (w.record, w.disk) = (None, SeedDisk::Unreadable("it is away".into())),
        |w| (w.record, w.disk, w.running) = (None, SeedDisk::Blank, true),
        |w| w.config = w.config.replace("00000000000a", "00000000000b"),
        |w| w.config += "cicustom: vendor=local:snippets/absent.yaml\n",
        |w| w.config += "ciuser: b\u{FFFD}b\n",
    ];
    for edit in edits {
        let mut world =
            World::new("nameserver: 192.0.2.53\nsearchdomain: lab.example\n").boot(true);
        assert_eq!(world.status().verdict(), Verdict::Stable);
        edit(&mut world);
        assert_eq!(
            world.status().verdict(),
            Verdict::Unknown,
            "{}",
            world.config
        );
        assert!(world.pin(&WantedDns::default()).is_err());
    }
}

#[test]
fn other_problems_are_found_only_where_they_are() {
    let found = |extra: &str| {
        let mut world = World::new("").boot(true);
        world.config += extra;
        world.findings()
    };
    assert_eq!(found(""), [""; 0]);
    assert_eq!(found("ciuser: bob\n"), ["seed_lags"]);
    assert_eq!(found("net0: virtio,bridge=vmbr0\n"), ["random_id"]);
    assert_eq!(found("ipconfig0: ip=manual\n"), ["start_will_fail"]);
    assert_eq!(
        found("[PENDING]\ndelete: ipconfig0\n"),
        ["no_network", "seed_lags"]
    );
}

#[test]
fn the_diff_shows_a_changed_password_but_not_its_value() {
    let mut world = World::new("cipassword: hunter1\nciupgrade: 0\n").boot(true);
    world.config += "cipassword: hunter2\n";
    let status = world.status();
    assert!(
        status
            .diff
            .contains("\n-password: ********\n+password: ********\n")
    );
    assert!(!format!("{status:?}").contains("hunter"));
    assert_eq!(status.causes[0].subject, "cipassword");
    assert!(!status.consequences.concat().contains("packages"));
}

#[test]
fn a_hold_is_made_only_where_dns_alone_would_change_the_id() {
    for (extra, held) in [
        ("", true),
        ("name: web.lab.example\n", false),
        (USER_SNIPPET, false),
        ("ostype: win11\n", false),
    ] {
        let mut world = World::new(extra).boot(false);
        world.resolv = NEW_DNS.into();
        assert!(world.pin(&WantedDns::default()).unwrap());
        let status = world.status();
        assert_eq!(
            (status.verdict(), status.hold.is_some()),
            (Verdict::Stable, held),
            "{extra}"
        );
        assert_eq!(status.nameservers, ["192.0.2.53"]);
    }
}

#[test]
fn a_hold_reports_the_change_that_it_stops_even_after_later_boots() {
    let mut world = World::new("").boot(true);
    world.pin(&WantedDns::default()).unwrap();
    assert_eq!(world.findings(), [""; 0]);
    let mut world = world.boot(true);
    world.resolv = NEW_DNS.into();
    assert_eq!(world.findings(), [""; 0]);
    world.config += "ciuser: bob\n";
    assert_eq!(world.boot(true).findings(), ["change_held_back"]);
}

#[test]
fn a_pin_leaves_the_users_own_meta_snippet_alone() {
    let mut world = World::new("").boot(true);
    world.config += "cicustom: meta=local:snippets/meta.yaml\n";
    let error = world.pin(&WantedDns::default()).unwrap_err();
    assert!(
        error.to_string().contains("its own meta snippet"),
        "{error}"
    );
}

#[test]
fn a_planned_change_warns_only_if_a_booted_guest_loses_its_id() {
    let code = |world: &World, key: &str, value: &str| {
        world.with(|vm, starting| {
            let mut settings = vm.next.clone();
            settings.set(key, Some(value));

            foresee(vm, starting, &settings, starting).map(|warning| warning.code)
        })
    };
    let mut world = World::new("");
    assert_eq!(code(&world, "name", "www"), None);
    world = world.boot(true);
    for (key, value) in [
        ("name", "www"),
        ("cipassword", "x"),
        ("cicustom", "user=local:snippets/new.yaml"),
    ] {
        assert_eq!(code(&world, key, value).unwrap(), "instance_id_changes");
    }
    for (key, value) in [
        ("memory", "1"),
        ("nameserver", "192.0.2.53"),
        ("cicustom", "vendor=local:snippets/new.yaml"),
    ] {
        assert_eq!(code(&world, key, value), None, "{key}");
    }
    world.pin(&WantedDns::default()).unwrap();
    assert_eq!(code(&world, "name", "www").unwrap(), "change_held_back");
}

#[test]
fn text_in_the_terraform_block_stays_text() {
    let block = World::new("searchdomain: a\"${b}\nnameserver: 192.0.2.1 ::1\n")
        .with(|vm, _| terraform_dns(&vm.next));
    assert_eq!(
        block,
        "dns {\n  domain  = \"a\\\"$${b}\"\n  servers = [\"192.0.2.1\", \"::1\"]\n}\n"
    );
}
