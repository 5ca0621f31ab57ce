//! The flags of `client add` and `client edit`, made from the list of rules.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use pvehatch_model::error::{Error, Result};
use pvehatch_policy::grant::{Grant, Rule};

enum Edit {
    Add(Rule, String),
    Remove(Rule, String),
    Switch(Rule, bool),
}

/// `--device` for a new grant; if `EDITING`, `--add-device`, `--remove-device` and `--no-power`.
pub struct GrantFlags<const EDITING: bool>(Vec<Edit>);

impl<const EDITING: bool> GrantFlags<EDITING> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply_to(&self, grant: &mut Grant) -> Result<()> {
        for edit in &self.0 {
            let failed = |flag| move |cause| Error::invalid(format!("--{flag}: {cause}"));
            match *edit {
                Edit::Add(rule, ref text) => {
                    grant.add(rule, text).map_err(failed(Self::giving(rule)))?
                }
                Edit::Remove(rule, ref text) => {
                    grant.remove(rule, text).map_err(failed(taking(rule)))?
                }
                Edit::Switch(rule, on) => grant.switch(rule, on),
            }
        }
        Ok(())
    }

    fn giving(rule: Rule) -> String {
        let prefix = if EDITING && !rule.is_switch() {
            "add-"
        } else {
            ""
        };
        format!("{prefix}{}", rule.flag())
    }
}

fn taking(rule: Rule) -> String {
    format!(
        "{}-{}",
        if rule.is_switch() { "no" } else { "remove" },
        rule.flag()
    )
}

fn flag(name: String, rule: Rule) -> Arg {
    let arg = Arg::new(name.clone()).long(name).help_heading("Grant");
    match rule.value_name() {
        Some(value) => arg
            .value_name(value)
            .action(ArgAction::Append)
            .allow_hyphen_values(rule == Rule::Args),
        None => arg.action(ArgAction::SetTrue),
    }
}

impl<const EDITING: bool> Args for GrantFlags<EDITING> {
    fn augment_args(mut command: Command) -> Command {
        for &rule in Rule::ALL {
            let giving = Self::giving(rule);
            command = command.arg(flag(giving.clone(), rule).help(rule.help()));
            if EDITING {
                let undo = flag(taking(rule), rule).help(format!("Undo --{giving}"));
                command = command.arg(undo.conflicts_with_all(rule.is_switch().then_some(giving)));
            }
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const EDITING: bool> FromArgMatches for GrantFlags<EDITING> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |flag: String| {
            matches
                .get_many::<String>(&flag)
                .into_iter()
                .flatten()
                .cloned()
        };
        let mut edits = Vec::new();
        for &rule in Rule::ALL {
            if rule.is_switch() {
                edits.extend(
                    matches
                        .get_flag(rule.flag())
                        .then_some(Edit::Switch(rule, true)),
                );
                edits.extend(
                    (EDITING && matches.get_flag(&taking(rule)))
                        .then_some(Edit::Switch(rule, false)),
                );
                continue;
            }
            if EDITING {
                edits.extend(values(taking(rule)).map(|text| Edit::Remove(rule, text)));
            }
            edits.extend(values(Self::giving(rule)).map(|text| Edit::Add(rule, text)));
        }
        Ok(Self(edits))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
