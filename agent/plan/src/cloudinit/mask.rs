//! Hides secrets in seed text.
//!
//! A snippet can hold a secret anywhere, so a value is shown only under a key known to be harmless.

const MASK: &str = "********";
const MAX_LINE_CHARS: usize = 160;

const HARMLESS_KEYS: &[&str] = &[
    "address",
    "addresses",
    "dhcp4",
    "dhcp6",
    "disable_root",
    "expire",
    "fqdn",
    "gateway",
    "gateway4",
    "gateway6",
    "groups",
    "hostname",
    "locale",
    "lock_passwd",
    "mac_address",
    "macaddress",
    "manage_etc_hosts",
    "mtu",
    "name",
    "netmask",
    "package_update",
    "package_upgrade",
    "packages",
    "search",
    "set-name",
    "shell",
    "ssh_authorized_keys",
    "ssh_deletekeys",
    "ssh_pwauth",
    "timezone",
    "to",
    "type",
    "user",
    "users",
    "version",
    "via",
];

/// Top-level keys of cloud-config and network data that have harmless keys inside them.
const STRUCTURED_KEYS: &[&str] = &["chpasswd", "config", "ethernets", "network", "users"];

/// The first words of harmless lines in interfaces(5).
const HARMLESS_WORDS: &[&str] = &[
    "address",
    "auto",
    "dns-nameservers",
    "dns_nameservers",
    "dns_search",
    "gateway",
    "iface",
    "netmask",
];

/// One line for each line of `text`, without its line break.
pub(super) fn masked_lines(text: &str) -> Vec<String> {
    let first = text.lines().next().unwrap_or_default().trim_end();
    let is_yaml = first == "#cloud-config" || first.starts_with("version:") || first == "network:";
    let is_interfaces = first.starts_with("auto ");
    let mut yaml = Yaml::default();
    let masked = text
        .split_inclusive('\n')
        .enumerate()
        .map(|(number, line)| {
            let line = line.trim_end();
            let first_word = line.split_whitespace().next().unwrap_or_default();
            if line.is_empty() || number == 0 && line == "#cloud-config" {
                line.to_owned()
            } else if is_yaml {
                yaml.mask(line)
            } else if is_interfaces && HARMLESS_WORDS.contains(&first_word) && !line.contains('#') {
                line.to_owned()
            } else {
                MASK.to_owned()
            }
        });
    let printable = |c: char| if c.is_control() { '\u{FFFD}' } else { c };
    masked
        .map(|line| line.chars().take(MAX_LINE_CHARS).map(printable).collect())
        .collect()
}

#[derive(Default)]
struct Yaml<'a> {
    /// The keys that lead to the present line, with their columns.
    parents: Vec<(usize, &'a str)>,
    /// Lines indented beyond this column go on with a hidden value, whatever they look like.
    hidden_beyond: Option<usize>,
}

impl<'a> Yaml<'a> {
    fn mask(&mut self, line: &'a str) -> String {
        let content = line.trim_start_matches(' ');
        let indent = line.len() - content.len();
        if content.starts_with('#') || self.hidden_beyond.is_some_and(|column| indent > column) {
            return format!("{:indent$}{MASK}", "");
        }
        self.hidden_beyond = None;
        let item = content.strip_prefix("- ").map(str::trim_start);
        let rest = item.unwrap_or(content);
        let column = line.len() - rest.len();
        let lead = line.strip_suffix(rest).unwrap_or_default();
        self.parents
            .retain(|(start, _)| *start < indent || item.is_some() && *start == indent);

        let top = self.parents.first().map(|(_, key)| *key);
        let open = top.is_none_or(|top| STRUCTURED_KEYS.contains(&top));
        let entry = entry(rest).filter(|_| open);
        let (key, value) = match entry {
            Some((key, value)) => (Some(key), value),
            None => (
                self.parents
                    .last()
                    .map(|(_, key)| *key)
                    .filter(|_| item.is_some()),
                rest,
            ),
        };
        let harmless = key.is_some_and(|key| HARMLESS_KEYS.contains(&key))
            && (open || self.parents.len() == 1)
            && (entry.is_some() || top != Some("chpasswd"))
            && !value.contains(['{', '#', '|', '>', '&'])
            && !value.contains(": ")
            && !value.contains("://");
        if let Some((key, _)) = entry {
            self.parents.push((column, key));
        }
        if value.is_empty() || harmless {
            return line.to_owned();
        }
        self.hidden_beyond = Some(if entry.is_some() { column } else { indent });
        match entry {
            Some((key, _)) => format!("{lead}{key}: {MASK}"),
            None => format!("{lead}{MASK}"),
        }
    }
}

fn entry(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.split_once(':')?;
    let is_word = key
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    (is_word && (value.is_empty() || value.starts_with(' '))).then(|| (key, value.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_they_stand() {
        let config = "#cloud-config\nhostname: web\npassword: SECRET\n# SECRET\nchpasswd:\n  list: |\n    \
            name: SECRET\n    root:SECRET\n  users:\n  - root:SECRET\n  expire: False\nusers:\n  - name: bob\n    passwd: SECRET\n  \
            - {name: al, passwd: SECRET}\nruncmd:\n- tailscale up --authkey SECRET\n- name: SECRET\n\
            write_files:\n  - content: \"a\n      SECRET: b\"\npackages:\n- vim\n- https://u:SECRET@h/p.deb\n\
            fqdn: web # SECRET\ntoken:\n  SECRET\n";
        let script = "#!/bin/sh\nhostname: SECRET\naddress SECRET\n";
        let wifi = "version: 2\nwifis:\n  wlan0:\n    access-points:\n      home:\n        password: SECRET\n";
        let interfaces = "auto eth0\n  wpa-psk SECRET\n";
        for text in [config, script, wifi, interfaces] {
            let masked = masked_lines(text);
            assert_eq!(masked.len(), text.lines().count());
            assert!(!masked.concat().contains("SECRET"), "{masked:#?}");
        }
        let masked = masked_lines(config);
        for kept in [
            "hostname: web",
            "password: ********",
            "  expire: False",
            "  - name: bob",
            "- vim",
        ] {
            assert!(masked.contains(&kept.to_owned()), "{kept} in {masked:#?}");
        }
    }

    #[test]
    fn generated_network_data_is_shown_whole() {
        let text = "version: 1\nconfig:\n    - type: nameserver\n      address:\n      - '2001:db8::53'\n      \
            search:\n      - 'lab.example'\n";
        assert_eq!(masked_lines(text).join("\n"), text.trim_end());
    }

    #[test]
    fn control_characters_do_not_reach_a_terminal() {
        assert_eq!(
            masked_lines("#cloud-config\nhostname: \x1b[2Jx\n")[1],
            "hostname: \u{FFFD}[2Jx"
        );
    }
}
