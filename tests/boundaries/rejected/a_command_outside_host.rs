use pvehatch_host::{Command, Host, Tool};

fn engine(host: &Host) {
    let _ = host.run(&Command::new(Tool::Pct));
}

fn main() {}
