no preset: { new: { create: {} } }
the cloud preset:
  new: { create: { preset: cloud, storage: local }, name: app, disks: { scsi0: { image: "local:import/os.raw", size: 8M } } }
the cloud preset without the node's DNS:
  files: { /etc/resolv.conf: "" }
  new: { create: { preset: cloud, storage: local } }
the appliance preset:
  new: { create: { preset: appliance, storage: other }, disks: { scsi0: { image: "local:import/os.raw" } } }
the coreos preset:
  new:
    create: { preset: coreos }
    disks: { virtio0: { image: "local:import/os.raw", storage: local } }
    ignition: { content: '{"ignition":{"version":"3.4.0"}}' }
settings override a preset:
  new: { create: { preset: appliance }, bios: seabios, cores: 1, delete: [net0, scsihw] }
in a pool: { new: { create: { pool: lab } } }
in a pool outside the grant: { new: { create: { pool: admins } } }
on another node: { new: { create: { node: pve9 } } }
a disk without a storage: { new: { create: {}, disks: { scsi0: { size: 8M } } } }
a preset and a clone: { new: { create: { preset: cloud, clone: 200 } } }
without create: { new: { cores: 2 } }
an id outside the grant: { manifest: { vms: { 5000: { create: {} } } } }
another's VM: { vm: { create: { preset: cloud }, name: web } }
a container's id: { manifest: { vms: { 100: { create: {} } } } }
created already:
  given: { vms: { 150: { create: { preset: coreos }, name: app } } }
  new: { create: { preset: coreos }, name: app, memory: 4096 }
created under another name:
  given: { vms: { 150: { create: {}, name: app } } }
  new: { create: {}, name: other }
a copy of a VM: { new: { create: { clone: 200 } } }
a copy with settings:
  new: { create: { clone: 200, storage: other, pool: lab }, name: app, cores: 4, disks: { scsi0: { size: 128M } }, delete: [net0] }
a linked clone of a VM: { new: { create: { clone: 200, full: false } } }
a linked clone: { given: { vms: { 200: { template: true } } }, new: { create: { clone: 200 }, name: app } }
a full clone: { given: { vms: { 200: { template: true } } }, new: { create: { clone: 200, full: true }, name: app } }
a clone inherits what needs a grant:
  config: |
    affinity: 0-1
    args: -no-reboot
    cicustom: user=local:snippets/data.yaml
    hookscript: local:snippets/hook.sh
    hostpci0: 00:02.0
    net1: virtio=BC:24:11:00:02:01,bridge=vmbr1
    serial0: /dev/ttyUSB0
    usb0: host=10c4:ea60
    virtiofs0: share
  new: { create: { clone: 200 }, name: app }
a clone of a VM with a device: { config: "scsi1: /dev/sda", new: { create: { clone: 200 } } }
a clone of a locked VM: { config: "lock: backup", new: { create: { clone: 200 } } }
a clone of nothing: { new: { create: { clone: 900 } } }
a clone of a container: { new: { create: { clone: 100 } } }
a template and its clone:
  manifest: { vms: { 900: { create: { storage: local }, name: base, template: true, disks: { scsi0: { size: 8M } } } } }
  new: { create: { clone: 900 }, name: app, cores: 4 }
a template comes last: { vm: { template: true, cores: 4, disks: { scsi0: { size: 128M } } }, export: true }
a template of a running VM: { running: true, vm: { template: true } }
a template stays one: { given: { vms: { 200: { template: true } } }, vm: { template: false } }
an unfinished template: { config: "template: 1", vm: { template: true } }
