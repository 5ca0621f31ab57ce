//! The variables by which bpg, Telmate's provider, Ansible and plain HTTPS clients find the front.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::proxy::matcher::Matcher;
use pvehatch_client::{Error, IdentitySource, Result};
use tempfile::TempDir;
use tokio::process::Command;

use crate::home::SeparateHome;
use crate::hosts::{API_PORT, OWN_NAME};
use crate::secret::{TOKEN_NAME, USER};
use crate::{Settings, Shared};

/// The user's own ways in, which would win over the front's or reach the node beside it.
const REMOVED: &str = "PROXMOX_VE_API_TOKEN PROXMOX_VE_AUTH_TICKET PROXMOX_VE_CSRF_PREVENTION_TOKEN \
    PROXMOX_VE_OTP PROXMOX_VE_SSH_PRIVATE_KEY PROXMOX_VE_SSH_AGENT PROXMOX_VE_SSH_AGENT_FORWARDING \
    PM_VE_API_TOKEN PM_VE_AUTH_TICKET PM_VE_OTP PM_VE_PASSWORD PM_VE_SSH_PASSWORD \
    PM_USER PM_PASS PM_OTP PM_OTP_PROMPT PROXMOX_OTP";

/// Each names a file of roots.
const ROOTS: [&str; 2] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"];
/// These win over those, in curl and in Ansible, and are set only if the user has set them.
const OWN_ROOTS: [&str; 2] = ["CURL_CA_BUNDLE", "PROXMOX_CA_PATH"];

pub struct Environment {
    variables: Vec<(&'static str, OsString)>,
    _roots: TempDir,
    _home: Option<SeparateHome>,
}

impl Environment {
    pub fn new(front: &Shared, settings: &Settings) -> Result<Self> {
        let (address, secret) = (front.address, front.secret.expose());
        let proxy = format!("http://pvehatch:{secret}@{address}");
        let own_exceptions = env::var("NO_PROXY").or_else(|_| env::var("no_proxy"));
        let exceptions = no_proxy(
            &own_exceptions.unwrap_or_default(),
            &Vec::from_iter(front.hosts.all()),
        );
        // An `api_token` in the HCL wins over the environment. The proxy then shows the secret for it.
        let endpoint = match settings.ticket {
            true => format!("https://{OWN_NAME}:{API_PORT}/"),
            false => format!("https://{address}/"),
        };
        let mut texts = vec![
            ("PVEHATCH_RUN", "1".to_owned()),
            ("HTTPS_PROXY", proxy.clone()),
            ("https_proxy", proxy.clone()),
            ("NO_PROXY", exceptions.clone()),
            ("no_proxy", exceptions),
            // bpg
            ("PROXMOX_VE_ENDPOINT", endpoint),
            ("PROXMOX_VE_USERNAME", USER.to_owned()),
            ("PROXMOX_VE_PASSWORD", secret.to_owned()),
            ("PROXMOX_VE_SSH_USERNAME", "root".to_owned()),
            ("PROXMOX_VE_SSH_PASSWORD", secret.to_owned()),
            ("PROXMOX_VE_SSH_SOCKS5_SERVER", address.to_string()),
            ("PROXMOX_VE_SSH_SOCKS5_USERNAME", "pvehatch".to_owned()),
            ("PROXMOX_VE_SSH_SOCKS5_PASSWORD", secret.to_owned()),
            // Telmate, which does not heed HTTPS_PROXY
            ("PM_API_URL", format!("https://{address}/api2/json")),
            ("PM_API_TOKEN_ID", format!("{USER}!{TOKEN_NAME}")),
            ("PM_API_TOKEN_SECRET", secret.to_owned()),
            ("PM_PROXY", proxy),
            // Ansible's community.proxmox
            ("PROXMOX_URL", format!("https://{address}")),
            // With its port, since PROXMOX_PORT would also apply to a literal `api_host`.
            ("PROXMOX_HOST", address.to_string()),
            ("PROXMOX_USER", USER.to_owned()),
            ("PROXMOX_PASSWORD", secret.to_owned()),
            ("PROXMOX_TOKEN_ID", TOKEN_NAME.to_owned()),
            ("PROXMOX_TOKEN_SECRET", secret.to_owned()),
        ];
        // Either wins over a password in the HCL.
        if settings.ticket {
            texts.push(("PROXMOX_VE_AUTH_TICKET", front.secret.ticket(USER)));
            texts.push(("PROXMOX_VE_CSRF_PREVENTION_TOKEN", "unused".to_owned()));
        } else {
            texts.push(("PROXMOX_VE_API_TOKEN", front.secret.token()));
        }
        // There Go reads only the system's own roots.
        if cfg!(any(windows, target_vendor = "apple")) {
            texts.extend(
                ["PROXMOX_VE_INSECURE", "PM_TLS_INSECURE"].map(|name| (name, "true".to_owned())),
            );
        }
        let mut variables: Vec<_> = texts
            .into_iter()
            .map(|(name, text)| (name, text.into()))
            .collect();

        // So that the provider and the modules reach the same cluster, and need no job token of their own.
        variables.push(front.client.identity_variable()?);

        let roots = tempfile::Builder::new().prefix("pvehatch-run-").tempdir();
        let roots = roots.map_err(|error| Error::io("make a temporary folder", &error))?;
        let system = system_roots();
        for name in ROOTS.into_iter().chain(OWN_ROOTS) {
            let own = env::var_os(name).filter(|path| !path.is_empty());
            if own.is_none() && OWN_ROOTS.contains(&name) {
                continue;
            }
            let mut bundle = match own.map(PathBuf::from) {
                Some(path) => fs::read(&path).map_err(|error| {
                    Error::io(
                        format!("read {}, which {name} names", path.display()),
                        &error,
                    )
                })?,
                None => system.clone().into_bytes(),
            };
            bundle.extend(format!("\n{}", front.authority.pem()).bytes());
            let path = roots.path().join(format!("{}.pem", name.to_lowercase()));
            fs::write(&path, bundle)
                .map_err(|error| Error::io(format!("write {}", path.display()), &error))?;
            variables.push((name, path.into()));
        }

        let home = settings.separate_home.then(SeparateHome::new).transpose()?;
        variables.extend(home.iter().map(SeparateHome::variable));
        Ok(Self {
            variables,
            _roots: roots,
            _home: home,
        })
    }

    pub fn apply(&self, command: &mut Command) {
        for name in REMOVED
            .split_ascii_whitespace()
            .chain(IdentitySource::VARIABLES)
        {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned());
    }
}

fn system_roots() -> String {
    let pem = |der| {
        let text = BASE64_STANDARD.encode(der);
        let lines: Vec<_> = text
            .as_bytes()
            .chunks(64)
            .map(String::from_utf8_lossy)
            .collect();
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        )
    };
    rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(pem)
        .collect()
}

/// The user's exceptions, less those that would hide the cluster from the front. The front still
/// heeds all of them when it tunnels.
fn no_proxy(own: &str, cluster: &[&String]) -> String {
    let hides_cluster = |entry: &str| {
        // Go allows a port, and `*.` before a domain.
        let entry = entry.strip_suffix(":8006").unwrap_or(entry);
        let entry = entry.strip_prefix("*.").unwrap_or(entry);
        let matcher = Matcher::builder()
            .all("http://proxy.invalid")
            .no(entry)
            .build();
        let urls = cluster.iter().map(|host| match host.contains(':') {
            true => format!("https://[{host}]"),
            false => format!("https://{host}"),
        });
        entry == "*"
            || urls
                .filter_map(|url| url.parse().ok())
                .any(|url| matcher.intercept(&url).is_none())
    };
    let kept = own
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty() && !hides_cluster(entry));
    Vec::from_iter(kept.chain(["127.0.0.1", "localhost"])).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exceptions_that_hide_the_cluster_are_dropped() {
        let cluster = ["192.0.2.10", "pve1.lab.example", "2001:db8::1"].map(String::from);
        let own = "192.0.2.0/24, .lab.example,*.example,git.example,198.51.100.0/24,*,2001:db8::/32,192.0.2.10:8006";
        assert_eq!(
            no_proxy(own, &Vec::from_iter(&cluster)),
            "git.example,198.51.100.0/24,127.0.0.1,localhost"
        );
    }
}
