//! What every command works with: the client, and the two output streams.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use pvehatch_client::render::{one_line, printable, printable_json};
use pvehatch_client::{Client, Contexts, Error, IdentitySource, Location, Observer};
use pvehatch_proto::v1::Warning;
use serde::Serialize;

use crate::output::{self, ERROR, WARNING};
use crate::progress::ProgressDisplay;
use crate::{Exit, interrupt};

/// Results go to stdout and everything else to stderr, with control characters made harmless.
pub struct Context {
    /// `--json` was given.
    pub json: bool,
    config: Option<PathBuf>,
    /// What `--context` names.
    pub named: Option<String>,
    client: OnceLock<Client>,
    progress: Arc<ProgressDisplay>,
    stdout_error: OnceLock<io::Error>,
    /// Whether Ctrl-C has been pressed, once it is being caught.
    interrupted: OnceLock<Arc<AtomicBool>>,
}

impl Context {
    pub fn new(json: bool, config: Option<PathBuf>, named: Option<String>) -> Self {
        Self {
            json,
            config,
            named,
            client: OnceLock::new(),
            progress: Arc::default(),
            stdout_error: OnceLock::new(),
            interrupted: OnceLock::new(),
        }
    }

    /// The client. The identity is read at the first call, so a command may do without one.
    pub fn client(&self) -> Result<&Client, Error> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let source = match (&self.config, &self.named) {
            (Some(path), _) => IdentitySource::File(path.clone()),
            (_, Some(name)) => Contexts::of_user()?.source(name)?,
            _ => IdentitySource::from_env()?,
        };
        let client = Client::new(source)?;
        client.observe(self.observer());
        Ok(self.client.get_or_init(|| client))
    }

    /// The client, for a change of several parts. From now on Ctrl-C interrupts it.
    pub fn interruptible_client(&self) -> Result<&Client, Error> {
        let client = self.client()?;
        self.interrupted.get_or_init(|| {
            let pressed = Arc::<AtomicBool>::default();
            tokio::spawn(interrupt::catch(
                client.clone(),
                self.observer(),
                pressed.clone(),
            ));
            pressed
        });
        Ok(client)
    }

    /// Where a new identity is saved.
    pub fn identity_path(&self) -> Result<PathBuf, Error> {
        match (&self.config, &self.named) {
            (Some(path), _) => Ok(path.clone()),
            (_, Some(name)) => Contexts::of_user()?.path(name),
            _ => IdentitySource::default_path(),
        }
    }

    /// The name of the cluster that this command has called, if it has called one.
    pub fn cluster(&self) -> Option<String> {
        self.client.get()?.known_cluster_name()
    }

    /// Heads a plan with the name of the cluster that it is for.
    pub fn name_cluster(&self) {
        if let Some(name) = self.cluster().filter(|_| !self.json) {
            self.out(format!("cluster {name:?}"));
        }
    }

    /// Draws progress on stderr.
    pub fn observer(&self) -> Observer {
        let display = Arc::clone(&self.progress);
        Observer::new(move |progress| display.update(progress))
    }

    /// Prints the result: `value` with `--json`, and otherwise the text.
    pub fn show<T: Serialize + ?Sized>(&self, value: &T, text: impl FnOnce() -> String) {
        if self.json {
            self.json_text(serde_json::to_string_pretty(value));
        } else {
            self.out(text());
        }
    }

    /// As [`show`](Self::show), with the JSON on one line, for one of a stream of results.
    pub fn show_line<T: Serialize>(&self, value: &T, text: impl FnOnce() -> String) {
        if self.json {
            self.json_text(serde_json::to_string(value));
        } else {
            self.out(text());
        }
    }

    fn json_text(&self, json: serde_json::Result<String>) {
        match json {
            Ok(json) => self.raw(format!("{}\n", printable_json(&json))),
            Err(error) => self.check(Err(error.into())),
        }
    }

    /// Prints lines of text on stdout. The last needs no line end, and no text prints nothing.
    pub fn out(&self, text: impl AsRef<str>) {
        self.styled(&printable(text.as_ref()));
    }

    /// As [`out`](Self::out), for text that is harmless already and has colours of our own.
    pub fn styled(&self, text: &str) {
        if !text.is_empty() {
            self.progress.clear();
            let text = text.strip_suffix('\n').unwrap_or(text);
            self.check(anstream::stdout().write_all(format!("{text}\n").as_bytes()));
        }
    }

    /// Prints bytes on stdout as they are.
    pub fn raw(&self, bytes: impl AsRef<[u8]>) {
        self.progress.clear();
        let mut stdout = io::stdout().lock();
        self.check(
            stdout
                .write_all(bytes.as_ref())
                .and_then(|()| stdout.flush()),
        );
    }

    fn check(&self, written: io::Result<()>) {
        if let Err(error) = written {
            self.stdout_error.get_or_init(|| error);
        }
    }

    /// Whether stdout takes no more, so that a command that runs for ever should stop.
    pub fn stdout_is_closed(&self) -> bool {
        self.stdout_error.get().is_some()
    }

    /// Prints lines of text on stderr.
    pub fn note(&self, text: impl AsRef<str>) {
        self.stderr(printable(text.as_ref()).trim_end());
    }

    pub fn warn(&self, warning: &Warning) {
        self.warn_at(warning, None);
    }

    pub fn warn_at(&self, warning: &Warning, location: Option<&Location>) {
        self.stderr(&output::diagnostic(
            WARNING,
            &warning.message,
            location,
            &warning.hints,
        ));
    }

    pub fn error(&self, message: &str, error: &Error) {
        self.stderr(&output::diagnostic(
            ERROR,
            message,
            error.location(),
            error.hints(),
        ));
    }

    /// Names on stderr each node that failed. The result is `Failure` if any did.
    pub fn failures(&self, errors: &[Error]) -> Exit {
        errors
            .iter()
            .for_each(|error| self.error(&one_line(&error.headline()), error));
        if errors.is_empty() {
            Exit::Success
        } else {
            Exit::Failure
        }
    }

    fn stderr(&self, text: &str) {
        self.progress.clear();
        // There is nowhere left to report a failure of stderr.
        let _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
    }

    /// Prints what the client has to say beside the calls' results, such as a failed renewal.
    pub fn flush_warnings(&self) {
        let warnings = self
            .client
            .get()
            .map(Client::take_warnings)
            .unwrap_or_default();
        warnings.iter().for_each(|warning| self.warn(warning));
    }

    /// With `--json`, prints the error as the command's result.
    pub fn json_error(&self, error: &Error) {
        self.show_line(&serde_json::json!({ "error": error }), String::new);
    }

    /// Reports how the command ended.
    pub fn finish(&self, result: Result<Exit>) -> Exit {
        self.progress.clear();
        self.flush_warnings();
        let exit = result.unwrap_or_else(|failure| {
            let error = output::to_error(&failure);
            self.error(error.message(), &error);
            self.json_error(&error);
            Exit::Failure
        });
        match self.stdout_error.get() {
            // A reader such as `head` has all that it wants.
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let error = Error::io("write to standard output", error);
                self.error(error.message(), &error);
                Exit::Failure
            }
            _ if self.interrupted.get().is_some_and(|it| it.load(Relaxed)) => {
                Exit::Command(interrupt::EXIT_CODE)
            }
            _ => exit,
        }
    }
}
