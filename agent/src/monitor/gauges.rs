//! The metrics that are read when they are asked for: the ends of certificates, and doctor's findings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use pvehatch_proto::ShortName;

use crate::engine::doctor::{Scope, diagnose};
use crate::engine::{Agent, Call};
use crate::trust::{Clients, Tls};

/// Anyone may ask, and doctor opens every config.
const DOCTOR_PAUSE: Duration = Duration::from_secs(5 * 60);

pub struct Gauges {
    call: Call,
    tls: Arc<Tls>,
    examined: Mutex<Option<Instant>>,
}

impl Gauges {
    pub fn new(agent: &Arc<Agent>, tls: &Arc<Tls>) -> Self {
        Self {
            call: super::owners_call(agent, "metrics"),
            tls: tls.clone(),
            examined: Mutex::default(),
        }
    }

    /// All metrics, with these brought up to date.
    pub fn render(&self) -> String {
        if let Some(mut examined) = self.examined.try_lock() {
            self.read_certificates();
            if examined.is_none_or(|it| it.elapsed() >= DOCTOR_PAUSE) {
                self.examine();
                *examined = Some(Instant::now());
            }
        }
        self.call.agent.metrics.render()
    }

    fn read_certificates(&self) {
        let sample = |kind: &str, client: &str, identity: &str, end: Timestamp| {
            let labels = [("kind", kind), ("client", client), ("identity", identity)];
            (
                labels.map(|(key, it)| (key, it.to_owned())).to_vec(),
                end.as_second().max(0).cast_unsigned(),
            )
        };
        let own = self
            .tls
            .cached()
            .map(|it| sample("node", "", "", it.validity.expires));
        let (mut samples, clients) = (Vec::from_iter(own), Clients::of(self.call.host()));
        for client in clients.names().unwrap_or_default() {
            let record = clients.known(&client).unwrap_or_default();
            for (name, enrolment) in record.enrolments().filter(|(_, it)| it.renews_for_ever()) {
                samples.push(sample(
                    "client",
                    client.as_str(),
                    name,
                    enrolment.certificate_expires,
                ));
            }
        }
        self.call.agent.metrics.set(
            "pvehatch_certificate_expiry_timestamp_seconds",
            "When this node's certificate, and that of each identity without an end of its own, expires.",
            samples,
        );
    }

    fn examine(&self) {
        let scope = Scope {
            guests: Default::default(),
            tokens: Default::default(),
            ask_guest_agents: false,
        };
        let found = diagnose(&self.call, &scope);
        let mut counts = BTreeMap::new();
        for it in found.iter().flat_map(|it| &it.diagnoses) {
            let labels = [
                ("code", it.code().short_name()),
                ("severity", it.severity().short_name()),
            ];
            *counts
                .entry(labels.map(|(key, it)| (key, it.to_owned())).to_vec())
                .or_default() += 1;
        }
        let metrics = &self.call.agent.metrics;
        metrics.set(
            "pvehatch_doctor_findings",
            "What doctor finds on this node.",
            counts,
        );
        let succeeded = [(Vec::new(), u64::from(found.is_ok()))];
        metrics.set(
            "pvehatch_doctor_success",
            "Whether doctor could examine this node.",
            succeeded,
        );
    }
}
