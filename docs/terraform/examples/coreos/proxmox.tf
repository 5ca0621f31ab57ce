data "ct_config" "core" {
  strict = true
  content = yamlencode({
    variant = "fcos"
    version = "1.5.0"
    passwd = {
      users = [{ name = "core", ssh_authorized_keys = [trimspace(file("~/.ssh/id_ed25519.pub"))] }]
    }
  })
}

resource "proxmox_virtual_environment_vm" "core" {
  node_name = "pve1"
  vm_id     = 160
  name      = "core"

  # Ignition runs only at the first boot, which must wait for the config.
  started = false

  operating_system {
    type = "l26"
  }

  cpu {
    cores = 2
    type  = "host"
  }

  memory {
    dedicated = 2048
  }

  disk {
    interface    = "virtio0"
    datastore_id = "local-lvm"
    import_from  = pvehatch_image.coreos.volume_id
    size         = 20
  }

  network_device {
    bridge = "vmbr0"
  }

  # With Ignition's delivery = "cloud_init", ignore initialization in place of kvm_arguments.
  lifecycle {
    ignore_changes = [kvm_arguments, started]
  }
}
