//! `pvehatchd serve`: starts the parts, tells systemd, and drains on SIGTERM.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use pvehatch_host::limits::Capacity;
use pvehatch_model::error::{Error, Reason, Result};
use sd_notify::NotifyState;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use crate::engine::Agent;
use crate::trust::{Tls, copies, nodes};
use crate::{alerts, metrics, monitor, rpc};

/// How soon an idle agent notices a new /etc/pve or a new address. A connection checks the CA itself.
const MAINTENANCE: Duration = Duration::from_secs(5);

pub fn run(agent: Arc<Agent>, listen: Option<SocketAddr>) -> Result<()> {
    // It returns freed memory while nothing else runs. The short-lived helpers do without it.
    if let Err(error) = tikv_jemalloc_ctl::background_thread::write(true) {
        tracing::warn!("freed memory will be returned late: {error}");
    }
    let calls = Capacity::shared(agent.settings.limits.calls).with_reserve();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // The work is on blocking threads, so a node with 128 cores needs no more than this.
        .worker_threads(2)
        // Beyond the calls, so that a node at its limit can still admit and refuse.
        .max_blocking_threads(calls.saturating_add(256))
        .enable_all()
        .build()
        .map_err(|error| Error::io("start threads", error))?;
    let result = runtime.block_on(serve(agent, listen));
    // A thread that hangs on a dead mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

async fn serve(agent: Arc<Agent>, listen: Option<SocketAddr>) -> Result<()> {
    stop_on_signal(&agent).map_err(|error| Error::io("handle signals", error))?;
    for address in &agent.settings.advertise {
        nodes::with_port(address, pvehatch_proto::DEFAULT_PORT).map_err(|error| {
            Error::new(
                Reason::DamagedFile,
                format!("{}: advertise: {error}", pvehatch_model::SETTINGS_PATH),
            )
        })?;
    }
    let (listener, bound) = match listen.or(agent.settings.listen) {
        Some(address) => bind(address)?,
        // The kernel may have been started without IPv6.
        None => bind(nodes::EVERYWHERE)
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, nodes::EVERYWHERE.port()).into()))?,
    };
    let tls = Arc::new(Tls::new(bound));
    if let Some(address) = agent.settings.metrics.listen {
        let (listener, bound) = bind(address)?;
        tracing::info!("serving http://{bound}/metrics");
        let gauges = monitor::Gauges::new(&agent, &tls);
        tokio::spawn(metrics::serve(Arc::new(move || gauges.render()), listener));
    }
    let trouble = maintain(&agent, &tls, None).await;
    tokio::spawn(keep_maintaining(agent.clone(), tls.clone(), trouble));
    alerts::deliver(&agent);
    monitor::start(&agent);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 3).await;
            }
        });
    }

    agent.host.note_address(Some(bound))?;
    tracing::info!(
        "pvehatchd {} is listening on {bound}",
        env!("CARGO_PKG_VERSION")
    );
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    rpc::serve(agent.clone(), tls, listener).await?;
    tracing::info!("stopped");
    agent.host.note_address(None)
}

/// Also gives the address, whose port the kernel chooses if it is 0.
fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv6() {
            TcpSocket::new_v6()?
        } else {
            TcpSocket::new_v4()?
        };
        if address.is_ipv6() {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(1024)?, bound))
    };
    listen().map_err(|error| Error::io(format_args!("listen on {address}"), error))
}

fn stop_on_signal(agent: &Agent) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let stopping = agent.stopping.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping once the calls that have begun have ended");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        stopping.cancel();
    });
    Ok(())
}

async fn keep_maintaining(agent: Arc<Agent>, tls: Arc<Tls>, mut trouble: Option<Error>) {
    while agent
        .stopping
        .run_until_cancelled(tokio::time::sleep(MAINTENANCE))
        .await
        .is_some()
    {
        trouble = maintain(&agent, &tls, trouble).await;
    }
}

/// Logs only trouble that differs from the last, so that a day without quorum is one line.
async fn maintain(agent: &Arc<Agent>, tls: &Arc<Tls>, last: Option<Error>) -> Option<Error> {
    let (agent, tls) = (agent.clone(), tls.clone());
    let work = move || {
        let maintained = tls.maintain(&agent.host, &agent.settings);
        copies::clear_alerts(&agent);
        maintained
            .and(agent.host.recover_cluster_lock())
            .and_then(|()| agent.hand_edits.record(&agent.host))
    };
    let trouble = spawn_blocking(work).await.ok()?.err();
    match &trouble {
        Some(error) if trouble != last && error.reason() == Reason::DamagedFile => {
            tracing::error!("{error}")
        }
        Some(error) if trouble != last => {
            tracing::warn!("waiting for the cluster: {}", error.message())
        }
        None if last.is_some() => tracing::info!("the cluster's files can be used again"),
        _ => {}
    }
    trouble
}
