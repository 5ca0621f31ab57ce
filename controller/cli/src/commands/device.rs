//! `pvehatch device`.

use anyhow::Result;
use pvehatch_client::manifest::schema::{parse_octal, parse_vmid};
use pvehatch_client::{Connection, stub};
use pvehatch_proto::ShortName;
use pvehatch_proto::v1::device_service_client::DeviceServiceClient;
use pvehatch_proto::v1::manifest_service_client::ManifestServiceClient;
use pvehatch_proto::v1::{
    Container, ContainerDevice, ExportRequest, HostDevice, HostDeviceKind, ListDevicesRequest,
    Manifest,
};
use serde_json::json;

use crate::output::table;
use crate::{ChangeArgs, Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the devices that this client may pass through
    List {
        /// Ask only this node
        #[arg(long)]
        node: Option<String>,
    },
    /// Pass a device, a folder of devices or a set into a container
    Add(Add),
    /// Take a device out of a container, in whichever form it is there
    Remove {
        /// The container
        #[arg(value_parser = parse_vmid)]
        vmid: u32,
        /// A path beneath /dev, a set, or a slot such as dev0
        #[arg(value_parser = removable)]
        path: String,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Turn a container's raw device lines into slots, which never go stale
    ///
    /// A folder cannot take a slot, so its raw lines are brought up to date instead.
    Convert {
        /// The container
        #[arg(value_parser = parse_vmid)]
        vmid: u32,
        #[command(flatten)]
        change: ChangeArgs,
    },
}

#[derive(clap::Args)]
struct Add {
    /// The container
    #[arg(value_parser = parse_vmid)]
    vmid: u32,
    /// A path beneath /dev, or a set: tun, gpu, gpu:intel, gpu:amd, gpu:nvidia, coral or
    /// usb:VENDOR:PRODUCT
    path: String,
    #[command(flatten)]
    form: Form,
    /// Its owner in the container: a name or a number
    #[arg(long)]
    user: Option<String>,
    /// Its group in the container: a name or a number
    #[arg(long)]
    group: Option<String>,
    /// Its mode in the container, in octal [default for a new device: 0660]
    #[arg(long, value_parser = parse_octal)]
    mode: Option<u32>,
    /// Do not let the container write to it
    #[arg(long)]
    read_only: bool,
    /// Let the container write to a device that was read-only
    #[arg(long, conflicts_with = "read_only")]
    writable: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub(super) struct Form {
    /// Write raw lxc.* lines, and take no slot
    #[arg(long)]
    raw: bool,
    /// Take a slot, and convert raw lines that are there already
    #[arg(long, conflicts_with = "raw")]
    native: bool,
    /// Use this slot, and not the highest free one
    #[arg(long, conflicts_with = "raw", value_parser = slot)]
    slot: Option<String>,
}

impl Form {
    pub(super) fn raw(&self) -> Option<bool> {
        (self.raw || self.native).then_some(self.raw)
    }

    pub(super) fn key(self, label: &str) -> String {
        self.slot.unwrap_or_else(|| label.to_owned())
    }
}

pub(super) fn is_slot(text: &str, family: &str) -> bool {
    text.strip_prefix(family)
        .is_some_and(|it| it.parse::<u32>().is_ok())
}

fn slot(text: &str) -> Result<String, &'static str> {
    let valid = is_slot(text, "dev") || is_slot(text, "mp");
    valid
        .then(|| text.to_owned())
        .ok_or("slots look like dev0 or mp0")
}

/// `delete` takes other settings too, which this command must not remove.
fn removable(text: &str) -> Result<String, &'static str> {
    let starts = ["/dev/", "gpu:", "usb:"];
    let valid = matches!(text, "tun" | "gpu" | "coral")
        || is_slot(text, "dev")
        || starts.iter().any(|start| text.starts_with(start));
    (valid.then(|| text.to_owned())).ok_or("give a path beneath /dev, a set such as gpu, or a slot")
}

pub(super) fn manifest(vmid: u32, container: Container) -> Manifest {
    Manifest {
        containers: [(vmid, container)].into(),
        ..Manifest::default()
    }
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let mut container = Container::default();
    let (vmid, change) = match args.command {
        Command::List { node } => return list(ctx, node.as_deref()).await,
        Command::Add(add) => {
            let device = ContainerDevice {
                path: add.path,
                raw: add.form.raw(),
                user: add.user,
                group: add.group,
                mode: add.mode,
                optional: None,
                read_only: (add.read_only || add.writable).then_some(add.read_only),
            };
            container.devices.insert(add.form.key("device"), device);
            (add.vmid, add.change)
        }
        Command::Remove { vmid, path, change } => {
            container.delete.push(path);
            (vmid, change)
        }
        Command::Convert { vmid, change } => {
            container = converted(ctx, vmid).await?;
            (vmid, change)
        }
    };
    ctx.change(manifest(vmid, container), &change).await
}

async fn devices_of(node: Connection) -> pvehatch_client::Result<Vec<HostDevice>> {
    let mut stub = stub!(DeviceServiceClient, node);
    Ok(stub
        .list_devices(ListDevicesRequest {})
        .await?
        .into_inner()
        .devices)
}

async fn list(ctx: &Context, node: Option<&str>) -> Result<Exit> {
    let client = ctx.client()?;
    let (devices, failed) = match node {
        Some(_) => (client.on_node(node, devices_of).await?, Vec::new()),
        None => {
            let answers = client.on_every_node(devices_of).await?;
            let lists = answers.ok.into_iter().map(|(_, devices)| devices);
            (lists.flatten().collect(), answers.failed)
        }
    };
    ctx.show(&json!({ "devices": devices, "errors": failed }), || {
        if devices.is_empty() {
            return "This client's grant covers no device.".to_owned();
        }
        let heads = [
            "NODE",
            "KIND",
            "PATH",
            "SET",
            "HARDWARE",
            "USED BY",
            "STABLE PATH",
        ];
        table(heads, devices.iter().map(row))
    });
    Ok(ctx.failures(&failed))
}

fn row(device: &HostDevice) -> Vec<String> {
    let hardware = [device.vendor(), device.product(), device.id()];
    let hardware: Vec<&str> = hardware.into_iter().filter(|it| !it.is_empty()).collect();
    let mut users: Vec<String> = device.used_by.iter().map(u32::to_string).collect();
    users.extend(device.used_by_others.then(|| "others".to_owned()));
    vec![
        device.node.clone(),
        device.kind().short_name().to_owned(),
        device.path.clone(),
        device.set().to_owned(),
        hardware.join(" "),
        users.join(", "),
        device.stable_path().to_owned(),
    ]
}

/// The container's raw devices, each asked for as a slot unless it is a folder.
async fn converted(ctx: &Context, vmid: u32) -> Result<Container> {
    let client = ctx.client()?;
    let exported = client.export(&[vmid]).await?.manifest.unwrap_or_default();
    let mut devices = exported
        .containers
        .into_values()
        .next()
        .unwrap_or_default()
        .devices;

    let on_the_guests_node = |node: Connection| async move {
        // Only the guest's node answers this, which the client then follows.
        let request = ExportRequest { vmids: vec![vmid] };
        stub!(ManifestServiceClient, node).export(request).await?;
        devices_of(node).await
    };
    let listed = client.on_guest(vmid, on_the_guests_node).await?;
    let holds_devices = |path: &str| {
        listed
            .iter()
            .any(|it| it.path.starts_with(&format!("{path}/")))
    };
    let folders = Vec::from_iter(
        devices
            .values()
            .filter(|it| holds_devices(&it.path))
            .map(|it| format!("{}/", it.path)),
    );
    // Slots are named too, so that --restart covers an earlier conversion that is still pending.
    devices.retain(|key, device| {
        let path = &device.path;
        let found = listed
            .iter()
            .find(|it| it.path == *path || it.stable_path.as_ref() == Some(path));
        let stays = match found {
            _ if is_slot(key, "dev") || holds_devices(path) => None,
            _ if folders.iter().any(|it| path.starts_with(it)) => {
                Some("it lies in a folder that is passed through")
            }
            None if device.optional.is_some() => Some("it is no device that is on the node now"),
            Some(found)
                if device.optional == Some(true)
                    && matches!(found.kind(), HostDeviceKind::Serial | HostDeviceKind::Usb) =>
            {
                Some("it is optional and can be unplugged, and a slot is never optional")
            }
            _ => None,
        };
        if let Some(why) = stays {
            ctx.note(format!("{path} stays as it is: {why}"));
        }
        if holds_devices(path) {
            ctx.note(format!(
                "{path} stays raw: it is a folder; for slots, remove it and add its devices"
            ));
        }
        device.raw = Some(holds_devices(path));
        device.optional = None;
        stays.is_none()
    });
    Ok(Container {
        devices,
        ..Container::default()
    })
}
