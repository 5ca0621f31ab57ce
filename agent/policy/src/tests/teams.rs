//! `--template` and `--image`.

use pvehatch_model::PowerAction;
use pvehatch_model::snippet::{Role, SnippetFile, Use};

use super::*;

const GRANT: &str = "storages = ['bulk']\ntemplates = [9000]";
const SNIPPET: &str = "bulk:snippets/vendor";

fn clone(vmid: u32, source: u32) -> Step {
    Step::CloneVm {
        vmid: id(vmid),
        source: id(source),
        name: None,
        options: Default::default(),
        full: true,
        storage: None,
        pool: None,
        target: None,
    }
}

fn with_template(lines: &str) -> World {
    let mut world = World::new("", "");
    world.guest(
        GuestKind::Vm,
        9000,
        &format!("template: 1\nscsi0: bulk:9000/base-9000-disk-0.raw\n{lines}"),
    );
    world
}

#[test]
fn a_template_may_be_cloned_and_nothing_else() {
    let mut world = with_template("");
    world.refuses(
        "storages = ['bulk']",
        clone(201, 9000),
        "--add-template 9000",
    );
    world.passes(GRANT, clone(201, 9000));
    let start = Step::Power {
        vmid: id(9000),
        action: PowerAction::Start,
        kind: GuestKind::Vm,
        through_ha: false,
    };
    for step in [
        world.set(9000, "cores", "3"),
        world.set(200, "scsi1", "bulk:9000/base-9000-disk-0.raw"),
        start,
    ] {
        let refusals = world.refusals(&format!("{GRANT}\npower = true"), &[clone(201, 9000), step]);
        assert!(refusals.contains("--add-guests 9000"), "{refusals}");
    }
    world.refuses(
        "storages = ['bulk']\ntemplates = ['9000-9001']",
        clone(9001, 9000),
        "--add-guests 9001",
    );
}

#[test]
fn a_templates_clone_still_needs_what_it_inherits() {
    for (line, need) in [
        ("args: -S", "--add-args"),
        ("usb0: 1a86:7523", "--add-usb"),
        ("scsi1: bulk:5000/vm-5000-disk-0.raw", "--add-guests 5000"),
        ("cicustom: user=nas:snippets/a", "--add-storage nas"),
    ] {
        with_template(line).refuses(GRANT, clone(201, 9000), need);
    }
}

#[test]
fn a_templates_snippet_is_inherited_whoever_else_has_but_is_never_code_or_writable() {
    let line = format!("cicustom: vendor={SNIPPET}");
    let mut world = with_template(&line);
    world.guest(GuestKind::Vm, 5000, &line);
    world.passes(GRANT, clone(201, 9000));
    let with_name = format!("{GRANT}\nsnippets = ['*']");
    let remove = Step::RemoveSnippet {
        script: None,
        volume: SNIPPET.parse().unwrap(),
    };
    world.refuses(&with_name, remove, "every guest that uses it");
    let script = SnippetFile {
        is_regular: true,
        is_executable: true,
        ..Default::default()
    };
    world
        .0
        .snippet
        .insert(SNIPPET.parse().unwrap(), Ok(Some(script)));
    world.refuses(GRANT, clone(201, 9000), "is executable");
}

#[test]
fn a_guest_may_get_drop_and_pass_on_a_templates_snippet_and_no_other() {
    let line = format!("cicustom: vendor={SNIPPET}");
    let grant = format!("{GRANT}\nsnippets = ['own']");
    for (template, is_allowed) in [(line.as_str(), true), ("", false)] {
        let mut world = with_template(template);
        world.guest(GuestKind::Vm, 200, &line);
        world.guest(GuestKind::Vm, 202, "cores: 2");
        world.guest(GuestKind::Vm, 5000, &line);
        for step in [
            world.set(202, "cicustom", &format!("vendor={SNIPPET}")),
            world.set(200, "cicustom", "user=bulk:snippets/own"),
            clone(201, 200),
        ] {
            match is_allowed {
                true => world.passes(&grant, step),
                false => drop(world.refuses(&grant, step, "--add-snippet vendor")),
            }
        }
    }
}

#[test]
fn a_template_on_another_node_opens_no_file_of_this_one() {
    let mut world = with_template("");
    let used = Use {
        vmid: id(9000),
        kind: GuestKind::Vm,
        is_on_this_node: false,
        is_privileged: false,
        role: Role::Firmware,
        path: std::path::Path::new("/srv/bulk/snippets/vendor").into(),
    };
    let uses = &mut world.0.snippet_uses;
    uses.insert(SNIPPET.parse().unwrap(), Ok(vec![used]));
    let step = world.set(200, "cicustom", &format!("user={SNIPPET}"));
    world.refuses(GRANT, step, "--add-snippet vendor");
}

#[test]
fn image_patterns_limit_writing_and_removing_and_without_any_nothing_does() {
    let mut world = World::new("", "");
    for folder in ["import", "iso", "vztmpl"] {
        let steps = |name: &str| {
            let volume = || format!("bulk:{folder}/{name}.img").parse().unwrap();
            [
                Step::StoreImage {
                    volume: volume(),
                    foreign: false,
                },
                Step::RemoveImage {
                    volume: volume(),
                    foreign: true,
                },
            ]
        };
        let (wide, narrow) = (
            "storages = ['bulk']\napi = true",
            "storages = ['bulk']\napi = true\nimages = ['a-*']",
        );
        assert_eq!(
            world.refusals(wide, &steps("b-os")) + &world.refusals(narrow, &steps("a-os")),
            ""
        );
        for step in steps("b-os") {
            world.refuses(narrow, step, "--add-image b-os.img");
        }
    }
}

#[test]
fn the_first_image_pattern_narrows_a_grant() {
    let grant = |text: &str| Caller::granted(text).grant().unwrap().clone();
    let [none, one, two] = ["", "images = ['a']", "images = ['a', 'b']"].map(grant);
    assert!(one.narrows(&none) && one.narrows(&two));
    assert!(!none.narrows(&one) && !two.narrows(&one));
}

#[test]
fn an_empty_list_of_images_is_not_taken_for_all_of_them() {
    let error = crate::grant::Grant::parse(b"format = 1\nimages = []").unwrap_err();
    assert!(error.contains("would allow every image"), "{error}");
}
