# Grant: --guests 142 --device '/dev/dri/*' --bind-root /srv/media --power
resource "pvehatch_container" "jellyfin" {
  vmid    = proxmox_virtual_environment_container.jellyfin.id
  restart = true

  # The container is destroyed next, so a restart would be wasted.
  restart_on_destroy = false

  devices = {
    gpu = { path = "/dev/dri/renderD128", group = "render" }
  }

  mounts = {
    media = { source = "/srv/media", target = "/mnt/media", read_only = true }
  }
}
