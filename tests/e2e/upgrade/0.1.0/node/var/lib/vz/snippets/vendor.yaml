#cloud-config
packages: [qemu-guest-agent]
