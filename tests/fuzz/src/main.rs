//! libFuzzer on one target. `tests/fuzz/run` builds and starts it.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, panic};

use pvehatch_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == wanted);
    // Without one, the script learns the names from this.
    found.unwrap_or_else(|| {
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        std::process::exit((!wanted.is_empty()).into())
    })
});

fn write_seeds() {
    let seeds = (TARGET.seeds)();
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
}

/// libFuzzer's hook aborts before a panic can be caught. One that the product lets pass still aborts.
fn let_the_yaml_parser_unwind() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !(info.location()).is_some_and(|it| it.file().contains("libyaml-safer")) {
            abort(info);
        }
    }));
}

fn prepare() {
    let_the_yaml_parser_unwind();
    write_seeds();
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| (TARGET.check)(input));
