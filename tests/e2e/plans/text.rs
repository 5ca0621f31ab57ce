//! The notation of the snapshots.
//!
//! ```text
//! container 100 "media": changed        a report
//!   add KEY: BEFORE -> AFTER @FIELD     a change, with "(restart)" if it needs one
//!   warn CODE @FIELD: MESSAGE | HINT    a warning
//! error REASON @FIELD: MESSAGE | HINT   a refusal, with "rule" and "fix" on the next line
//! $ pct set 100 …                       a tool call of the apply
//! config: +LINE, files: +PATH           what the apply wrote by itself
//! applied: -LINE, applied: +LINE        where the apply's report differs from the plan
//! guests only: …                        the plan under a grant that lists only the guests
//! guests only: then RULE @FIELD: FIX    each further refusal, once the last one's fix is run
//! ```

use std::fmt;
use std::sync::LazyLock;

use pvehatch_proto::ShortName;
use pvehatch_proto::v1::{Error, Report, Warning};
use regex::{Captures, Regex};
use similar::{ChangeTag, TextDiff};

pub fn outcome(result: &pvehatch_client::Result<Vec<Report>>) -> String {
    match result {
        Ok(reports) => reports.iter().map(report).collect(),
        Err(refusal) => error(refusal.details()),
    }
}

fn report(report: &Report) -> String {
    let vmid = report.vmid.map(|vmid| vmid.to_string());
    let id = vmid.or(report.volume.clone()).unwrap_or_default();
    let (kind, outcome) = (report.kind().short_name(), report.outcome().short_name());
    let mut text = format!("{kind} {id} {:?}: {outcome}\n", report.name);
    for change in &report.changes {
        let values = [&change.before, &change.after].map(|value| value.as_deref().map(one_line));
        let values = match values {
            [None, Some(after)] => after,
            [before, after] => [before, after]
                .map(|it| it.unwrap_or("∅".into()))
                .join(" -> "),
        };
        let restart = if change.needs_restart {
            " (restart)"
        } else {
            ""
        };
        let (action, at) = (change.action().short_name(), at(&change.field));
        text += &format!("  {action} {}: {values}{restart}{at}\n", change.key);
    }
    text.extend(report.warnings.iter().map(warning));
    text.extend(report.error.iter().map(error));
    text
}

pub fn warning(warning: &Warning) -> String {
    let prose = prose(&warning.message, &warning.hints);
    format!("  warn {}{}: {prose}\n", warning.code, at(&warning.field))
}

pub fn error(error: &Error) -> String {
    let (reason, at) = (error.reason().short_name(), at(&error.field));
    let mut prose = prose(&error.message, &error.hints);
    if !error.fix.is_empty() {
        prose = prose.replace(&error.fix, "<fix>");
    }
    let mut text = format!("error {reason}{at}: {prose}\n");
    if !(error.rule.is_empty() && error.fix.is_empty()) {
        text += &format!("  rule {:?}, fix {:?}\n", error.rule, error.fix);
    }
    text
}

pub fn at(field: &[String]) -> String {
    match field {
        [] => String::new(),
        keys => format!(" @{}", keys.join(".")),
    }
}

fn prose(message: &str, hints: &[String]) -> String {
    let hints: String = hints.iter().map(|hint| format!(" | {hint}")).collect();
    one_line(&format!("{message}{hints}"))
}

pub fn call(argv: &[String]) -> String {
    let word = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) {
        true => format!("{word:?}"),
        false => word.clone(),
    };
    let words: Vec<_> = argv.iter().map(word).collect();
    format!("$ {}\n", words.join(" "))
}

fn one_line(text: &str) -> String {
    text.replace('\n', "\\n").replace('\r', "\\r")
}

/// Each line of `text`, led by `title`.
pub fn section(title: &str, text: &str) -> String {
    let lines = text.lines().map(|line| format!("{title}: {line}\n"));
    lines.collect()
}

/// The lines that were removed and added.
pub fn diff(before: &str, after: &str) -> String {
    let diff = TextDiff::from_lines(before, after);
    let changes = diff.iter_all_changes();
    let changes = changes.filter(|change| change.tag() != ChangeTag::Equal);
    let line = |tag, line: &str| format!("{tag}{}\n", one_line(line.trim_end_matches('\n')));
    changes.map(|it| line(it.tag(), it.value())).collect()
}

/// Hides digests, marks and random values. One that is in `known` was not made up, and stays.
pub fn redact(text: &str, known: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            r"(?<digest>\b[0-9a-f]{40}\b)",
            r"(?<uuid>\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b)",
            r"(?<mac>\bBC:24:11(:[0-9A-F]{2}){3}\b)",
            r"(?<hash>\$[56]\$[./0-9A-Za-z$=]+)",
            r"(?<mark>\b(ph|pvehatch-)[0-9a-f]{8,}\b)",
        ];
        Regex::new(&format!("(?-u){}", kinds.join("|"))).unwrap()
    });
    let hide = |found: &Captures| {
        let mut kinds = VARYING.capture_names().flatten();
        match kinds.find(|kind| found.name(kind).is_some()) {
            Some(kind) if !known.contains(&found[0]) => format!("<{kind}>"),
            _ => found[0].to_owned(),
        }
    };
    VARYING.replace_all(text, hide).into_owned()
}

/// Texts in the order of their first appearance, each under the names of all that gave it.
#[derive(Default)]
pub struct Groups(Vec<(Vec<String>, String)>);

impl Groups {
    pub fn add(&mut self, name: &str, text: String) {
        match self.0.iter_mut().find(|(_, other)| *other == text) {
            Some((names, _)) => names.push(name.to_owned()),
            None => self.0.push((vec![name.to_owned()], text)),
        }
    }
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut groups = self.0.iter();
        groups.try_for_each(|(names, text)| writeln!(f, "## {}\n{text}", names.join("; ")))
    }
}
