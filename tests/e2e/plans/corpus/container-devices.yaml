nothing named: { container: {}, export: true }
a label takes the highest slot: { container: { devices: { tun: { path: /dev/net/tun } } } }
a slot with every option:
  container: { devices: { dev0: { path: /dev/kvm, user: 1000, group: 44, mode: 0666, read_only: true } } }
  export: true
owners by name: { container: { devices: { gpu: { path: /dev/dri/renderD128, user: root, group: render } } } }
an unknown group: { container: { devices: { gpu: { path: /dev/kvm, group: nobody-here } } } }
a name without a readable root:
  config: "rootfs: local:100/vm-100-disk-0.raw,size=8G"
  container: { devices: { gpu: { path: /dev/kvm, group: render } } }
a slot that is met:
  config: "dev0: path=/dev/kvm,mode=0660,gid=44"
  container: { devices: { dev0: { path: /dev/kvm, group: 44, mode: 0660 } } }
a label finds its slot and keeps other options:
  config: "dev3: /dev/kvm,gid=44,deny-write=1"
  container: { devices: { kvm: { path: /dev/kvm, mode: 0600, read_only: false } } }
a slot gets another device: { config: "dev0: /dev/kvm,gid=44", container: { devices: { dev0: { path: tun } } } }
a device that is in another slot: { config: "dev1: /dev/kvm", container: { devices: { dev0: { path: /dev/kvm } } } }
one device twice: { container: { devices: { a: { path: tun }, b: { path: /dev/net/tun } } } }
every gpu: { container: { devices: { gpu: { path: gpu, group: render } } } }
the intel gpu: { container: { devices: { gpu: { path: "gpu:intel" } } } }
the nvidia gpu raw: { container: { devices: { gpu: { path: "gpu:nvidia", raw: true } } }, export: true }
an absent gpu: { container: { devices: { gpu: { path: "gpu:amd" } } } }
a set in one slot: { container: { devices: { dev0: { path: "gpu:nvidia" } } } }
a coral: { container: { devices: { coral: { path: coral } } } }
a usb serial stick: { container: { devices: { zigbee: { path: "usb:10c4:ea60", group: dialout } } } }
a usb device without a port: { container: { devices: { tpu: { path: "usb:1a6e:089a" } } } }
an unstable name: { container: { devices: { zigbee: { path: /dev/ttyUSB0 } } } }
a name by path: { container: { devices: { gpu: { path: "/dev/dri/by-path/pci-0000:00:02.0-render" } } } }
a disk by its link: { container: { devices: { disk: { path: /dev/disk/by-id/ata-data } } } }
a disk under a wildcard: { container: { devices: { disk: { path: /dev/sdb } } } }
memory under a wildcard: { container: { devices: { mem: { path: /dev/mem } } } }
a missing device: { container: { devices: { x: { path: /dev/absent } } } }
a path outside dev: { container: { devices: { x: { path: /etc/passwd } } } }
a raw device: { container: { devices: { tun: { path: tun, raw: true } } }, export: true }
a raw device with an owner: { container: { devices: { tun: { path: tun, raw: true, group: 44 } } } }
a folder: { container: { devices: { dri: { path: /dev/dri } } } }
a folder in a slot: { container: { devices: { dri: { path: /dev/dri, raw: false } } } }
raw lines go before a snapshot:
  config: "parent: old\n\n[old]\narch: amd64\nsnaptime: 1"
  container: { devices: { tun: { path: tun, raw: true } } }
a slot becomes raw: { config: "dev0: /dev/net/tun", container: { devices: { tun: { path: tun, raw: true } } } }
raw lines become a slot:
  config: |
    lxc.cgroup2.devices.allow: c 10:200 rwm
    lxc.mount.entry: /dev/net/tun dev/net/tun none bind,create=file
  container: { devices: { tun: { path: tun, raw: false } } }
raw lines keep their form:
  config: |
    lxc.cgroup2.devices.allow: c 10:200 rwm
    lxc.mount.entry: /dev/net/tun dev/net/tun none bind,create=file
  container: { devices: { tun: { path: tun } } }
a stale rule is reported:
  config: |
    lxc.cgroup2.devices.allow: c 511:0 rwm
    lxc.mount.entry: /dev/nvidia-uvm dev/nvidia-uvm none bind,optional,create=file
  container: {}
  export: true
a stale rule is renewed:
  config: |
    lxc.cgroup2.devices.allow: c 511:0 rwm
    lxc.mount.entry: /dev/nvidia-uvm dev/nvidia-uvm none bind,optional,create=file
  container: { devices: { uvm: { path: /dev/nvidia-uvm, raw: true } } }
a shared rule outlives one device:
  config: |
    lxc.cgroup2.devices.allow: c 226:* rwm
    lxc.mount.entry: /dev/dri/card0 dev/dri/card0 none bind,optional,create=file
    lxc.mount.entry: /dev/dri/renderD128 dev/dri/renderD128 none bind,optional,create=file
  container: { delete: [/dev/dri/card0] }
a device that its folder still exposes:
  config: |
    dev0: /dev/dri/card0
    lxc.cgroup2.devices.allow: c 226:* rwm
    lxc.mount.entry: /dev/dri dev/dri none bind,optional,create=dir
  container: { delete: [/dev/dri/card0] }
delete a slot, a path and what is absent:
  config: "dev0: /dev/kvm\ndev1: /dev/net/tun"
  container: { delete: [dev0, /dev/net/tun, dev9, /dev/ttyUSB0] }
delete a set in both forms:
  config: |
    dev0: /dev/dri/renderD128
    lxc.cgroup2.devices.allow: c 195:0 rwm
    lxc.mount.entry: /dev/nvidia0 dev/nvidia0 none bind,optional,create=file
  container: { delete: [gpu] }
delete options:
  config: "dev0: /dev/kvm,uid=1,gid=44,mode=0666,deny-write=1"
  container: { delete: [dev0.user, dev0.group, dev0.mode, dev0.read_only] }
delete an unplugged device: { config: "dev0: /dev/ttyACM7", container: { delete: [dev0] } }
an unplugged device stays: { config: "dev0: /dev/ttyACM7", container: { devices: { tun: { path: tun } } } }
deleted and named:
  config: "dev0: /dev/kvm,gid=44,mode=0666"
  container: { devices: { dev0: { path: /dev/kvm, group: 44 } }, delete: [dev0] }
a pending device is met:
  config: "\n[pve:pending]\ndev0: /dev/kvm"
  container: { devices: { kvm: { path: /dev/kvm } } }
a pending removal is taken back:
  config: "dev0: /dev/kvm\n\n[pve:pending]\ndelete: dev0"
  running: true
  container: { devices: { dev0: { path: /dev/kvm } } }
running, a slot is hot-plugged and the rest waits:
  config: "dev0: /dev/ttyUSB0"
  running: true
  container: { devices: { kvm: { path: /dev/kvm }, tun: { path: tun, raw: true } }, delete: [dev0] }
running, with a restart:
  running: true
  restart: true
  container: { devices: { tun: { path: tun, raw: true } } }

an optional device: { container: { devices: { d: { path: /dev/net/tun, optional: true } } } }
