//! `pvehatch identity`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use pvehatch_client::{Identity, IdentitySource, IssueOptions, KnownNode};
use pvehatch_proto::time::parse_duration;
use pvehatch_proto::{NODE_TLS_NAME, WarningCode};
use serde::Serialize;

use crate::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the client's name, when its certificate expires and the nodes that it knows
    Show,
    /// Get a fresh certificate now, which otherwise happens by itself when it is due
    Renew,
    /// Print a further identity of this client, for PVEHATCH_IDENTITY. It is a secret
    ///
    /// It is no wider than this one, ends no later than this one's certificate, and is revoked with it.
    Issue(IssueArgs),
    /// Write the identity as PEM files, for grpcurl and other gRPC clients
    Export {
        /// The folder for ca.pem, client.pem and client-key.pem
        folder: PathBuf,
    },
}

#[derive(clap::Args)]
struct IssueArgs {
    /// How long it lasts: 15m, 1h, 30d
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    ttl: Duration,
    /// Let it plan all that the client may apply, but change nothing
    #[arg(long)]
    read_only: bool,
    /// Its name in the audit log, after this identity's own [default: a random one]
    #[arg(long)]
    name: Option<String>,
    /// Show what it would be, and issue nothing
    #[arg(long)]
    dry_run: bool,
}

/// An identity without its secrets.
#[derive(Serialize)]
pub struct Summary<'a> {
    client: &'a str,
    identity: String,
    cluster: Option<&'a str>,
    path: Option<String>,
    expire_time: Option<jiff::Timestamp>,
    nodes: &'a [KnownNode],
}

impl<'a> Summary<'a> {
    pub fn of(identity: &'a Identity, source: &IdentitySource) -> Self {
        Self {
            client: identity.client(),
            identity: identity.name().unwrap_or_else(|| "default".to_owned()),
            cluster: identity.cluster(),
            path: matches!(source, IdentitySource::File(_)).then(|| source.to_string()),
            expire_time: identity.expire_time(),
            nodes: identity.nodes(),
        }
    }

    fn text(&self, source: &IdentitySource) -> String {
        let expiry = self.expire_time.map_or("unknown".to_owned(), |time| {
            time.strftime("%F %R UTC").to_string()
        });

        let mut text = format!(
            "client   {}\nidentity {}\nfrom     {source}\nexpires  {expiry}",
            self.client, self.identity
        );
        for node in self.nodes {
            let addresses = Vec::from_iter(node.all_addresses().map(String::as_str));
            text += &format!("\nnode     {} at {}", node.name, addresses.join(", "));
        }
        text
    }
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let client = ctx.client()?;
    let identity = match args.command {
        Command::Show => client.identity(),
        Command::Renew => client.renew().await?,
        Command::Issue(args) => return issue(args, ctx).await,
        Command::Export { folder } => {
            let identity = client.identity();
            let files = identity.write_pem_files(&folder)?;
            let address = identity
                .nodes()
                .iter()
                .flat_map(KnownNode::all_addresses)
                .next();
            ctx.show(&files, || {
                format!(
                    "grpcurl -cacert {:?} -cert {:?} -key {:?} -authority {NODE_TLS_NAME} {} list",
                    files.ca_certificates,
                    files.certificate,
                    files.key,
                    address.map_or("HOST:PORT", String::as_str),
                )
            });
            return Ok(Exit::Success);
        }
    };
    let summary = Summary::of(&identity, client.identity_source());
    ctx.show(&summary, || summary.text(client.identity_source()));
    Ok(Exit::Success)
}

async fn issue(
    IssueArgs {
        ttl,
        read_only,
        name,
        dry_run,
    }: IssueArgs,
    ctx: &Context,
) -> Result<Exit> {
    let options = IssueOptions {
        name: name.unwrap_or_default(),
        lifetime: ttl,
        read_only,
        dry_run,
    };
    let client = ctx.client()?;
    let (own, issued) = (client.identity(), client.issue_identity(&options).await?);
    let end = issued.expire_time.unwrap_or_default();
    // A job's certificate lasts an hour, so it could never give quite that.
    let is_shortened = jiff::Timestamp::now()
        .checked_add(ttl.saturating_sub(Duration::from_secs(60)))
        .is_ok_and(|it| end < it);
    if is_shortened && own.expire_time() == Some(end) {
        ctx.warn(
            &WarningCode::IdentityShortened
                .warning("it ends sooner than was asked, when this identity's certificate does"),
        );
    }
    let access = if issued.read_only { "read-only " } else { "" };
    let told = format!(
        "the {access}identity {:?} of client {:?}, until {}",
        issued.name,
        own.client(),
        end.strftime("%F %R UTC")
    );
    let word = issued.identity.as_ref().map(Identity::reveal);
    let result = serde_json::json!({
        "dry_run": dry_run, "client": own.client(), "name": issued.name, "read_only": issued.read_only,
        "expire_time": end, "identity": word,
    });
    ctx.show(&result, || match word {
        Some(word) => {
            ctx.note(format!("issued {told}"));
            word
        }
        None => format!("would issue {told}"),
    });
    Ok(Exit::Success)
}
