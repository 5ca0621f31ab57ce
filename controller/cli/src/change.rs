//! The one path by which every command plans or applies a manifest, and shows the reports.

use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use pvehatch_client::manifest::Document;
use pvehatch_client::{Error, Options, render};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{Manifest, Outcome, Report};
use pvehatch_terraform::if_bpg_is_used;
use serde::Serialize;

use crate::{Context, Exit, interrupt};

// The options of every command that changes a guest.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct ChangeArgs {
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Restart a running guest, by a clean shutdown, if a setting needs that
    #[arg(long)]
    pub restart: bool,
}

#[derive(Serialize)]
struct Results<'a> {
    cluster: Option<String>,
    dry_run: bool,
    changed: bool,
    reports: &'a [Report],
}

impl Context {
    /// Plans or applies a manifest, and prints the reports.
    pub async fn change(&self, manifest: Manifest, args: &ChangeArgs) -> Result<Exit> {
        let reports = self.run_manifest(manifest, args).await?;
        Ok(self.reports(&reports, args.dry_run))
    }

    /// Plans or applies a manifest, and prints nothing but progress.
    pub async fn run_manifest(&self, manifest: Manifest, args: &ChangeArgs) -> Result<Vec<Report>> {
        Ok(self.run(&manifest, args, PathBuf::new()).await?)
    }

    /// As [`change`](Self::change), with lines in errors. `Found` means that something differs.
    pub async fn change_document(&self, document: &Document, args: &ChangeArgs) -> Result<Exit> {
        let reports = self
            .run(&document.manifest, args, document.base_dir.clone())
            .await;
        let reports = reports.map_err(|error| document.locate(error))?;
        let differs = if reports.iter().any(Report::has_changes) {
            Exit::Found
        } else {
            Exit::Success
        };
        Ok(self
            .print_reports(&reports, args.dry_run, Some(document))
            .max(differs))
    }

    async fn run(
        &self,
        manifest: &Manifest,
        args: &ChangeArgs,
        base_dir: PathBuf,
    ) -> Result<Vec<Report>, Error> {
        let options = Options {
            restart: args.restart,
            base_dir,
            observer: self.observer(),
        };
        if args.dry_run {
            let reports = self.client()?.plan(manifest, &options).await?;
            self.client()?.cluster_name().await.map(|_| reports)
        } else {
            self.interruptible_client()?.apply(manifest, &options).await
        }
    }

    /// Prints reports, with their warnings and errors. The result is `Failure` if one failed.
    pub fn reports(&self, reports: &[Report], dry_run: bool) -> Exit {
        self.print_reports(reports, dry_run, None)
    }

    fn print_reports(
        &self,
        reports: &[Report],
        dry_run: bool,
        document: Option<&Document>,
    ) -> Exit {
        if dry_run {
            self.name_cluster();
        }
        for report in reports.iter().filter(|it| !it.was_not_begun()) {
            if !self.json && (!report.changes.is_empty() || report.outcome() != Outcome::Unchanged)
            {
                self.styled(&coloured(report));
            }
            for warning in &report.warnings {
                self.warn_at(
                    warning,
                    document
                        .and_then(|document| document.location(&warning.field))
                        .as_ref(),
                );
            }
            if report
                .warnings
                .iter()
                .any(|it| it.is(WarningCode::NativeBindMount))
            {
                let warning = WarningCode::VisibleToBpg
                    .warning("bpg/proxmox destroys and recreates a container over a bind mount that it does not declare")
                    .hint("if it manages this one, its resource needs `lifecycle { ignore_changes = [mount_point] }`");
                if_bpg_is_used(warning).iter().for_each(|it| self.warn(it));
            }
            let own_error = (report.error.clone()).filter(|_| !interrupt::was_stopped(report));
            if let Some(error) = own_error.map(Error::from) {
                let error = document.map_or(error.clone(), |document| document.locate(error));
                self.error(error.message(), &error);
            }
        }
        for error in interrupt::stops(reports) {
            self.error(error.message(), &error);
        }
        let changed = reports.iter().any(Report::has_changes);
        self.show(
            &Results {
                cluster: self.cluster(),
                dry_run,
                changed,
                reports,
            },
            || summary(reports, dry_run),
        );
        if reports
            .iter()
            .any(|report| report.outcome() == Outcome::Failed)
        {
            Exit::Failure
        } else {
            Exit::Success
        }
    }
}

fn coloured(report: &Report) -> String {
    let paint = |(index, line): (usize, &str)| {
        let style = match line.trim_start().chars().next() {
            _ if index == 0 => Style::new().bold(),
            Some('+') => AnsiColor::Green.on_default(),
            Some('-') => AnsiColor::Red.on_default(),
            _ => AnsiColor::Yellow.on_default(),
        };
        let failed = if index == 0 && report.outcome() == Outcome::Failed {
            ": failed"
        } else {
            ""
        };
        format!("{style}{line}{failed}{style:#}\n")
    };
    render::report(report)
        .lines()
        .enumerate()
        .map(paint)
        .collect()
}

fn summary(reports: &[Report], dry_run: bool) -> String {
    // No restart brings such a change about: an apply refuses it while the container runs.
    let needs_stop = |report: &&Report| {
        report
            .warnings
            .iter()
            .any(|it| it.is(WarningCode::StopNeeded))
    };
    let count = |outcome| {
        let others = reports.iter().filter(|report| !needs_stop(report));
        others.filter(|report| report.outcome() == outcome).count()
    };
    let words = if dry_run {
        [
            "to change",
            "to change at the next restart",
            "to change only if stopped",
            "unchanged",
            "would fail",
            "not checked",
        ]
    } else {
        [
            "changed",
            "pending restart",
            "not stopped",
            "unchanged",
            "failed",
            "not begun",
        ]
    };
    let not_begun = reports.iter().filter(|it| it.was_not_begun()).count();
    let counts = [
        count(Outcome::Changed),
        count(Outcome::PendingRestart),
        reports.iter().filter(needs_stop).count(),
        count(Outcome::Unchanged),
        count(Outcome::Failed).saturating_sub(not_begun),
        not_begun,
    ];
    let parts: Vec<_> = counts
        .iter()
        .zip(words)
        .filter(|(count, _)| **count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    match counts {
        [0, 0, 0, 0, 0, 0] => "No changes.".to_owned(),
        [0, 0, 0, _, 0, 0] => format!("No changes: {}.", parts.join(", ")),
        _ if dry_run => format!("\nPlan: {}.", parts.join(", ")),
        _ => format!("\nResult: {}.", parts.join(", ")),
    }
}
