# Fedora CoreOS. Make the config with: butane --strict config.bu > config.ign
images:
  fcos:
    url: https://builds.coreos.fedoraproject.org/prod/streams/stable/builds/42.20250705.3.0/x86_64/fedora-coreos-42.20250705.3.0-qemu.x86_64.qcow2.xz
    storage: local
vms:
  152:
    create: { preset: coreos }
    name: node1
    disks:
      scsi0: { image: fcos, storage: local-lvm, size: 20G }
    ignition: { file: config.ign }
