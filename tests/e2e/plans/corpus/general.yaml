# Each of these meets every recorded config of its kind.
container-slots:
  container:
    devices: { tun: { path: tun, raw: false }, gpu: { path: /dev/dri/renderD128, group: 104 } }
    mounts: { media: { source: /srv/media, target: /mnt/media, read_only: true } }
    features: { keyctl: true }
container-raw-lines:
  container:
    devices: { tun: { path: tun, raw: true } }
    idmap: { uids: [1000] }
container-removals:
  container:
    delete: [dev0, tun, gpu, /mnt/media, features, idmap, hookscript, "lxc.apparmor.profile: unconfined"]
vm-additions:
  vm:
    cores: 3
    nics: { net0: { vlan: 20 } }
    disks: { scsi7: { storage: local, size: 8M } }
    cloud_init: { user: admin, storage: local }
    ignition: { content: '{"ignition":{"version":"3.4.0"}}' }
vm-removals:
  vm:
    delete: [net0, scsi1, hostpci0, usb0, serial0, args, hookscript, affinity, ignition, cloud_init.user]
