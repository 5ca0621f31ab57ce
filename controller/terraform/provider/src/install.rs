//! Puts the provider where Terraform and OpenTofu look without any configuration.

use std::env::{self, consts};
use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use pvehatch_terraform::PROVIDER_SOURCE;

pub const PROGRAM: &str = env!("CARGO_PKG_NAME");

/// Returns what to tell the user.
pub fn install(mirror: Option<PathBuf>) -> anyhow::Result<String> {
    let mirror = mirror
        .or_else(default_mirror)
        .context("this user has no home folder: name the mirror with --mirror")?;
    let version = env!("CARGO_PKG_VERSION");
    let folder = mirror.join(PROVIDER_SOURCE).join(version).join(platform());
    // A lock file's hash covers the name, so it must be the one in the registry's archives.
    let target = folder.join(format!("{PROGRAM}_v{version}{}", consts::EXE_SUFFIX));
    // By rename, because a Terraform may be running the old copy.
    let copy = || {
        fs::create_dir_all(&folder)?;
        let draft = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
        fs::copy(env::current_exe()?, &draft)?;
        draft.persist(&target).map_err(|failure| failure.error)
    };
    copy().with_context(|| format!("cannot write {}", target.display()))?;
    Ok(format!(
        r#"Installed {}

Add this to your configuration, and run `terraform init` or `tofu init`:

terraform {{
  required_providers {{
    pvehatch = {{ source = "{PROVIDER_SOURCE}" }}
  }}
}}
"#,
        target.display()
    ))
}

fn default_mirror() -> Option<PathBuf> {
    let folder = match consts::OS {
        "windows" => PathBuf::from(env::var_os("APPDATA")?).join("terraform.d"),
        _ => env::home_dir()?.join(".terraform.d"),
    };
    Some(folder.join("plugins"))
}

/// This platform as Go names it.
fn platform() -> String {
    let os = match consts::OS {
        "macos" => "darwin",
        other => other,
    };
    let architecture = match consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{os}_{architecture}")
}
