//! A client as `client list` and `client show` print it.

use std::fmt;

use comfy_table::{Table, presets};
use jiff::Timestamp;
use pvehatch_model::error::Result;
use pvehatch_policy::grant::{Grant, Rule};
use pvehatch_proto::v1::{Allowance, Warning};
use serde::Serialize;

use crate::trust::{ClientName, ClientRecord, DEFAULT_IDENTITY, Identity, Terms};

#[derive(Serialize)]
pub struct ClientView {
    name: ClientName,
    /// That of its most usable identity, or else not_invited, revoked or damaged.
    state: &'static str,
    read_only: bool,
    grant: Vec<Allowance>,
    invite_expire_time: Option<Timestamp>,
    enrol_time: Option<Timestamp>,
    certificate_expire_time: Option<Timestamp>,
    revoke_time: Option<Timestamp>,
    identities: Vec<IdentityView>,
    /// Why it is damaged.
    problem: Option<String>,
    /// What a change of its grant calls for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// The most usable first.
const STATES: [&str; 4] = ["enrolled", "invited", "expired", "invite_expired"];

#[derive(Serialize)]
struct IdentityView {
    name: String,
    state: &'static str,
    read_only: bool,
    /// That of its certificate, or else of its invite.
    expire_time: Option<Timestamp>,
    /// No renewal goes beyond it.
    end_time: Option<Timestamp>,
    /// The CI jobs that get it.
    trusts: Option<String>,
}

impl IdentityView {
    fn new(
        (
            name,
            Identity {
                invite, enrolment, ..
            },
        ): (&str, &Identity),
    ) -> Self {
        let now = Timestamp::now();
        let (state, terms, expire_time) = match (enrolment, invite) {
            (Some(it), _) if it.binding.is_some() => ("enrolled", it.terms, None),
            (Some(it), _) if now <= it.certificate_expires => {
                ("enrolled", it.terms, Some(it.certificate_expires))
            }
            (_, Some(it)) if now <= it.expires => ("invited", it.terms, Some(it.expires)),
            (Some(it), _) => ("expired", it.terms, Some(it.certificate_expires)),
            (None, it) => (
                "invite_expired",
                it.as_ref().map(|it| it.terms).unwrap_or_default(),
                None,
            ),
        };
        Self {
            name: name.to_owned(),
            state,
            read_only: terms.read_only,
            expire_time,
            end_time: terms.ends,
            trusts: enrolment
                .as_ref()
                .and_then(|it| Some(it.binding.as_ref()?.describe())),
        }
    }
}

pub fn describe_terms(terms: Terms) -> String {
    let access = if terms.read_only { ", read-only" } else { "" };
    let end = terms.ends.map(|it| format!(", ends {it}"));
    format!("{access}{}", end.unwrap_or_default())
}

impl ClientView {
    pub fn new(name: &ClientName, record: Result<ClientRecord>, grant: Result<Grant>) -> Self {
        let problem = record
            .as_ref()
            .err()
            .or(grant.as_ref().err())
            .map(ToString::to_string);
        let (record, grant) = (record.unwrap_or_default(), grant.unwrap_or_default());
        let mut identities = Vec::from_iter(record.identities().map(IdentityView::new));
        identities.retain(|it| it.state != "expired" || !it.name.contains('/'));
        let state = match STATES
            .into_iter()
            .find(|&state| identities.iter().any(|it| it.state == state))
        {
            _ if record.revoked.is_some() => "revoked",
            _ if problem.is_some() => "damaged",
            best => best.unwrap_or("not_invited"),
        };
        let Identity {
            invite, enrolment, ..
        } = record.default;
        Self {
            name: name.clone(),
            state,
            read_only: grant.is_read_only(),
            grant: grant.allowances(),
            identities,
            invite_expire_time: invite.map(|invite| invite.expires),
            enrol_time: enrolment.as_ref().map(|enrolment| enrolment.enrolled),
            certificate_expire_time: enrolment.map(|enrolment| enrolment.certificate_expires),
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
                match client.read_only {
                    _ if client.problem.is_some() => "none",
                    true => "read-only",
                    false => "read-write",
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
        if self.identities.iter().any(|it| it.name != DEFAULT_IDENTITY) {
            writeln!(f, "identities")?;
            for it in &self.identities {
                let state = it
                    .trusts
                    .as_ref()
                    .map_or(it.state.replace('_', " "), |it| format!("jobs of {it}"));
                let terms = describe_terms(Terms {
                    read_only: it.read_only,
                    ends: it.end_time,
                });
                writeln!(f, "  {:18} {state}{terms}", it.name)?;
            }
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
