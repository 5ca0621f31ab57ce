module "c" {
  source = "/usr/share/pvehatch/terraform/modules/container"
  vmid = 100
  settings = { idmap = { uids = [1000] } }
}
module "s" {
  source = "/usr/share/pvehatch/terraform/modules/snippet"
  name = "mod.yaml"
  storage = "local"
  content = "#cloud-config\n"
}
