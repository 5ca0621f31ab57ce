//! `pvehatch terraform`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use futures_util::{StreamExt, TryStreamExt, stream};
use pvehatch_client::manifest::schema::parse_vmid;
use pvehatch_client::{Error, read_input, render};
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::ErrorReason;
use pvehatch_terraform::check::{self, Finding, Plan};
use pvehatch_terraform::module::Step;
use pvehatch_terraform::{adopt, remote, tidy};
use serde_json::json;

use crate::{ChangeArgs, Context, Exit};

const MAX_FILE_BYTES: usize = 512 << 20;
const CALLS_AT_ONCE: usize = 16;
const WITH_RUN: &str = "To keep settings and files that need root in bpg's own resources, use: pvehatch run -- terraform apply";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find what a plan would destroy, be refused or disturb; exits with 2 if there is any
    Check {
        /// The output of `terraform show -json PLAN`, or - for stdin
        #[arg(value_name = "PLAN.json")]
        plan: PathBuf,
        /// Ask no node, and judge by the plan alone
        #[arg(long)]
        offline: bool,
        /// Privileges that bpg's token has beyond those of `pvehatchd api-token create`
        #[arg(long, value_name = "PRIVILEGE", value_delimiter = ',')]
        token_has: Vec<String>,
    },
    /// Print the blocks with which Terraform takes over existing guests
    Adopt {
        /// The guests
        #[arg(value_name = "VMID", value_parser = parse_vmid, required = true)]
        vmids: Vec<u32>,
    },
    /// Mend, in place, what -generate-config-out wrote for bpg/proxmox's guests
    Tidy {
        /// The generated file
        #[arg(value_name = "FILE.tf")]
        file: PathBuf,
        /// Only list what would be mended
        #[arg(long)]
        dry_run: bool,
    },
    /// What the local-exec modules run
    #[command(hide = true)]
    Module {
        action: Action,
        #[command(flatten)]
        change: ChangeArgs,
    },
}

#[derive(Clone, clap::ValueEnum)]
enum Action {
    Apply,
    Undo,
    Drop,
}

pub async fn run(args: Args, ctx: &Context) -> anyhow::Result<Exit> {
    match args.command {
        Command::Check {
            plan,
            offline,
            token_has,
        } => check(&plan, offline, &token_has, ctx).await,
        Command::Adopt { vmids } => adopt(vmids, ctx).await,
        Command::Tidy { file, dry_run } => tidy(&file, dry_run, ctx),
        Command::Module { action, change } => module(action, &change, ctx).await,
    }
}

/// An error whose first line is its message, and whose other lines are hints.
fn unusable(path: &Path, verb: &str, problem: impl ToString) -> Error {
    let problem = problem.to_string();
    let mut lines = problem.lines().map(str::trim);
    let message = format!(
        "cannot {verb} {}: {}",
        path.display(),
        lines.next().unwrap_or_default()
    );
    lines.fold(Error::invalid(message), Error::hint)
}

async fn check(
    path: &Path,
    offline: bool,
    token_has: &[String],
    ctx: &Context,
) -> anyhow::Result<Exit> {
    let plan = Plan::parse(&read_input(path, MAX_FILE_BYTES)?);
    let plan = plan.map_err(|problem| unusable(path, "check", problem))?;
    let (mut guests, mut warnings) = (Vec::new(), Vec::new());
    let mut vmids = Vec::from_iter(plan.guests());
    let mut is_under_run = pvehatch_terraform::is_under_run();
    let status = match offline {
        true => None,
        false if is_under_run => Some(ctx.client()?.status().await?),
        // A plan that only makes guests can be checked without a node.
        false => async { ctx.client().ok()?.status().await.ok() }.await,
    };
    let own = status.as_ref().and_then(|it| it.client.as_ref());
    // The client may clone these, and not look at them.
    vmids.retain(|&vmid| {
        !status
            .iter()
            .flat_map(|it| &it.templates)
            .any(|it| it.vmid == vmid)
    });
    is_under_run |= own.is_some_and(|it| it.grant.iter().any(|it| it.rule == "api"));
    if !offline && !vmids.is_empty() {
        let client = ctx.client()?;
        let describe = |vmid| async move { (vmid, remote::describe(client, vmid).await) };
        let mut answers = stream::iter(vmids).map(describe).buffered(CALLS_AT_ONCE);
        while let Some((vmid, answer)) = answers.next().await {
            match answer {
                Ok(guest) => guests.push(guest),
                // The source of a clone may be made by this very plan.
                Err(error) if error.reason() == ErrorReason::GuestNotFound => {}
                Err(error) if error.reason() == ErrorReason::NotGranted => {
                    let message = format!("guest {vmid} is judged by the plan alone");
                    warnings.push(
                        WarningCode::GuestNotDescribed
                            .warning(message)
                            .hint(error.message()),
                    );
                }
                Err(error) => {
                    return Err(error
                        .hint("to judge by the plan alone, add --offline")
                        .into());
                }
            }
        }
    }
    warnings.iter().for_each(|warning| ctx.warn(warning));
    let mut findings = check::findings_under_run(&plan, &guests);
    let mut closing = None;
    if !is_under_run {
        let unserved = findings.len();
        findings = check::findings(&plan, &guests);
        closing = (findings.len() > unserved).then(|| WITH_RUN.to_owned());
    } else if let Some(status) = &status {
        findings.extend(check::refusals_of_run(ctx.client()?, status, &plan).await?);
    }
    findings.retain(|finding| !finding.is_lifted_by(token_has));
    let mut answer = json!({"findings": findings, "warnings": warnings, "cluster": ctx.cluster()});
    let missing = Vec::from_iter(findings.iter().flat_map(|it| it.missing.clone()));
    if let Some(client) = own.filter(|_| !missing.is_empty()) {
        let all = pvehatch_proto::v1::Error::lacking(&client.name, &missing);
        let lines = [&all.message].into_iter().chain(&all.hints);
        closing = Some(Vec::from_iter(lines.map(|it| render::one_line(it))).join("\n  "));
        answer["fix"] = all.fix.into();
    }
    ctx.name_cluster();
    ctx.show(&answer, || match findings.is_empty() {
        true => "Nothing found.".to_owned(),
        false => Vec::from_iter(findings.iter().map(render_finding).chain(closing)).join("\n\n"),
    });
    Ok(if findings.is_empty() {
        Exit::Success
    } else {
        Exit::Found
    })
}

fn render_finding(finding: &Finding) -> String {
    let code: &str = finding.code.into();
    let mut lines = vec![
        format!("{} [{code}]", finding.address)
            .trim_start()
            .to_owned(),
        format!("  {}", finding.message),
    ];
    lines.extend(finding.details.iter().map(|detail| format!("  {detail}")));
    lines.extend(finding.fixes.iter().map(|fix| format!("  fix: {fix}")));
    let lines: Vec<_> = lines.iter().map(|line| render::one_line(line)).collect();
    lines.join("\n")
}

async fn adopt(mut vmids: Vec<u32>, ctx: &Context) -> anyhow::Result<Exit> {
    vmids.sort_unstable();
    vmids.dedup();
    let client = ctx.client()?;
    let gather = |vmid| async move {
        let guest = remote::describe(client, vmid).await?;
        let (settings, warnings) = remote::export(client, guest.kind(), vmid).await?;
        warnings.iter().for_each(|warning| ctx.warn(warning));
        Ok::<_, Error>((guest, settings))
    };
    let guests: Vec<_> = stream::iter(vmids)
        .map(gather)
        .buffered(CALLS_AT_ONCE)
        .try_collect()
        .await?;
    let adopted = adopt::adopt(&guests);
    let warnings = adopted.iter().flat_map(|guest| &guest.warnings);
    warnings.for_each(|warning| ctx.warn(warning));
    ctx.show(&json!({"guests": adopted}), || {
        let blocks: Vec<&str> = adopted.iter().map(|guest| guest.hcl.trim_end()).collect();
        blocks.join("\n\n")
    });
    Ok(Exit::Success)
}

fn tidy(path: &Path, dry_run: bool, ctx: &Context) -> anyhow::Result<Exit> {
    if path == "-" {
        return Err(Error::invalid("tidy mends a file in place, and cannot read stdin").into());
    }
    let tidied = tidy::tidy(&read_input(path, MAX_FILE_BYTES)?);
    let tidied = tidied.map_err(|problem| unusable(path, "tidy", problem))?;
    if !dry_run && !tidied.mends.is_empty() {
        rewrite(path, &tidied.text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    tidied.warnings.iter().for_each(|warning| ctx.warn(warning));
    let answer = json!({"mends": tidied.mends, "dry_run": dry_run, "warnings": tidied.warnings});
    ctx.show(&answer, || {
        let place =
            |mend: &tidy::Mend| format!("{}:{}: {}", path.display(), mend.line, mend.address);
        let mut lines: Vec<_> = tidied
            .mends
            .iter()
            .map(|m| format!("{}: {}", place(m), m.message))
            .collect();
        if lines.is_empty() {
            let is_left =
                |it: &pvehatch_proto::v1::Warning| it.is(pvehatch_proto::WarningCode::NotMended);
            lines.push(match tidied.warnings.iter().any(is_left) {
                true => "Nothing was mended.".into(),
                false => "Nothing to mend.".into(),
            });
        } else if dry_run {
            lines.push("Dry run: the file is as it was.".into());
        }
        lines.join("\n")
    });
    Ok(Exit::Success)
}

/// By rename, so that a full disk cannot cost the file. A link stays a link.
fn rewrite(path: &Path, text: &str) -> std::io::Result<()> {
    let path = fs::canonicalize(path)?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft
        .as_file()
        .set_permissions(fs::metadata(&path)?.permissions())?;
    draft.as_file().sync_all()?;
    draft
        .persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}

async fn module(action: Action, change: &ChangeArgs, ctx: &Context) -> anyhow::Result<Exit> {
    let mut step = Step::from_env()?;
    match action {
        Action::Apply => {
            let mut warnings = step.keep_imported_disks(ctx.client()?).await;
            warnings.extend(step.bpg_warning());
            warnings.iter().for_each(|warning| ctx.warn(warning));
            ctx.change(step.manifest()?, change).await
        }
        Action::Drop => {
            let report = step.drop_option(ctx.client()?, change.dry_run).await?;
            Ok(ctx.reports(report.as_slice(), change.dry_run))
        }
        Action::Undo => {
            step.left_behind()
                .iter()
                .for_each(|warning| ctx.warn(warning));
            let report = step.undo(ctx.client()?, change.dry_run).await?;
            Ok(ctx.reports(report.as_slice(), change.dry_run))
        }
    }
}
