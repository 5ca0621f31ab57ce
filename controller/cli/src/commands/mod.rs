//! One module for each command.

mod cloudinit;
mod context;
mod device;
mod disk;
mod doctor;
mod exec;
mod file;
mod generate;
mod guest;
mod identity;
mod ignition;
mod image;
mod join;
mod log;
mod manifest;
mod mount;
mod run;
mod snippet;
mod status;
mod stored;
mod terraform;
mod watch;

use anyhow::Result;

pub use self::join::mask_invites;
use crate::{Context, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Trade an invite for this machine's identity
    Join(join::Args),
    /// Run Terraform, Ansible or any client of Proxmox's API as it is, without root
    Run(run::Args),
    /// Show the nodes, this client's grant and its guests
    Status,
    /// Show what applying a manifest would change
    Plan(manifest::PlanArgs),
    /// Bring guests and files to the state that a manifest describes
    Apply(manifest::ApplyArgs),
    /// Print the settings of existing guests as a manifest
    Export(manifest::ExportArgs),
    /// Follow the alerts of every node
    Watch(watch::Args),
    /// Show who changed what, from the audit log of every node
    Log(log::Args),
    /// Look for problems, and say how to fix each
    Doctor(doctor::Args),
    /// Pass host devices into containers
    Device(device::Args),
    /// Bind host folders into containers, and choose what is backed up
    Mount(mount::Args),
    /// Store disk images on a node
    Image(image::Args),
    /// Import a disk image into a VM
    Disk(disk::Args),
    /// Store snippets on a node
    Snippet(snippet::Args),
    /// Give a VM an Ignition config
    Ignition(ignition::Args),
    /// Keep VMs from getting a new cloud-init identity by accident
    Cloudinit(cloudinit::Args),
    /// Start, shut down, restart or unlock a guest
    Guest(guest::Args),
    /// Run a command in a container
    Exec(exec::Args),
    /// Copy a file into or out of a container
    File(file::Args),
    /// Work safely beside Terraform's bpg/proxmox provider
    Terraform(terraform::Args),
    /// Show, renew or export this machine's identity, or issue another
    Identity(identity::Args),
    /// List the clusters that this machine has joined, and choose one
    Context(context::Args),
    /// Print the completion script for a shell
    Completions(generate::CompletionsArgs),
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Man(generate::ManArgs),
}

pub async fn run(command: Command, ctx: &Context) -> Result<Exit> {
    match command {
        Command::Join(args) => join::run(args, ctx).await,
        Command::Run(args) => run::run(args, ctx).await,
        Command::Status => status::run(ctx).await,
        Command::Plan(args) => manifest::plan(args, ctx).await,
        Command::Apply(args) => manifest::apply(args, ctx).await,
        Command::Export(args) => manifest::export(args, ctx).await,
        Command::Watch(args) => watch::run(args, ctx).await,
        Command::Log(args) => log::run(args, ctx).await,
        Command::Context(args) => context::run(args, ctx),
        Command::Doctor(args) => doctor::run(args, ctx).await,
        Command::Device(args) => device::run(args, ctx).await,
        Command::Mount(args) => mount::run(args, ctx).await,
        Command::Image(args) => image::run(args, ctx).await,
        Command::Disk(args) => disk::run(args, ctx).await,
        Command::Snippet(args) => snippet::run(args, ctx).await,
        Command::Ignition(args) => ignition::run(args, ctx).await,
        Command::Cloudinit(args) => cloudinit::run(args, ctx).await,
        Command::Guest(args) => guest::run(args, ctx).await,
        Command::Exec(args) => exec::run(args, ctx).await,
        Command::File(args) => file::run(args, ctx).await,
        Command::Terraform(args) => terraform::run(args, ctx).await,
        Command::Identity(args) => identity::run(args, ctx).await,
        Command::Completions(args) => Ok(generate::completions(&args, ctx)),
        Command::Man(args) => generate::man(&args),
    }
}
