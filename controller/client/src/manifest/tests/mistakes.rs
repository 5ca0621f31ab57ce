use std::fmt::Write;

use pvehatch_proto::v1::ErrorReason;

use super::{SAMPLE, parse};
use crate::manifest::MAX_BYTES;

#[track_caller]
fn refused(text: &str, line: usize, words: &str) {
    let error = parse(text).unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.location().map(|at| at.line), Some(line), "{error}");
}

#[test]
fn an_unknown_key_gets_its_line_and_a_suggestion() {
    let error = parse(SAMPLE.replace("mounts", "mount")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "site.yaml, line 5: containers.142: unknown key \"mount\"\n  did you mean \"mounts\"?"
    );
    assert_eq!(error.field(), ["containers", "142", "mount"]);
    refused(
        &SAMPLE.replace("backup", "read-only"),
        6,
        "did you mean \"read_only\"?",
    );
    refused(
        "zzz: 1",
        1,
        "the keys here are images, snippets, containers, vms",
    );
    refused("snippets: {a: {fiel: x}}", 1, "did you mean \"file\"?");
}

#[test]
fn an_unknown_key_is_refused_even_if_it_is_null() {
    refused("vms: {1: {nmae: }}", 1, "unknown key");
    refused("vms: {1: {x-note: a}}", 1, "unknown key");
}

#[test]
fn what_the_controller_fills_in_is_no_key() {
    refused(
        "images: {a: {local: {size: 1}}}",
        1,
        "unknown key \"local\"",
    );
}

#[test]
fn a_repeated_key_names_both_lines() {
    refused("vms:\n  1:\n    name: a\n    name: b", 4, "also on line 3");
    refused("vms:\n  1: {}\n  '1 ': {}", 3, "also on line 2");
    refused("{\"vms\": {},\n\"vms\": {}}", 2, "given twice");
}

#[test]
fn an_ambiguous_value_is_not_guessed() {
    refused(&SAMPLE.replace("32G", "32GB"), 13, "so write 32G");
    refused(&SAMPLE.replace("32G", "32"), 13, "needs a unit");
    refused(&SAMPLE.replace("32G", "'1,5G'"), 13, "not a size");
    refused(&SAMPLE.replace("142", "0142"), 2, "leading zero");
}

#[test]
fn a_value_of_the_wrong_kind_names_its_key() {
    refused(
        &SAMPLE.replace("0660", "0689"),
        4,
        "containers.142.devices.dev0.mode: \"0689\" is not a mode",
    );
    refused(
        &SAMPLE.replace("backup: no", "backup: maybe"),
        6,
        "neither true nor false",
    );
    refused(
        &SAMPLE.replace("appliance", "unspecified"),
        10,
        "is not one of cloud, appliance",
    );
    refused(&SAMPLE.replace("32G", "99999999999P"), 13, "out of range");
    refused(&SAMPLE.replace("150", "4294967296"), 9, "out of range");
    refused(&SAMPLE.replace("150", "web"), 9, "guest ids");
    refused(&SAMPLE.replace("[dev3]", "[dev3, ~]"), 7, "found nothing");
    refused("vms: {1: {cpu_limit: nan}}", 1, "not a number");
    refused("vms:\n  - 1", 2, "found a list");
    refused(
        "containers:\n  1:\n    lxc:\n      - lxc.a: b",
        4,
        "in quotes",
    );
}

#[test]
fn a_secret_in_the_wrong_place_is_not_quoted() {
    for text in [
        "vms: {1: {cloud_init: hunter2}}",
        "vms: {1: {cloud_init: {password: [hunter2]}}}",
        "vms: {1: {cloud_init: {password: !!hunter2 }}}",
    ] {
        assert!(
            !parse(text).unwrap_err().to_string().contains("hunter2"),
            "{text}"
        );
    }
}

#[test]
fn broken_syntax_names_its_cause() {
    refused("vms:\n\t1: {}", 2, "indent with spaces");
    refused("vms: {}\n---\ncontainers: {}", 3, "a second document");
    refused("vms: !include other.yaml", 1, "tags are not supported");
    refused("vms: {<<: 1}", 1, "`<<` takes a map");
    refused("vms: &a {1: *a}", 1, "contains it");
    refused("vms:\n\u{a0}\u{a0}1: {}", 2, "no-break space");
    refused("```yaml\nvms: {}\n```", 1, "Markdown fence");
}

#[test]
fn an_empty_file_is_no_manifest() {
    for text in ["", "# nothing\n", "---\n", "null"] {
        assert!(parse(text).unwrap_err().message().contains("is empty"));
    }
    assert_eq!(super::manifest("{}"), Default::default());
}

#[test]
fn a_file_key_and_its_value_exclude_each_other() {
    let text = format!(
        "snippets:\n  a:\n    content: ''\n    file: {}/Cargo.toml",
        env!("CARGO_MANIFEST_DIR")
    );
    refused(&text, 4, "either content or file");
}

#[test]
fn a_missing_file_is_named_with_its_key() {
    let error = parse("snippets: {a: {file: absent.yaml}}").unwrap_err();
    assert_eq!(error.reason(), ErrorReason::NotFound);
    assert_eq!(error.field(), ["snippets", "a", "file"]);
    assert!(error.message().contains("absent.yaml"));
}

#[test]
fn nesting_is_limited() {
    refused(
        &format!("x-a: {}{}", "[".repeat(40), "]".repeat(40)),
        1,
        "nested more than 32 deep",
    );
    refused(&"- ".repeat(100_000), 1, "nested more than 32 deep");
    let mut chain = "x-0: &a0 []\n".to_owned();
    (1..40).for_each(|n| writeln!(chain, "x-{n}: &a{n} [*a{}]", n - 1).unwrap());
    refused(&chain, 33, "nested more than 32 deep");
}

#[test]
fn aliases_cannot_stand_for_more_than_memory_holds() {
    let mut text = "x-0: &a0 [a, a, a, a, a, a, a, a, a, a]\n".to_owned();
    (1..9).for_each(|n| {
        writeln!(
            text,
            "x-{n}: &a{n} [{}]",
            format!("*a{},", n - 1).repeat(10)
        )
        .unwrap()
    });
    refused(&text, 6, "too large once its aliases are written out");
}

#[test]
fn size_is_limited() {
    assert_eq!(
        parse(vec![b' '; MAX_BYTES + 1]).unwrap_err().reason(),
        ErrorReason::LimitExceeded
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 20).unwrap();
    let snippets = (0..17).map(|it| format!("  s{it}: {{file: {:?}}}\n", file.path()));
    let text = format!("snippets:\n{}", String::from_iter(snippets));
    refused(&text, 18, "larger than the limit of 16 MiB");
}
