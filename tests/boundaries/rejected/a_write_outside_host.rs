use pvehatch_host::Host;
use pvehatch_pve::VolumeId;

fn engine(host: &Host, volume: &VolumeId) {
    let _ = host.write_snippet(volume, b"");
}

fn main() {}
