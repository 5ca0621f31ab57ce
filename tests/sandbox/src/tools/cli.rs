//! Reads a command line as Proxmox's use of Getopt::Long does.

use anyhow::Result;

use super::config::Settings;
use super::perl::{ENOENT, exit};
use super::schema::{self, Fields, Kind};

/// What one subcommand takes.
pub struct Syntax {
    pub usage: &'static str,
    pub arguments: Fields,
    pub options: &'static [Fields],
}

pub const VMID: (&str, Kind) = ("vmid", Kind::Format(schema::vmid));

/// Checked arguments and options, by name.
pub struct Call {
    pub values: Settings,
    usage: &'static str,
}

impl Syntax {
    pub fn parse(&self, args: &[&str]) -> Result<Call> {
        let mut call = Call {
            values: Settings::new(),
            usage: self.usage,
        };
        let refuse = |message: &str| exit(ENOENT, format!("{message}\n{}", self.usage));
        let (mut args, mut arguments) = (args.iter().copied().peekable(), Vec::new());
        while let Some(arg) = args.next() {
            if arg == "--" {
                arguments.extend(&mut args);
                break;
            }
            let option = arg.strip_prefix("--").or(arg.strip_prefix('-'));
            let Some(option) = option.filter(|option| !option.is_empty()) else {
                arguments.push(arg);
                continue;
            };
            let (key, attached) = option
                .split_once('=')
                .map_or((option, None), |(key, value)| (key, Some(value)));
            let Some(kind) = schema::find(self.options, key) else {
                return Err(refuse(&format!(
                    "Unknown option: {key}\n400 unable to parse option"
                )));
            };
            let value = attached.or_else(|| match kind {
                Kind::Bool => args.next_if(|next| !next.starts_with('-')).or(Some("1")),
                _ => args.next(),
            });
            let Some(value) = value else {
                return Err(refuse(&format!(
                    "Option {key} requires an argument\n400 unable to parse option"
                )));
            };
            let value = match (kind, call.get(key)) {
                (Kind::List, Some(earlier)) => format!("{earlier},{value}"),
                _ => value.to_owned(),
            };
            call.values.insert(key.to_owned(), value);
        }
        if arguments.len() != self.arguments.len() {
            let many = arguments.len() > self.arguments.len();
            return Err(refuse(if many {
                "400 too many arguments"
            } else {
                "400 not enough arguments"
            }));
        }
        for ((key, _), value) in self.arguments.iter().zip(arguments) {
            call.values.insert((*key).to_owned(), value.to_owned());
        }
        for (key, value) in &mut call.values {
            let kind = schema::find(&[self.arguments], key).or(schema::find(self.options, key));
            if let Some(kind) = kind {
                *value = kind
                    .check(key, value)
                    .map_err(|problem| refusal(ENOENT, self.usage, key, &problem))?;
            }
        }
        Ok(call)
    }
}

impl Call {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// One of the syntax's arguments, which are never absent.
    pub fn argument(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default()
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.values.remove(key)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key) == Some("1")
    }

    pub fn take_vmid(&mut self) -> Result<u32> {
        Ok(self.take("vmid").unwrap_or_default().parse()?)
    }

    /// The error for a parameter that passed its schema but cannot be used.
    pub fn refuse(&self, key: &str, problem: &str) -> anyhow::Error {
        self.refuse_with(255, key, problem)
    }

    pub fn refuse_with(&self, code: u8, key: &str, problem: &str) -> anyhow::Error {
        refusal(code, self.usage, key, problem)
    }

    /// Fails if any key could not be applied.
    pub fn refuse_all(&self, code: u8, failures: &[(String, String)]) -> Result<()> {
        let Some(((key, problem), others)) = failures.split_first() else {
            return Ok(());
        };
        let line = |(key, problem): &(String, String)| format!("\n{key}: {problem}\n");
        let others: String = others.iter().map(line).collect();
        Err(self.refuse_with(code, key, &format!("{problem}\n{others}")))
    }
}

fn refusal(code: u8, usage: &str, key: &str, problem: &str) -> anyhow::Error {
    exit(
        code,
        format!("400 Parameter verification failed.\n{key}: {problem}\n{usage}"),
    )
}
