terraform {
  required_providers {
    pvehatch = { source = "pvehatch.internal/pvehatch/pvehatch" }
  }
}

resource "pvehatch_container" "media" {
  vmid     = 100
  devices  = { tun = { path = "/dev/net/tun" } }
  mounts   = { media = { source = "/srv/media", target = "/mnt/media", read_only = true } }
  features = { keyctl = true }
}

resource "pvehatch_cloudinit_pin" "web" {
  vmid        = 200
  nameservers = ["192.0.2.99"]
}

resource "pvehatch_snippet" "vendor" {
  name    = "vendor.yaml"
  storage = "local"
  content = "#cloud-config\npackages: [qemu-guest-agent]\n"
}

resource "pvehatch_image" "disk" {
  name    = "disk"
  storage = "local"
  file    = "disk.img"
}

resource "pvehatch_vm" "core" {
  vmid     = 201
  name     = "core"
  create   = { storage = "local" }
  disks    = { scsi0 = { image = pvehatch_image.disk.volume_id } }
  ignition = { content = jsonencode({ ignition = { version = "3.4.0" } }) }
}
