//! Which keys of a guest's config a manifest's entries stand for.

use pvehatch_proto::v1::GuestKind;
use pvehatch_pve::fields::{Group, Setting};
use pvehatch_pve::keys::{self, Row};
use serde_json::Value;

use super::{Settings, entries};

/// One entry of a manifest as a line of the config, as far as that decides who may write it.
pub(super) struct Line {
    /// The manifest keys that lead to the entry.
    pub path: Vec<String>,
    pub key: String,
    pub value: String,
}

impl Line {
    fn new(path: &[&str], key: &str, value: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|name| name.to_string()).collect(),
            key: key.into(),
            value: value.into(),
        }
    }
}

pub(super) fn lines(settings: &Settings) -> Vec<Line> {
    let all = Value::Object(settings.keys.clone());
    let named = |path: &[&str]| {
        let value = path.iter().fold(&all, |value, name| &value[name]);
        (!value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())).then_some(value)
    };
    let mut lines = Vec::new();
    for setting in plain_settings(settings.kind) {
        if let Some(value) = named(&setting.path()) {
            let value = setting.write(None, Some(text(value))).unwrap_or_default();
            lines.push(Line::new(&setting.path(), setting.key(), value));
        }
    }
    let whole = |path: &[&str], key| named(path).map(|_| Line::new(path, key, ""));
    if settings.kind == GuestKind::Container {
        for (map, slot, source) in [("devices", "dev0", "path"), ("mounts", "mp0", "source")] {
            lines.extend(entries(&all[map]).map(|(name, entry)| {
                let key = if entry["raw"] == true {
                    "lxc.mount.entry"
                } else {
                    slot
                };
                Line::new(
                    &[map, name],
                    key,
                    entry[source].as_str().unwrap_or_default(),
                )
            }));
        }
        lines.extend(whole(&["idmap"], "lxc.idmap"));
        lines.extend(whole(&["lxc"], "lxc"));
        return lines;
    }
    lines.extend(whole(&["cloud_init", "ssh_keys_file"], "sshkeys"));
    lines.extend(whole(&["template"], "template"));
    for key in part_keys(&all) {
        let Some(group) = Group::of_key(&key) else {
            continue;
        };
        if let Some(part) = named(&group.path(&key)) {
            lines.push(Line::new(
                &group.path(&key),
                &key,
                part_value(group, &key, part),
            ));
        }
    }
    lines
}

/// Where a manifest sets a config key, or one property of it.
pub(crate) fn manifest_path(
    kind: GuestKind,
    key: &str,
    property: Option<&str>,
) -> Option<Vec<String>> {
    let is_it = |it: &Setting| it.key() == key && property.is_none_or(|name| it.name() == name);
    let plain = plain_settings(kind).find(is_it);
    let path = match (&plain, kind, key) {
        (Some(setting), ..) => setting.path(),
        (_, GuestKind::Container, "dev0") => vec!["devices", key],
        (_, GuestKind::Container, "mp0") => vec!["mounts", "data"],
        (_, GuestKind::Container, "lxc.idmap") => vec!["idmap"],
        _ => Group::of_key(key)?.path(key),
    };
    Some(path.into_iter().map(Into::into).collect())
}

/// The settings that are in no slot.
fn plain_settings(kind: GuestKind) -> impl Iterator<Item = Setting> {
    let groups = match kind {
        GuestKind::Container => [Group::Container, Group::Features],
        _ => [Group::Top, Group::CloudInit],
    };
    groups.into_iter().flat_map(|group| Setting::all(group, ""))
}

/// Each config key that may be a part of this VM: the slots that it names, and the first of each family.
fn part_keys(vm: &Value) -> std::collections::BTreeSet<String> {
    let maps = entries(vm).map(|(_, map)| map);
    let named = maps
        .chain([&vm["cloud_init"]["ip_configs"]])
        .flat_map(entries);
    let firsts = keys::rows(pvehatch_pve::GuestKind::Vm)
        .iter()
        .flat_map(Row::names);
    let firsts = firsts.map(|name| name.replace('N', "0"));
    firsts.chain(named.map(|(key, _)| key.clone())).collect()
}

fn part_value(group: Group, key: &str, part: &Value) -> String {
    // A disk's source is no plain field.
    let device = part["device"].as_str().filter(|_| group == Group::Disks);
    let named = Setting::all(group, key).filter(|setting| !part[setting.name()].is_null());
    named
        .fold(device.map(String::from), |value, setting| {
            setting.write(value.as_deref(), Some(text(&part[setting.name()])))
        })
        .unwrap_or_default()
}

/// Only text can name something of the node's, so any other value may stand as 1.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("1")
}
