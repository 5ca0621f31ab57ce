# A template, a linked clone of it, and a full clone with a second disk.
images:
  debian-13:
    url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
    checksum_file: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
    storage: local
vms:
  900:
    create: { preset: cloud }
    name: debian-13
    disks:
      scsi0: { image: debian-13, storage: local-lvm }
    cloud_init: { user: admin, ssh_keys_file: id_ed25519.pub }
    template: true
  153:
    create: { clone: 900 }
    name: web1
    disks:
      scsi0: { size: 16G }
  154:
    create: { clone: 900, full: true }
    name: db1
    cores: 4
    memory: 8192
    disks:
      scsi1: { storage: local-lvm, size: 100G, discard: true }
