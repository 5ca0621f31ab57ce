#cloud-config
