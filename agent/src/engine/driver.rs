//! The one path of a change: take the lock, read the grant afresh, gather facts, plan, approve,
//! perform, and plan again until nothing is left. The last plan is the read-back.

use std::time::{Duration, Instant};

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::{Facts, Step};
use pvehatch_plan::{Origins, Plan, Staged};
use pvehatch_policy::{Approved, Denial};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Change, Report, Warning};
use pvehatch_pve::{Vmid, VolumeId};

use super::Call;
use super::look_up::look_up;
use crate::audit;

/// How long to keep planning anew while other writers get in between.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// More than any job has: a new VM is created, configured, resized and made a template.
const MOST_STAGES: usize = 8;

/// What a job changes. No two calls change the same thing at once.
pub(super) enum Subject<'a> {
    Guest(Vmid),
    /// One that the caller may have only by the pool that it is about to be put in.
    NewGuest(Vmid),
    Snippet(&'a VolumeId),
}

/// One change that a caller wants.
pub(super) trait Job {
    /// Its steps check their own effect, and would be planned again however often they ran.
    const RUNS_ONCE: bool = false;

    fn subject(&self) -> Subject<'_>;

    /// Reads the node afresh and plans all that is left. What it reads may go into `facts`.
    fn plan(&mut self, call: &Call, facts: &mut Facts) -> Result<Plan>;

    /// Checks that would tell of the node, and so wait until policy has passed the steps.
    fn review(&mut self, _: &Call, _: &Facts, _: &mut Plan) -> Result<()> {
        Ok(())
    }

    /// The steps of the last plan are left to [`finish`](Self::finish).
    fn defers_steps(&self) -> bool {
        false
    }

    /// Runs under the lock once the steps have ended, also if `report` has a failure.
    fn finish(&mut self, _: &Call, _: &mut Report) -> Result<()> {
        Ok(())
    }

    /// What to tell the caller as steps begin.
    fn activity(&self) -> Option<String> {
        None
    }

    /// The files of its manifest.
    fn staged(&self) -> Option<&Staged> {
        None
    }
}

/// A job that is a call of its own, with its report concluded and, unless it is a dry run, audited.
pub(super) fn carry_out(call: &Call, job: &mut impl Job, dry_run: bool) -> Result<Report> {
    match dry_run {
        true => Ok(call.planned(preview(call, job)?)),
        false => Ok(call.done(run(call, job)?)),
    }
}

/// Plans and judges, and changes nothing.
pub(super) fn preview(call: &Call, job: &mut impl Job) -> Result<Report> {
    let check = |steps: &[Step], facts: &Facts| pvehatch_policy::check(&call.caller, steps, facts);
    Ok(stage(call, job, check)?.0)
}

pub(super) fn run(call: &Call, job: &mut impl Job) -> Result<Report> {
    let _lock = match job.subject() {
        Subject::Guest(vmid) => call
            .caller
            .require_guest(vmid)
            .and_then(|()| call.lock_guest(vmid))?,
        Subject::NewGuest(vmid) => call.lock_guest(vmid)?,
        Subject::Snippet(volume) => Some(call.lock(format_args!("snippet {volume}"))?),
    };
    let mut report = converge(call, job)?;
    if let Err(error) = job.finish(call, &mut report) {
        report.error = Some(error.into());
    }
    Ok(report)
}

/// [`run`] for a caller that holds the lock, and without [`Job::finish`].
pub(super) fn converge<J: Job>(call: &Call, job: &mut J) -> Result<Report> {
    let mut performed_as: Option<Call> = None;
    let next = || {
        // Waiting for the lock, or copying a disk, takes long enough for the grant to have changed.
        let staged = call.refreshed().and_then(|call| {
            let writer = call.writer()?;
            let staged = stage(&call, job, |steps, facts| {
                pvehatch_policy::approve(&writer, steps, facts)
            })?;
            Ok((staged, call))
        });
        let ((report, approved), call) = match (staged, &performed_as) {
            // What was written before the grant went is no failure, if nothing is left to do.
            (Err(error), Some(earlier)) if audit::is_refusal(error.reason()) => {
                let is_done = |steps: &[Step], _: &Facts| Ok(steps.is_empty());
                return match stage(earlier, job, is_done) {
                    Ok((report, true)) => Ok((report, None)),
                    _ => Err(error),
                };
            }
            (staged, _) => staged?,
        };
        let approved = pending(approved).filter(|_| !job.defers_steps());
        if let Some(activity) = job.activity().filter(|_| approved.is_some()) {
            call.progress(activity, 0, None);
        }
        performed_as = Some(call);
        Ok((report, approved))
    };
    perform_all(call, next, J::RUNS_ONCE)
}

/// [`repeat`] on the node. Each change is in the audit log before its steps begin.
pub(super) fn perform_all(
    call: &Call,
    mut next: impl FnMut() -> Result<(Report, Option<Approved>)>,
    once: bool,
) -> Result<Report> {
    let mut started: Vec<Change> = Vec::new();
    let perform = |(report, approved): (Report, Approved)| {
        let new = report.changes.iter().filter(|it| !started.contains(it));
        call.actor.record_start(&report, new);
        started = report.changes;
        call.host().perform(approved)
    };
    let next = || {
        let (report, approved) = next()?;
        let stage = approved.map(|it| (report.clone(), it));
        Ok((report, stage))
    };
    repeat(next, perform, once)
}

/// `None` if there is nothing to do.
pub(super) fn pending(approved: Approved) -> Option<Approved> {
    Some(approved).filter(|it| !it.steps().is_empty())
}

fn stage<T>(
    call: &Call,
    job: &mut impl Job,
    judge: impl Fn(&[Step], &Facts) -> Result<T, Denial>,
) -> Result<(Report, T)> {
    let mut facts = Facts::default();
    let staged = job.plan(call, &mut facts).and_then(|mut plan| {
        let judged = judged(call, job.staged(), &mut facts, &plan.origins, |it| {
            judge(&plan.steps, it)
        })?;
        pvehatch_plan::versions::check(&plan, &|package| call.host().package_version(package))?;
        job.review(call, &facts, &mut plan)?;
        Ok((plan.report, judged))
    });
    staged.map_err(|error| match job.subject() {
        Subject::Guest(vmid) | Subject::NewGuest(vmid) => error.about(vmid),
        Subject::Snippet(_) => error,
    })
}

/// Approves steps that come from no plan.
pub(super) fn approve(call: &Call, steps: &[Step]) -> Result<Approved> {
    let writer = call.writer()?;
    let approve = |facts: &Facts| pvehatch_policy::approve(&writer, steps, facts);
    judged_afresh(call, approve)
}

/// [`judged`] with no plan, and no fact known yet.
pub(super) fn judged_afresh<T>(
    call: &Call,
    judge: impl Fn(&Facts) -> Result<T, Denial>,
) -> Result<T> {
    judged(
        call,
        None,
        &mut Facts::default(),
        &Origins::default(),
        judge,
    )
}

/// Looks up what policy asks for, until it decides. It goes on after a refusal, to list them all.
pub(super) fn judged<T>(
    call: &Call,
    staged: Option<&Staged>,
    facts: &mut Facts,
    origins: &Origins,
    judge: impl Fn(&Facts) -> Result<T, Denial>,
) -> Result<T> {
    loop {
        let Denial {
            refusals,
            questions,
        } = match judge(facts) {
            Ok(passed) => return Ok(passed),
            Err(denial) => denial,
        };
        if questions.is_empty() {
            // Of several, the one that comes first in the manifest words the refusal.
            let located = refusals
                .into_iter()
                .map(|it| (origins.find(&it.subject, &it.property), it.error));
            let mut located = Vec::from_iter(located);
            located.sort_by_key(|(origin, _)| origin.map(|(order, _)| order));
            let errors = located
                .into_iter()
                .map(|(origin, error)| error.at_path(origin.unwrap_or_default().1));
            let refusal = errors.reduce(|first, other| first.and(&other));
            return Err(refusal.unwrap_or_else(|| Error::internal("policy gave no reason")));
        }
        for question in questions {
            look_up(call, staged, question, facts);
        }
    }
}

/// Performs what `next` gives until it gives nothing.
///
/// Its report must list all that is left: one that steps did not shorten or alter means that they
/// had no effect. The result lists what was changed. Once steps have run, a failure is in the
/// report and not an `Err`, so that the audit log has both.
fn repeat<S>(
    mut next: impl FnMut() -> Result<(Report, Option<S>)>,
    mut perform: impl FnMut(S) -> Result<()>,
    once: bool,
) -> Result<Report> {
    let (mut report, mut steps) = next()?;
    let mut left = report.changes.clone();
    let (mut stages, mut busy_since) = (0, None);
    let run = || {
        while let Some(stage) = steps.take() {
            let mut failure = None;
            let performed = match perform(stage) {
                Ok(()) if once => break,
                Ok(()) => true,
                Err(error)
                    if error.reason() == Reason::Busy
                        && busy_since.get_or_insert_with(Instant::now).elapsed() < BUSY_TIMEOUT =>
                {
                    false
                }
                // A tool can fail after it has written, and a VM's failed hot-plug stays pending.
                Err(error) if error.reason() == Reason::CommandFailed && !once => {
                    failure = Some(error);
                    true
                }
                Err(error) => return Err(error),
            };
            let rest;
            (rest, steps) = next().map_err(|error| failure.clone().unwrap_or(error))?;
            if let Some(error) = failure {
                if steps.is_some() && rest.changes == left {
                    return Err(error);
                }
                report.warnings.push(written_despite(&error));
            }
            stages += usize::from(performed);
            if performed && steps.is_some() && (rest.changes == left || stages >= MOST_STAGES) {
                return Err(not_applied(&rest.changes));
            }
            let is_new =
                |change: &&Change| !report.changes.iter().any(|known| known.key == change.key);
            let new: Vec<Change> = rest.changes.iter().filter(is_new).cloned().collect();
            report.changes.extend(new);
            left = rest.changes;
        }
        Ok(())
    };
    report.error = { run }().err().map(Into::into);
    // The tool may have written only its first keys.
    if report.error.is_some() {
        (report.warnings).retain(|it| !it.is(WarningCode::WrittenDespiteError));
    }
    Ok(report)
}

fn is_hot_plug(error: &Error) -> bool {
    error.to_string().contains(": hotplug problem - ")
}

fn written_despite(error: &Error) -> Warning {
    let (code, outcome) = match is_hot_plug(error) {
        true => (WarningCode::HotPlugFailed, "the change waits for a restart"),
        false => (WarningCode::WrittenDespiteError, "the config is as wanted"),
    };
    Warning {
        hints: error.wire().hints.clone(),
        ..code.warning(format!("{outcome}, though {}", error.message()))
    }
}

fn not_applied(left: &[Change]) -> Error {
    let keys: Vec<&str> = left.iter().map(|change| change.key.as_str()).collect();
    let message = format!(
        "Proxmox reported success, but reading back shows {} not as wanted",
        keys.join(", ")
    );
    Error::new(Reason::NotApplied, message)
        .hint("the node's task log may say why; running it again is safe")
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// Each step adds to a counter what the script says next, or fails as it says.
    fn count_to_two(script: &[Result<u32, Reason>]) -> Report {
        let (count, script) = (Cell::new(0), RefCell::new(script.to_vec()));
        let next = || {
            let left = (count.get() < 2)
                .then(|| Change::new("count", Some(count.get().to_string()), Some("2".into())));
            let report = Report {
                changes: Vec::from_iter(left.clone()),
                ..Report::default()
            };
            Ok((report, left))
        };
        let perform = |_| {
            let added = script.borrow_mut().remove(0);
            count.set(count.get() + added.map_err(|reason| Error::new(reason, "no"))?);
            Ok(())
        };
        let report = repeat(next, perform, false);
        assert!(script.borrow().is_empty());
        report.unwrap()
    }

    #[test]
    fn stages_and_lost_races_add_up_to_one_change() {
        let report = count_to_two(&[Err(Reason::Busy), Ok(1), Err(Reason::Busy), Ok(1)]);
        assert_eq!(
            report.changes,
            [Change::new("count", Some("0".into()), Some("2".into()))]
        );
        assert_eq!(report.error, None);
    }

    #[test]
    fn a_success_without_effect_is_a_failure_and_is_not_repeated() {
        assert_eq!(
            count_to_two(&[Ok(0)]).error.unwrap().reason(),
            Reason::NotApplied
        );
    }

    #[test]
    fn a_tool_that_fails_after_it_has_written_is_a_warning() {
        let is_written = Cell::new(false);
        let next = || Ok((Report::default(), (!is_written.get()).then_some(())));
        let perform = |()| {
            is_written.set(true);
            Err(Error::new(Reason::CommandFailed, "too late"))
        };
        let report = repeat(next, perform, false).unwrap();
        assert_eq!(report.error, None);
        assert!(report.warnings[0].message.ends_with("too late"));
        assert!(count_to_two(&[Err(Reason::CommandFailed)]).error.is_some());
    }

    #[test]
    fn a_failure_keeps_the_changes_that_were_tried() {
        let report = count_to_two(&[Ok(1), Err(Reason::NoSpace)]);
        assert_eq!(
            (report.changes.len(), report.error.unwrap().reason()),
            (1, Reason::NoSpace)
        );
    }
}
