//! The one way from steps to a change of the node.

use std::collections::BTreeSet;

use pvehatch_model::error::Error;
use pvehatch_model::{Facts, Question, Step};

use crate::judge::Judge;
use crate::{Caller, Writer};

/// Steps that are within a writer's grant. They can be read, but not altered.
#[must_use]
pub struct Approved(Vec<Step>);

impl Approved {
    /// Only for steps that have been judged, or that take such steps back.
    pub(crate) fn new(steps: Vec<Step>) -> Self {
        Self(steps)
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }
}

/// One need that the grant does not meet.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    /// What in the steps has the need: a config key, a raw line or a path. Empty for all of them.
    pub subject: String,
    /// The property of that key.
    pub property: String,
    pub error: Error,
}

/// Why steps were not approved.
#[derive(Debug, Default)]
pub struct Denial {
    /// Every need that is known to be unmet.
    pub refusals: Vec<Refusal>,
    /// The facts without which the other needs cannot be judged.
    pub questions: BTreeSet<Question>,
}

/// What [`approve`] would say, for a plan or a dry run.
pub fn check(caller: &Caller, steps: &[Step], facts: &Facts) -> Result<(), Denial> {
    let mut judge = Judge::new(caller, steps, facts);
    judge.all_steps();
    judge.verdict()
}

pub fn approve(writer: &Writer<'_>, steps: &[Step], facts: &Facts) -> Result<Approved, Denial> {
    let mut judge = Judge::new(writer.caller(), steps, facts);
    judge.all_steps();
    if !facts.supposed.is_empty() {
        judge.note(
            "",
            Err(Error::internal("steps were planned on a config that is only supposed").into()),
        );
    }
    judge.verdict().map(|()| Approved::new(steps.to_vec()))
}
