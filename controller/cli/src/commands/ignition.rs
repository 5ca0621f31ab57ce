//! `pvehatch ignition`.

use std::path::PathBuf;

use anyhow::Context as _;
use pvehatch_client::Content;
use pvehatch_client::manifest::schema::parse_vmid;
use pvehatch_proto::text;
use pvehatch_proto::v1::{IgnitionDelivery, IgnitionOs, Manifest, Vm, VmIgnition};

use crate::{ChangeArgs, Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give a VM an Ignition config for its first boot
    Set {
        /// The VM's id
        #[arg(value_parser = parse_vmid)]
        vmid: u32,
        /// The config as JSON, or - for stdin. Translate a Butane file with `butane` first
        file: PathBuf,
        /// The system that reads it
        #[arg(long, value_enum, default_value_t)]
        os: Os,
        /// For proxmoxve images: deliver it on the cloud-init drive, from a snippet on this storage
        #[arg(long, value_name = "STORAGE")]
        cloud_init: Option<String>,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Take a VM's Ignition config away, and delete it unless a snapshot or a clone has it
    Remove {
        /// The VM's id
        #[arg(value_parser = parse_vmid)]
        vmid: u32,
        #[command(flatten)]
        change: ChangeArgs,
    },
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Os {
    /// Fedora CoreOS and its relatives
    #[default]
    Coreos,
    /// Flatcar Container Linux
    Flatcar,
}

pub async fn run(args: Args, ctx: &Context) -> anyhow::Result<Exit> {
    let mut vm = Vm::default();
    let (vmid, change) = match args.command {
        Command::Set {
            vmid,
            file,
            os,
            cloud_init,
            change,
        } => {
            let content = String::from_utf8(Content::IGNITION.read(&file)?);
            let content = match content {
                Ok(text) if !text.contains('\0') => Ok(text),
                Ok(text) => text::decode(text.as_bytes()),
                Err(error) => text::decode(error.as_bytes()),
            };
            let os = match os {
                Os::Coreos => IgnitionOs::Coreos,
                Os::Flatcar => IgnitionOs::Flatcar,
            };
            vm.ignition = Some(VmIgnition {
                content: content.with_context(|| format!("cannot read {}", file.display()))?,
                os: Some(os.into()),
                delivery: cloud_init
                    .as_ref()
                    .map(|_| IgnitionDelivery::CloudInit.into()),
                storage: cloud_init,
            });
            (vmid, change)
        }
        Command::Remove { vmid, change } => {
            vm.delete.push("ignition".to_owned());
            (vmid, change)
        }
    };
    let manifest = Manifest {
        vms: [(vmid, vm)].into(),
        ..Manifest::default()
    };
    ctx.change(manifest, &change).await
}
