//! A client's state: its identity, its connections, and the renewal of its certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::{self, ErrorReason, Node, Warning};
use rustls::ClientConfig;

use crate::cluster::Attendance;
use crate::transport::{PATIENCE, Target, dial, tls};
use crate::{Connection, Error, Identity, IdentitySource, Result, enrolment, job};

/// How long a node gets when Proxmox sees it offline. It may still answer, cut off from the rest.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(1);
/// How long a long-lived client waits before it tries a renewal again.
const RENEWAL_PAUSE: Duration = Duration::from_secs(3600);

/// A call stops when its certificate ends, so each should begin with this much left.
const JOB_MARGIN: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);
const JOB_PAUSE: Duration = Duration::from_secs(60);

/// An enrolled client of one node or cluster. It connects when needed; clones share connections.
#[derive(Debug, Clone)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: IdentitySource,
    state: Mutex<State>,
    /// Calls that start together share one first connection.
    first_dial: tokio::sync::Mutex<()>,
    attendance: Attendance,
}

#[derive(Debug)]
struct State {
    identity: Identity,
    tls: Arc<ClientConfig>,
    connections: BTreeMap<String, Connection>,
    offline: BTreeSet<String>,
    cluster: Option<String>,
    last_renewal: Option<Instant>,
    warnings: Vec<Warning>,
}

impl State {
    /// Calls that are under way keep their connections, which present the old certificate.
    fn switch_to(&mut self, identity: Identity) -> Result<()> {
        (self.tls, self.identity) = (tls::enrolled(&identity)?, identity);
        self.connections.clear();
        Ok(())
    }

    /// Whether a try at a new certificate may begin, which it then counts.
    fn begins_renewal(&mut self, pause: Duration) -> bool {
        let is_time = self.last_renewal.is_none_or(|last| last.elapsed() >= pause);
        if is_time {
            self.last_renewal = Some(Instant::now());
        }
        is_time
    }

    /// The nodes, each also with the address at which it has answered. What a node advertises may
    /// be wrong, and a client that kept only that could never hear the correction.
    fn with_reached(&self, members: &[Node]) -> Vec<Node> {
        let mut members = members.to_vec();
        for member in &mut members {
            let Some(reached) = self.connections.get(&member.name) else {
                continue;
            };
            let reached = reached.address().to_owned();
            let known = self.identity.node(&member.name);
            let is_own = known.is_some_and(|node| node.own_addresses.contains(&reached));
            if !is_own && !member.addresses.is_empty() && !member.addresses.contains(&reached) {
                member.addresses.push(reached);
            }
        }
        members
    }
}

impl Client {
    /// [Loads](IdentitySource::load) the identity.
    pub fn new(source: IdentitySource) -> Result<Self> {
        let identity = source.load()?;
        let state = State {
            tls: tls::enrolled(&identity)?,
            identity,
            connections: BTreeMap::new(),
            offline: BTreeSet::new(),
            cluster: None,
            last_renewal: None,
            warnings: source.exposure().into_iter().collect(),
        };
        Ok(Self(Arc::new(Shared {
            source,
            state: Mutex::new(state),
            first_dial: tokio::sync::Mutex::default(),
            attendance: Attendance::default(),
        })))
    }

    pub fn identity(&self) -> Identity {
        self.state().identity.clone()
    }

    pub fn identity_source(&self) -> &IdentitySource {
        &self.0.source
    }

    /// The variable with which a child process gets this very identity, once the other
    /// [`VARIABLES`](IdentitySource::VARIABLES) are removed. Its value may hold the key.
    pub fn identity_variable(&self) -> Result<(&'static str, OsString)> {
        self.0.source.as_variable(&self.identity())
    }

    /// The cluster's name, if a node has told it by now.
    pub fn known_cluster_name(&self) -> Option<String> {
        self.state().cluster.clone()
    }

    pub async fn cluster_name(&self) -> Result<String> {
        self.connect_any(&[]).await?;
        if let Some(name) = self.known_cluster_name() {
            return Ok(name);
        }
        // An older agent's certificate does not say.
        let status = self.status().await?;
        Ok(self
            .state()
            .cluster
            .insert(status.cluster.unwrap_or(status.node))
            .clone())
    }

    /// Fails unless the identity belongs to the cluster of this name.
    pub async fn require_cluster(&self, wanted: &str) -> Result<()> {
        Ok(
            v1::Error::unless_cluster(wanted, &self.cluster_name().await?)
                .map_err(|error| *error)?,
        )
    }

    /// What the user should know that belongs to no one call, such as a failed renewal.
    pub fn take_warnings(&self) -> Vec<Warning> {
        std::mem::take(&mut self.state().warnings)
    }

    pub(crate) fn warn(&self, warning: Warning) {
        let mut state = self.state();
        if !state.warnings.contains(&warning) {
            state.warnings.push(warning);
        }
    }

    pub(crate) fn attendance(&self) -> &Attendance {
        &self.0.attendance
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The names of the known nodes, with the default one first.
    pub(crate) fn node_names(&self) -> Vec<String> {
        self.state()
            .identity
            .nodes()
            .iter()
            .map(|node| node.name.clone())
            .collect()
    }

    /// Remembers the cluster's nodes for the next run, where the identity can be rewritten.
    pub(crate) fn learn(&self, members: &[Node]) {
        let mut state = self.state();
        state.offline = members
            .iter()
            .filter(|node| !node.online)
            .map(|node| node.name.clone())
            .collect();
        let members = &state.with_reached(members);
        let before = state.identity.nodes().to_vec();
        state.identity.learn(members);
        if state.identity.nodes() != before {
            let source = &self.0.source;
            // Without the file the next run merely asks again.
            let _ = source.draft().and_then(|draft| {
                source.update(draft, &state.identity, |stored| stored.learn(members))
            });
        }
    }

    /// A connection to whichever node answers first, leaving out those named.
    pub(crate) async fn connect_any(&self, except: &[String]) -> Result<Connection> {
        let _alone = self.0.first_dial.lock().await;
        self.prolong_job().await;
        let mut names = self.node_names();
        names.retain(|name| !except.contains(name));
        match names.iter().find_map(|name| self.open_connection(name)) {
            Some(connection) => Ok(connection),
            None => self.connect(&names, false, PATIENCE).await,
        }
    }

    /// A connection to a node that the identity knows.
    pub(crate) async fn connect_known(&self, name: &str) -> Result<Connection> {
        self.prolong_job().await;
        let (name, patience) = {
            let state = self.state();
            let Some(node) = state.identity.node(name) else {
                let known: Vec<_> = state
                    .identity
                    .nodes()
                    .iter()
                    .map(|node| node.name.as_str())
                    .collect();
                return Err(Error::new(
                    ErrorReason::NotFound,
                    format!("the cluster has no node {name:?}"),
                )
                .hint(format!("its nodes are {}", known.join(", "))));
            };
            (
                node.name.clone(),
                if state.offline.contains(&node.name) {
                    OFFLINE_PATIENCE
                } else {
                    PATIENCE
                },
            )
        };
        if let Some(connection) = self.open_connection(&name) {
            return Ok(connection);
        }
        self.connect(std::slice::from_ref(&name), true, patience)
            .await
            .map_err(|error| error.on(&name))
    }

    fn open_connection(&self, name: &str) -> Option<Connection> {
        self.state()
            .connections
            .get(name)
            .filter(|connection| !connection.is_broken())
            .cloned()
    }

    async fn connect(
        &self,
        names: &[String],
        verify_name: bool,
        patience: Duration,
    ) -> Result<Connection> {
        self.take_over_renewal();
        let (identity, config) = {
            let state = self.state();
            (state.identity.clone(), Arc::clone(&state.tls))
        };
        refuse_expired(&identity)?;
        let mut targets = Vec::new();
        for node in names.iter().filter_map(|name| identity.node(name)) {
            let target = |address: &String| Target {
                node: Some(node.name.clone()),
                address: address.clone(),
                verify_name,
            };
            targets.extend(node.all_addresses().map(target));
        }
        if targets.is_empty() {
            let message = format!(
                "cannot reach node {}: the cluster knows no address for it",
                names.join(", ")
            );
            return Err(Error::new(ErrorReason::Unavailable, message));
        }
        let dialled = dial(targets, Arc::clone(&config), patience).await?;
        // A name in a certificate may have lost its capitals.
        let name = identity
            .node(&dialled.node)
            .map_or(&dialled.node, |node| &node.name)
            .clone();
        if dialled.cluster.is_some() {
            self.state().cluster.clone_from(&dialled.cluster);
        }
        let connection = Connection::start(dialled, name.clone(), config).await?;
        self.state().connections.insert(name, connection.clone());
        Ok(connection)
    }

    /// Another process may have renewed the file. To present the old certificate would look like theft.
    fn take_over_renewal(&self) {
        if let IdentitySource::File(_) = self.0.source
            && let Ok(stored) = self.0.source.load()
        {
            let mut state = self.state();
            if stored.key == state.identity.key
                && stored.certificate() != state.identity.certificate()
            {
                let _ = state.switch_to(stored);
            }
        }
    }

    /// Trades another token as a CI job's certificate nears its end, if the job can get one.
    async fn prolong_job(&self) {
        let Some(login) = self.0.source.login() else {
            return;
        };
        let identity = self.identity();
        let is_due = identity
            .expire_time()
            .is_some_and(|it| it.duration_since(jiff::Timestamp::now()) < JOB_MARGIN);
        let can = || job::TokenSource::from_env(&login.audience).is_ok_and(|it| it.gives_more());
        if !(is_due && can() && self.state().begins_renewal(JOB_PAUSE)) {
            return;
        }
        let traded = job::log_in_again(&login, &identity).boxed().await;
        if let Err(error) = traded.and_then(|it| self.state().switch_to(it)) {
            let message = format!("this job's certificate ends soon, but {}", error.message());
            self.warn(WarningCode::RenewalFailed.warning(message));
        }
    }

    /// Gets a fresh certificate and saves it. Calls do this by themselves when a node asks for it.
    pub async fn renew(&self) -> Result<Identity> {
        self.state().last_renewal = Some(Instant::now());
        self.on_any_node(|node| async move { self.renew_at(&node).await })
            .await
    }

    pub(crate) async fn renew_if_asked(&self, node: &Connection) {
        if !node.wants_renewal() || !self.state().begins_renewal(RENEWAL_PAUSE) {
            return;
        }
        if let Err(error) = self.renew_at(node).await {
            let expiry = self
                .identity()
                .expire_time()
                .map(|time| format!(" (it expires on {})", time.strftime("%F")));
            let message = format!(
                "this client's certificate is due for renewal{}, but {}",
                expiry.unwrap_or_default(),
                error.message()
            );
            let mut warning = WarningCode::RenewalFailed.warning(message);
            warning.hints = error.hints().to_vec();
            self.warn(warning);
        }
    }

    async fn renew_at(&self, node: &Connection) -> Result<Identity> {
        let draft = self.0.source.draft()?;
        let mut identity = self.identity();
        let mut credentials = enrolment::renew(node, &identity).await?;
        credentials.nodes = self.state().with_reached(&credentials.nodes);

        identity.accept(credentials.clone());
        tls::enrolled(&identity)?;
        self.0
            .source
            .update(draft, &identity, |stored| stored.accept(credentials))?;
        self.state().switch_to(identity.clone())?;
        // The node counts the renewal once it sees the certificate, now or at a later call.
        if let Ok(node) = self.connect_known(node.name()).await {
            let _ = crate::cluster::get_status(node).await;
        }
        Ok(identity)
    }
}

fn refuse_expired(identity: &Identity) -> Result<()> {
    match identity
        .expire_time()
        .filter(|&time| time < jiff::Timestamp::now())
    {
        None => Ok(()),
        Some(time) => {
            let client = identity.client();
            Err(Error::new(ErrorReason::NotEnrolled, format!("the certificate of client {client:?} expired on {}", time.strftime("%F at %R UTC")))
                .hint("if this machine's clock is right, get a new invite on the node and run: pvehatch join --force INVITE")
                .hint("one from `identity issue` or from a CI job's token must be got anew in that way"))
        }
    }
}
