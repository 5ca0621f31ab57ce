//! Finds active units, and tells of those that start.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use futures_util::StreamExt;
use globset::{Glob, GlobMatcher};
use zbus::{Message, OwnedVariant};

use super::bus::{self, Bus, RETRY_PAUSE, UNIT, UNITS_PATH};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// One start of a unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActiveUnit {
    pub name: String,
    /// When it became active.
    pub since: SystemTime,
    /// In hexadecimal. Each start has its own.
    pub invocation: String,
    /// False if it had started before anybody listened.
    pub witnessed: bool,
}

impl ActiveUnit {
    fn new(name: String, microseconds: u64, invocation: &[u8], witnessed: bool) -> Self {
        let since = SystemTime::UNIX_EPOCH + Duration::from_micros(microseconds);
        Self {
            name,
            since,
            invocation: hex::encode(invocation),
            witnessed,
        }
    }
}

/// The active units whose names match a glob.
pub fn active_units(root: &Path, pattern: &str) -> io::Result<Vec<ActiveUnit>> {
    bus::block_on(async { list(&Bus::connect(root).await?, pattern).await })
}

/// The id and the command line of each process in a unit.
pub fn unit_processes(root: &Path, unit: &str) -> io::Result<Vec<(u32, String)>> {
    bus::block_on(async {
        let reply = Bus::connect(root)
            .await?
            .call("GetUnitProcesses", &(unit,))
            .await?;
        let rows: Vec<(String, u32, String)> = reply.body().deserialize()?;
        Ok(rows
            .into_iter()
            .map(|(_cgroup, pid, command)| (pid, command))
            .collect())
    })
}

/// Calls `on_active` once for each start of a unit whose name matches a glob, on a thread that
/// lasts as long as the process. Units that started before, or while D-Bus was away, are included.
pub fn watch_units(
    root: &Path,
    pattern: &str,
    mut on_active: impl FnMut(ActiveUnit) + Send + 'static,
) -> io::Result<()> {
    let glob = Glob::new(pattern)
        .map_err(io::Error::other)?
        .compile_matcher();
    let root = root.to_owned();
    // Unbounded, because a connection whose signals are not read stalls.
    let (sender, starts) = std::sync::mpsc::channel::<ActiveUnit>();

    thread::Builder::new()
        .name("unit-signals".into())
        .spawn(move || {
            let mut pause = RETRY_PAUSE;
            loop {
                let mut report = |unit| drop(sender.send(unit));
                let ended = bus::block_on(async {
                    let bus = Bus::connect(&root).await?;
                    pause = RETRY_PAUSE;
                    follow(&bus, &glob, &mut report).await
                });
                if pause == RETRY_PAUSE {
                    let cause = ended
                        .err()
                        .map_or("D-Bus went away".into(), |error| error.to_string());
                    tracing::warn!("not watching for units that start, and reconnecting: {cause}");
                }
                thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        })?;
    thread::Builder::new()
        .name("unit-starts".into())
        .spawn(move || {
            let mut latest = HashMap::new();
            for unit in starts {
                let before = latest.insert(unit.name.clone(), unit.invocation.clone());
                if before.as_ref() != Some(&unit.invocation) {
                    on_active(unit);
                }
            }
        })?;
    Ok(())
}

async fn list(bus: &Bus, pattern: &str) -> zbus::Result<Vec<ActiveUnit>> {
    let mut units = Vec::new();
    for name in bus.units("active", pattern).await? {
        let invocation: Vec<u8> = bus.property(&name, UNIT, "InvocationID").await?;
        let since: u64 = bus.property(&name, UNIT, "ActiveEnterTimestamp").await?;
        // Zero for a unit that has gone since it was listed.
        if since != 0 {
            units.push(ActiveUnit::new(name, since, &invocation, false));
        }
    }
    Ok(units)
}

/// Returns when the connection ends.
async fn follow(
    bus: &Bus,
    glob: &GlobMatcher,
    report: &mut impl FnMut(ActiveUnit),
) -> zbus::Result<()> {
    // The signal carries the unit's state, so even a unit that is gone at once is seen.
    let rule = format!("member='PropertiesChanged',path_namespace='{UNITS_PATH}',arg0='{UNIT}'");
    let mut changes = bus.signals(&rule).await?;
    let mut earlier = std::pin::pin!(async {
        bus.call("Subscribe", &()).await?;
        list(bus, glob.glob().glob()).await
    });
    let mut listed = false;
    loop {
        tokio::select! {
            units = &mut earlier, if !listed => {
                listed = true;
                units?.into_iter().for_each(&mut *report);
            }
            change = changes.next() => match change {
                Some(change) => started(&change?, glob).into_iter().for_each(&mut *report),
                None => return Ok(()),
            },
        }
    }
}

fn started(signal: &Message, glob: &GlobMatcher) -> Option<ActiveUnit> {
    let name = bus::unit_name(signal.header().path()?).filter(|name| glob.is_match(name))?;
    let (_, mut changed, _): (String, HashMap<String, OwnedVariant>, Vec<String>) =
        signal.body().deserialize().ok()?;
    let state = String::try_from(changed.remove("ActiveState")?).ok()?;
    let since = u64::try_from(changed.remove("ActiveEnterTimestamp")?).ok()?;
    let invocation = Vec::<u8>::try_from(changed.remove("InvocationID")?).ok()?;
    (state == "active").then(|| ActiveUnit::new(name, since, &invocation, true))
}
