# Home Assistant OS, with a Zigbee stick.
images:
  haos:
    url: https://github.com/home-assistant/operating-system/releases/download/16.0/haos_ova-16.0.qcow2.xz
    storage: local
vms:
  151:
    create: { preset: appliance }
    name: home
    memory: 4096
    agent: true
    onboot: true
    disks:
      scsi0: { image: haos, storage: local-lvm, size: 32G }
    usb:
      usb0: { host: "1a86:55d4" }
