resource "proxmox_virtual_environment_vm" "home" {
  node_name = "pve1"
  vm_id     = 150
  name      = "home"
  machine   = "q35"
  bios      = "ovmf"

  operating_system {
    type = "l26"
  }

  cpu {
    cores = 2
    type  = "host"
  }

  memory {
    dedicated = 4096
  }

  efi_disk {
    datastore_id = "local-lvm"
    type         = "4m"
  }

  disk {
    interface    = "scsi0"
    datastore_id = "local-lvm"
    import_from  = pvehatch_image.haos.volume_id
    size         = 32
  }

  network_device {
    bridge = "vmbr0"
  }

  lifecycle {
    ignore_changes = [usb]
  }
}
