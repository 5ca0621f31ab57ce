//! The node's optional settings. `docs/settings.md` describes each key.

mod duration;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use pvehatch_host::image::ImageSettings;
use pvehatch_model::SETTINGS_PATH;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::toml_file::from_toml;
use pvehatch_pve::cluster::Members;
use serde::Deserialize;

const FORMAT: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    format: Option<u32>,
    /// Unset: port 8016 on every address.
    pub listen: Option<SocketAddr>,
    /// The addresses that clients should dial. Unset: the node's own.
    pub advertise: Vec<String>,
    /// Where clients reach pveproxy. Unset: 8006.
    pub api_port: Option<u16>,
    /// What plans call the cluster. Unset: its name in Proxmox, or a single node's own.
    cluster_name: Option<String>,
    pub certificates: Certificates,
    pub limits: Limits,
    pub images: ImageSettings,
    pub cloudinit: CloudInit,
    pub alerts: Alerts,
    pub metrics: Metrics,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Certificates {
    #[serde(deserialize_with = "duration::deserialize")]
    pub client_lifetime: Duration,
    #[serde(deserialize_with = "duration::deserialize")]
    pub node_lifetime: Duration,
}

impl Default for Certificates {
    fn default() -> Self {
        Self {
            client_lifetime: 365 * DAY,
            node_lifetime: 30 * DAY,
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: usize,
    pub anonymous_connections: usize,
    pub calls: usize,
    pub watches: usize,
    pub leases: usize,
    pub uploads: usize,
    pub workers: usize,
    pub commands: usize,
    pub tool_processes: usize,
    pub failed_enrolments_per_minute: u32,
    #[serde(deserialize_with = "duration::deserialize")]
    pub handshake_time: Duration,
    /// For a tool that copies no disk.
    #[serde(deserialize_with = "duration::deserialize")]
    pub tool_time: Duration,
}

impl Limits {
    fn that_is_zero(&self) -> Option<&'static str> {
        let counts = [
            ("connections", self.connections),
            ("anonymous_connections", self.anonymous_connections),
            ("calls", self.calls),
            ("watches", self.watches),
            ("leases", self.leases),
            ("uploads", self.uploads),
            ("workers", self.workers),
            ("commands", self.commands),
            ("tool_processes", self.tool_processes),
        ];
        counts
            .into_iter()
            .find_map(|(key, count)| (count == 0).then_some(key))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 512,
            anonymous_connections: 128,
            calls: 256,
            watches: 64,
            leases: 64,
            uploads: 8,
            workers: 16,
            commands: 32,
            tool_processes: 8,
            failed_enrolments_per_minute: 10,
            handshake_time: Duration::from_secs(10),
            tool_time: Duration::from_secs(5 * 60),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudInit {
    /// Pin endangered VMs without being asked.
    pub auto_pin: bool,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// Mail each alert to root, which enters Proxmox's notifications.
    pub mail: bool,
    pub webhooks: Vec<Webhook>,
}

impl Default for Alerts {
    fn default() -> Self {
        Self {
            mail: true,
            webhooks: Vec::new(),
        }
    }
}

/// Has no `Debug`, because both the URL and the token can be secrets.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: String,
    #[serde(default)]
    pub kind: WebhookKind,
    pub token: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookKind {
    #[default]
    Json,
    Ntfy,
    Gotify,
    Slack,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Unset: no metrics are served.
    pub listen: Option<SocketAddr>,
}

impl Settings {
    pub fn api_port(&self) -> u16 {
        self.api_port.unwrap_or(8006)
    }

    pub fn cluster_name(&self, members: &Members) -> String {
        let own = self.cluster_name.as_ref().or(members.cluster.as_ref());
        own.map_or_else(|| members.local.to_string(), String::clone)
    }

    pub fn load(root: &Path) -> Result<Self> {
        match std::fs::read(root.join(SETTINGS_PATH.trim_start_matches('/'))) {
            Ok(bytes) => Self::parse(&bytes),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(Error::io(format_args!("read {SETTINGS_PATH}"), error)),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause| Error::new(Reason::DamagedFile, format!("{SETTINGS_PATH}: {cause}"));
        let settings: Self = from_toml(bytes).map_err(damaged)?;
        if let Some(format) = settings.format.filter(|&format| format != FORMAT) {
            return Err(damaged(format!("format {format} needs a newer pvehatch")));
        }
        for (number, webhook) in (1..).zip(&settings.alerts.webhooks) {
            let url = url::Url::parse(&webhook.url);
            if !url.is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                return Err(damaged(format!(
                    "webhook {number} has no http or https URL"
                )));
            }
            let mut token = webhook.token.iter().flat_map(|token| token.bytes());
            if !token.all(|byte| byte.is_ascii_graphic()) {
                return Err(damaged(format!(
                    "the token of webhook {number} has a space or a character that is not ASCII"
                )));
            }
        }
        if let Some(name) = &settings.cluster_name {
            crate::trust::check_name("a cluster's name", name)
                .map_err(|it| damaged(format!("cluster_name: {it}")))?;
        }
        if let Some(key) = settings.limits.that_is_zero() {
            return Err(damaged(format!("limits.{key} must be at least 1")));
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Settings::parse(text.as_bytes()).err().unwrap().to_string()
    }

    #[test]
    fn a_setting_that_could_never_work_is_refused_at_once() {
        let webhook = "[[alerts.webhooks]]\nurl = 'https://example.org'\ntoken = 'secret…'";
        let token = refusal(webhook);
        assert!(
            token.contains("not ASCII") && !token.contains("secret"),
            "{token}"
        );
        assert!(refusal("[limits]\nuploads = 0").contains("limits.uploads"));
        assert!(refusal("[limits]\ntool_time = 300").contains("a time like 90s"));
    }

    #[test]
    fn keys_that_are_left_out_keep_their_defaults() {
        let text = b"\xEF\xBB\xBF[certificates]\r\nnode_lifetime = \"2d\"\r\n";
        let certificates = Settings::parse(text).unwrap().certificates;
        assert_eq!(certificates.node_lifetime, 2 * DAY);
        assert_eq!(certificates.client_lifetime, 365 * DAY);
    }

    #[test]
    fn an_unknown_key_is_named_with_its_line_but_without_its_value() {
        let error = refusal("[[alerts.webhooks]]\nurl = \"http://a\"\ntokn = \"hunter2\"\n");
        assert!(
            error.contains("line 3") && error.contains("tokn"),
            "{error}"
        );
        assert!(!error.contains("hunter2"));
    }

    #[test]
    fn a_newer_format_and_a_bad_webhook_are_refused() {
        assert!(refusal("format = 2").contains("newer pvehatch"));
        assert!(refusal("[[alerts.webhooks]]\nurl = \"file:///x\"").contains("webhook 1"));
    }
}
