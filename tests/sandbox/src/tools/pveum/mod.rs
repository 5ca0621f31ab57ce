//! The stand-in for `pveum`. Four runs are recorded, and the rest follows Proxmox's source.

mod access;
mod handlers;
mod permissions;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub use self::handlers::call_handlers;
use super::cli::{Call, Syntax};
use super::perl::{ENOENT, encode_text, exit, say, split_list};
use super::schema::{COUNT, Fields, Kind};
use crate::{Node, random};
pub use access::{Access, Pool};

const USERS: &str = "/etc/pve/user.cfg";
const SECRETS: &str = "/etc/pve/priv/token.cfg";

const USER: (&str, Kind) = ("userid", Kind::Pattern(r"[^\s:/]+@[A-Za-z][A-Za-z0-9._-]+"));
const TOKEN: Fields = &[USER, ("tokenid", Kind::Pattern("[A-Za-z][A-Za-z0-9._-]+"))];
const OUTPUT: Fields = &[("output-format", Kind::Choice("json json-pretty text yaml"))];
const PATH: Fields = &[("path", Kind::Text)];
const ROLE: Fields = &[("roleid", Kind::Pattern("[A-Za-z0-9._-]+"))];
const PRIVILEGES: Fields = &[("privs", Kind::List)];
const DETAILS: Fields = &[("comment", Kind::Text), ("expire", COUNT)];

/// The lines of `user.cfg`, each split into its fields. An ACL line has one holder and one role.
struct Users(Vec<Vec<String>>);

type Action = fn(&Node, &mut Users, &Call) -> Result<Option<Value>>;

pub fn run(node: &Node, args: &[&str]) -> Result<()> {
    let answer = answer(node, args)?;
    answer.iter().for_each(|answer| say(answer.to_string()));
    Ok(())
}

fn answer(node: &Node, args: &[&str]) -> Result<Option<Value>> {
    const ACL: Fields = &[
        ("groups|roles|tokens|users", Kind::List),
        ("propagate", Kind::Bool),
    ];
    let (rest, arguments, options, action): (_, Fields, &[Fields], Action) = match args {
        ["user", "add", rest @ ..] => (rest, &[USER], &[DETAILS], add_user),
        ["user", "delete", rest @ ..] => (rest, &[USER], &[], delete_user),
        ["user", "token", "modify", rest @ ..] => {
            (rest, TOKEN, &[&[("expire", COUNT)]], modify_token)
        }
        ["role", "add", rest @ ..] => (rest, ROLE, &[PRIVILEGES], add_role),
        ["role", "modify", rest @ ..] => (rest, ROLE, &[PRIVILEGES], modify_role),
        ["role", "delete", rest @ ..] => (rest, ROLE, &[], delete_role),
        ["user", "permissions", rest @ ..] => (rest, &[USER], &[OUTPUT, PATH], list_permissions),
        ["user", "token", "add", rest @ ..] => (
            rest,
            TOKEN,
            &[DETAILS, OUTPUT, &[("privsep", Kind::Bool)]],
            add_token,
        ),
        ["user", "token", "remove" | "delete", rest @ ..] => (rest, TOKEN, &[OUTPUT], remove_token),
        ["user", "token", "permissions", rest @ ..] => {
            (rest, TOKEN, &[OUTPUT, PATH], list_permissions)
        }
        ["acl", "modify", rest @ ..] => (rest, &[("path", Kind::Text)], &[ACL], modify_acl),
        ["acl", "delete", rest @ ..] => (rest, PATH, &[ACL], delete_acl),
        ["pool", "modify", rest @ ..] => return add_to_pool(node, rest).map(|()| None),
        _ => return super::unknown_command("pveum", args).map(|()| None),
    };
    let call = Syntax {
        usage: match args {
            ["user", "token", "add", ..] => {
                "pveum user token add <userid> <tokenid> [OPTIONS] [FORMAT_OPTIONS]"
            }
            _ => "pveum <COMMAND> [ARGS] [OPTIONS]",
        },
        arguments,
        options,
    }
    .parse(rest)?;

    Access::edit(node, |access| action(node, &mut access.0, &call))
}

fn add_to_pool(node: &Node, args: &[&str]) -> Result<()> {
    const SYNTAX: Syntax = Syntax {
        usage: "pveum pool modify <poolid> [OPTIONS]",
        arguments: &[("poolid", Kind::Text)],
        options: &[&[("vms", Kind::List)]],
    };
    let call = SYNTAX.parse(args)?;
    let id = call.argument("poolid");
    Access::edit(node, |access| {
        let Some(mut pool) = access.pool(id) else {
            anyhow::bail!("update pools failed: pool '{id}' does not exist");
        };
        for vmid in split_list(call.get("vms").unwrap_or_default()) {
            let vmid = vmid.parse()?;
            anyhow::ensure!(
                !access.pools().iter().any(|it| it.guests.contains(&vmid)),
                "update pools failed: VM {vmid} is already a pool member"
            );
            pool.guests.insert(vmid);
        }
        access.put_pool(&pool);
        Ok(())
    })
}

impl Users {
    /// As Proxmox does, it drops an ACL entry whose role does not exist.
    fn read(node: &Node) -> Self {
        let (text, mut users) = (node.read(USERS).unwrap_or_default(), Self(Vec::new()));
        let mut acl = Vec::new();
        for line in text.lines().filter(|line| !line.is_empty()) {
            match Vec::from_iter(line.strip_suffix(':').unwrap_or(line).split(':'))[..] {
                ["acl", propagate, path, holders, roles] => {
                    acl.extend(split_list(holders).flat_map(|holder| {
                        split_list(roles).map(move |role| ["acl", propagate, path, holder, role])
                    }))
                }
                ref fields => users.push(fields),
            }
        }
        acl.retain(|[.., role]| permissions::of_role(&users, role).is_some());
        acl.iter().for_each(|entry| users.push(entry));
        users
    }

    /// Holders that have the same roles on a path share a line.
    fn render_acl(&self) -> String {
        let mut roles = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in self.lines("acl") {
            if let [propagate, path, holder, role] = entry[..] {
                roles
                    .entry((path, propagate, holder))
                    .or_default()
                    .insert(role);
            }
        }
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for ((path, propagate, holder), roles) in roles {
            lines
                .entry((path, propagate, Vec::from_iter(roles).join(",")))
                .or_default()
                .push(holder);
        }
        let lines = lines.iter().map(|((path, propagate, roles), holders)| {
            format!("acl:{propagate}:{path}:{}:{roles}:\n", holders.join(","))
        });
        lines.collect()
    }

    /// The fields after the first, of each line of one kind.
    fn lines<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
        let lines = self.0.iter().filter(move |line| line[0] == kind);
        lines.map(|line| line[1..].iter().map(String::as_str).collect())
    }

    fn find<'a>(&'a self, kind: &'a str, name: &str) -> Option<Vec<&'a str>> {
        self.lines(kind)
            .find(|fields| fields.first() == Some(&name))
    }

    fn push(&mut self, fields: &[&str]) {
        self.0
            .push(fields.iter().map(|field| (*field).to_owned()).collect());
    }

    fn render(&self) -> String {
        let group = |kinds: &[&str]| {
            let lines = self
                .0
                .iter()
                .filter(|line| kinds.contains(&line[0].as_str()));
            let mut lines: Vec<_> = lines.collect();
            // A token's name begins with its user's, so it follows that user.
            lines.sort_by_key(|line| line.get(1));
            lines
                .into_iter()
                .map(|line| line.join(":") + ":\n")
                .collect::<String>()
        };
        [&["user", "token"][..], &["group"], &["pool"], &["role"]]
            .map(group)
            .join("\n")
            + "\n"
            + &self.render_acl()
    }

    /// The user's id, or with a token `USER!TOKEN`. The user must exist.
    fn subject(&self, call: &Call) -> Result<String> {
        let user = call.argument("userid");
        ensure!(self.find("user", user).is_some(), "no such user ('{user}')");
        Ok(call
            .get("tokenid")
            .map_or(user.into(), |token| format!("{user}!{token}")))
    }

    fn existing_subject(&self, call: &Call) -> Result<String> {
        let id = self.subject(call)?;
        if let Some(token) = call.get("tokenid") {
            ensure!(
                self.find("token", &id).is_some(),
                "no such token '{token}' for user '{}'",
                call.argument("userid")
            );
        }
        Ok(id)
    }
}

fn add_user(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let user = call.argument("userid");
    if users.find("user", user).is_some() {
        let message = format!("create user failed: user '{user}' already exists");
        return Err(exit(ENOENT, message));
    }
    let comment = encode_text(call.get("comment").unwrap_or_default());
    users.push(&[
        "user",
        user,
        "1",
        call.get("expire").unwrap_or("0"),
        "",
        "",
        "",
        &comment,
        "",
    ]);
    Ok(None)
}

fn add_token(node: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let id = users.subject(call)?;
    if users.find("token", &id).is_some() {
        return Err(call.refuse("tokenid", "Token already exists."));
    }
    let (separated, comment) = (
        call.get("privsep").unwrap_or("1"),
        call.get("comment").unwrap_or_default(),
    );
    users.push(&[
        "token",
        &id,
        call.get("expire").unwrap_or("0"),
        separated,
        &encode_text(comment),
    ]);
    let secret = random::uuid();
    node.append(SECRETS, &format!("{id} {secret}\n"))?;
    Ok(Some(
        json!({ "full-tokenid": id, "info": { "comment": comment, "privsep": separated }, "value": secret }),
    ))
}

fn remove_token(node: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let id = users.existing_subject(call)?;
    users.0.retain(|line| !line.contains(&id));
    let secrets = node.read(SECRETS).unwrap_or_default();
    let others = secrets
        .split_inclusive('\n')
        .filter(|line| line.split(' ').next() != Some(&id));
    node.write(SECRETS, others.collect::<String>())?;
    Ok(None)
}

/// The secrets of its tokens stay in their file.
fn delete_user(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let user = call.argument("userid");
    let is_its = |field: &String| field.split('!').next() == Some(user);
    users.0.retain(|line| match line[0].as_str() {
        "user" | "token" => !is_its(&line[1]),
        "acl" => !is_its(&line[3]),
        _ => true,
    });
    Ok(None)
}

fn modify_token(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let own = ["token".to_owned(), users.existing_subject(call)?];
    let line = users.0.iter_mut().find(|line| line.starts_with(&own));
    if let Some((line, expire)) = line.zip(call.get("expire")) {
        line[2] = expire.to_owned();
    }
    Ok(None)
}

fn add_role(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let role = call.argument("roleid");
    if role.to_uppercase().starts_with("PVE") {
        let problem = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace";
        return Err(call.refuse("roleid", problem));
    }
    ensure!(
        permissions::of_role(users, role).is_none(),
        "create role failed: role '{role}' already exists"
    );
    let known = permissions::of_role(users, "Administrator").unwrap_or_default();
    let privileges = BTreeSet::from_iter(split_list(call.get("privs").unwrap_or_default()));
    for privilege in &privileges {
        ensure!(
            known.iter().any(|it| it == privilege),
            "create role failed: invalid privilege '{privilege}'"
        );
    }
    users.push(&["role", role, &Vec::from_iter(privileges).join(",")]);
    Ok(None)
}

fn modify_role(node: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    delete_role(node, users, call)?;
    add_role(node, users, call)
}

/// Its ACL entries stay in the file until the next write.
fn delete_role(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let role = call.argument("roleid");
    ensure!(
        users.find("role", role).is_some(),
        "role '{role}' does not exist"
    );
    users
        .0
        .retain(|line| !(line[0] == "role" && line[1] == role));
    Ok(None)
}

fn modify_acl(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let (path, propagate) = (call.argument("path"), call.get("propagate").unwrap_or("1"));
    if !permissions::is_acl_path(path) {
        return Err(call.refuse("path", &format!("invalid ACL path '{path}'")));
    }
    for [holder, role] in take_entries(users, call)? {
        users.push(&["acl", propagate, path, &holder, &role]);
    }
    Ok(None)
}

fn delete_acl(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    take_entries(users, call).map(|_| None)
}

/// Removes each pair of holder and role that the call names from its path, and gives them all.
fn take_entries(users: &mut Users, call: &Call) -> Result<Vec<[String; 2]>> {
    let mut named = Vec::new();
    for role in split_list(call.get("roles").unwrap_or_default()) {
        ensure!(
            permissions::of_role(users, role).is_some(),
            "ACL update failed: role '{role}' does not exist"
        );
        for (kind, mark) in [("user", ""), ("token", ""), ("group", "@")] {
            for name in split_list(call.get(&format!("{kind}s")).unwrap_or_default()) {
                ensure!(
                    users.find(kind, name).is_some(),
                    "ACL update failed: {kind} '{name}' does not exist"
                );
                named.push([format!("{mark}{name}"), role.to_owned()]);
            }
        }
    }
    let is_named = |line: &[String]| {
        line[2] == call.argument("path") && named.iter().any(|it| line.ends_with(it))
    };
    users.0.retain(|line| line[0] != "acl" || !is_named(line));
    Ok(named)
}

fn list_permissions(_: &Node, users: &mut Users, call: &Call) -> Result<Option<Value>> {
    let subject = users.existing_subject(call)?;
    Ok(Some(serde_json::to_value(permissions::effective(
        users,
        &subject,
        call.get("path"),
    ))?))
}
