//! One record, and its two places: the journal for root, and the history for clients.

use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use pvehatch_host::History;
use serde::{Deserialize, Serialize};

use super::Actor;
use crate::strangers::PerMinute;

/// The history keeps this much of a text. The journal has all of it.
const LONGEST_TEXT: usize = 1000;

/// For each client. A flood of them would push everyone's changes out of the journal.
const TRIES_PER_MINUTE: u32 = 1000;

static HISTORY: OnceLock<History> = OnceLock::new();

/// From now on, this process's records go into the history too.
pub fn keep_history(history: History) {
    HISTORY.get_or_init(|| history);
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub time: Timestamp,
    pub client: String,
    pub identity: Option<String>,
    pub call: String,
    pub peer: Option<String>,
    pub guest: Option<u32>,
    pub subject: Option<String>,
    pub key: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
    pub result: String,
    pub reason: Option<String>,
    pub rule: Option<String>,
    pub message: Option<String>,
    pub user: Option<String>,
    pub exit_code: Option<i32>,
    #[serde(skip)]
    pub is_command: bool,
    #[serde(skip)]
    pub is_of_access: bool,
}

impl Record {
    pub fn new(actor: &Actor, result: &str) -> Self {
        let Actor {
            client,
            identity,
            call,
            peer,
        } = actor.clone();
        Self {
            time: Timestamp::now(),
            client,
            identity,
            call,
            peer,
            result: result.to_owned(),
            ..Self::default()
        }
    }

    /// Whether it is of something that any identity can bring about at will.
    fn is_a_try(&self) -> bool {
        self.message.is_some() || self.result == "compared"
    }

    pub fn write(self) {
        static JOURNALLED: LazyLock<Mutex<PerMinute<(String, &str)>>> =
            LazyLock::new(|| PerMinute::new(usize::MAX).into());
        let admits = |what, most| {
            JOURNALLED
                .lock()
                .admits((self.client.clone(), what), most, Instant::now())
        };
        if !self.is_a_try() || admits("tries", TRIES_PER_MINUTE) {
            self.write_to_journal();
        } else if admits("notices", 1) {
            tracing::warn!(
                "client {} has had too many tries in this minute; only `pvehatch log` has the rest",
                self.client
            );
        }
        // A full disk must not stop a change, which the journal has.
        if let Some(Err(error)) = HISTORY.get().map(|it| self.write_to(it)) {
            tracing::error!("`pvehatch log` will lack a record: {error}");
        }
    }

    fn write_to_journal(&self) {
        let Self {
            client,
            identity,
            call,
            peer,
            guest,
            subject,
            key,
            before,
            after,
            result,
            reason,
            rule,
            user,
            exit_code,
            ..
        } = self;
        // Keeps a client's text from forging a line of the log.
        let line = self.sentence().replace(char::is_control, " ");
        match self.message {
            Some(_) => tracing::warn!(
                audit = 1,
                client,
                call,
                peer,
                guest,
                subject,
                result,
                reason,
                rule,
                identity,
                "{line}"
            ),
            None => tracing::info!(
                audit = 1,
                client,
                call,
                peer,
                guest,
                subject,
                key,
                before,
                after,
                user,
                result,
                exit_code,
                identity,
                "{line}"
            ),
        }
    }

    fn sentence(&self) -> String {
        let Self {
            client,
            call,
            result,
            ..
        } = self;
        let [subject, key, was, is] = [&self.subject, &self.key, &self.before, &self.after]
            .map(|it| it.as_deref().unwrap_or("(none)"));
        match &self.message {
            Some(message) => format!("{client}: {call} {result}: {message}"),
            None if self.is_command => format!("{client}: {subject}: {key} {is} ({result})"),
            None if result == "compared" => format!("{client}: {subject}: {key} ({result})"),
            None => format!("{client}: {subject}: {key}: {was} → {is} ({result})"),
        }
    }

    fn write_to(mut self, history: &History) -> std::io::Result<()> {
        if self.is_command && self.key.as_deref() == Some("exec") {
            self.after = self.after.as_deref().map(without_arguments);
        }
        let texts = [
            &mut self.subject,
            &mut self.key,
            &mut self.before,
            &mut self.after,
            &mut self.message,
        ];
        for text in texts
            .into_iter()
            .flatten()
            .filter(|it| it.len() > LONGEST_TEXT)
        {
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
            text.push('…');
        }
        // Even a read-only identity can be refused, renew or lease at will, and that must not push the changes out.
        let kind = if self.is_a_try() {
            "tries"
        } else if self.is_of_access {
            "access"
        } else {
            "changes"
        };
        let mut line = serde_json::to_value(&self)?;
        if let Some(fields) = line.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        history.append(&format!("{}.{kind}", self.client), &line.to_string())
    }
}

/// An argument may be a password. `argv` is a JSON list.
fn without_arguments(argv: &str) -> String {
    let argv: Vec<String> = serde_json::from_str(argv).unwrap_or_default();
    match &argv[..] {
        [] => String::new(),
        [program] => program.clone(),
        [program, ..] => format!("{program} (arguments masked)"),
    }
}
