# A Debian cloud image, with a user, a key and a fixed address.
images:
  debian-13:
    url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
    checksum_file: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
    storage: local
vms:
  150:
    create: { preset: cloud }
    name: app
    disks:
      scsi0: { image: debian-13, storage: local-lvm, size: 16G }
    cloud_init:
      user: admin
      ssh_keys_file: id_ed25519.pub
      ip_configs:
        ipconfig0: { ip: 192.0.2.50/24, gateway: 192.0.2.1 }
