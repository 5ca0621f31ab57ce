//! A client as `client list` and `client show` print it.

use std::fmt;

use comfy_table::{Table, presets};
use jiff::Timestamp;
use pvehatch_model::error::Result;
use pvehatch_policy::grant::{Grant, Rule};
use pvehatch_proto::v1::{Allowance, Warning};
use serde::Serialize;

use crate::trust::{ClientName, ClientRecord};

#[derive(Serialize)]
pub struct ClientView {
    name: ClientName,
    /// One of invited, invite_expired, enrolled, expired, revoked and damaged.
    state: &'static str,
    read_only: bool,
    grant: Vec<Allowance>,
    invite_expire_time: Option<Timestamp>,
    enrol_time: Option<Timestamp>,
    certificate_expire_time: Option<Timestamp>,
    revoke_time: Option<Timestamp>,
    /// Why it is damaged.
    problem: Option<String>,
    /// What a change of its grant calls for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

impl ClientView {
    pub fn new(name: &ClientName, record: Result<ClientRecord>, grant: Result<Grant>) -> Self {
        let problem = record
            .as_ref()
            .err()
            .or(grant.as_ref().err())
            .map(ToString::to_string);
        let (record, grant, now) = (
            record.unwrap_or_default(),
            grant.unwrap_or_default(),
            Timestamp::now(),
        );
        let state = match (&record.enrolment, &record.invite) {
            _ if record.revoked.is_some() => "revoked",
            _ if problem.is_some() => "damaged",
            (Some(enrolment), _) if now <= enrolment.certificate_expires => "enrolled",
            (_, Some(invite)) if now <= invite.expires => "invited",
            (Some(_), _) => "expired",
            (None, _) => "invite_expired",
        };
        Self {
            name: name.clone(),
            state,
            read_only: grant.is_read_only(),
            grant: grant.allowances(),
            invite_expire_time: record.invite.map(|invite| invite.expires),
            enrol_time: record
                .enrolment
                .as_ref()
                .map(|enrolment| enrolment.enrolled),
            certificate_expire_time: record
                .enrolment
                .map(|enrolment| enrolment.certificate_expires),
            revoke_time: record.revoked,
            problem,
            warnings: Vec::new(),
        }
    }

    pub fn table(clients: &[Self]) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([
            "NAME",
            "STATE",
            "ACCESS",
            "GUESTS",
            "VALID UNTIL",
        ]);
        for client in clients {
            let guests = client.grant.iter().filter(|allowance| {
                [Rule::Guests.flag(), Rule::Pool.flag()].contains(&&*allowance.rule)
            });
            let guests: Vec<&str> = guests
                .flat_map(|allowance| &allowance.values)
                .map(String::as_str)
                .collect();
            let until = client.certificate_expire_time.or(client.invite_expire_time);
            table.add_row([
                client.name.as_str(),
                &client.state.replace('_', " "),
                if client.read_only {
                    "read-only"
                } else {
                    "read-write"
                },
                &guests.join(", "),
                &until.map(|time| time.to_string()).unwrap_or_default(),
            ]);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.trim_fmt()
    }
}

impl fmt::Display for ClientView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = if self.read_only { ", read-only" } else { "" };
        writeln!(
            f,
            "client {} ({}{access})",
            self.name,
            self.state.replace('_', " ")
        )?;
        for (label, time) in [
            ("invite until", self.invite_expire_time),
            ("enrolled", self.enrol_time),
            ("certificate until", self.certificate_expire_time),
            ("revoked", self.revoke_time),
        ] {
            time.map_or(Ok(()), |time| writeln!(f, "  {label:18} {time}"))?;
        }
        if let Some(problem) = &self.problem {
            return writeln!(f, "{problem}");
        }
        writeln!(
            f,
            "grant{}",
            if self.grant.is_empty() {
                ": nothing"
            } else {
                ""
            }
        )?;
        for Allowance { rule, values } in &self.grant {
            let values = if values.is_empty() {
                "yes".to_owned()
            } else {
                values.join(&format!("\n{:21}", ""))
            };
            writeln!(f, "  {rule:18} {values}")?;
        }
        Ok(())
    }
}
