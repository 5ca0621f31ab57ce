# What -generate-config-out and `pvehatch terraform tidy` lead to, without the default values.
resource "proxmox_virtual_environment_container" "media" {
  node_name    = "pve1"
  vm_id        = 142
  unprivileged = true

  operating_system {
    template_file_id = ""
    type             = "debian"
  }

  initialization {
    hostname = "media"
  }

  disk {
    datastore_id = "local-lvm"
    size         = 8
  }

  lifecycle {
    ignore_changes = [device_passthrough, mount_point]
  }
}
