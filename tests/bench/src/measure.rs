//! Clocks and gauges.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use nix::unistd::Pid;

/// Runs `command`, which must succeed, and returns how long it took.
pub fn time(command: &mut Command) -> Result<Duration> {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let start = Instant::now();
    let output = command
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let elapsed = start.elapsed();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed ({}):\n{stderr}",
        output.status
    );
    Ok(elapsed)
}

/// The median of each of the times that `round` returns, after one round to warm the caches.
///
/// Taking them in turn, in one round, lets any noise on the machine fall on all of them alike.
pub fn medians<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> Result<[Duration; N]>,
) -> Result<[Duration; N]> {
    round()?;
    let samples = (0..rounds.max(1))
        .map(|_| round())
        .collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| {
        let mut times: Vec<_> = samples.iter().map(|sample| sample[column]).collect();
        times.sort();
        times[times.len() / 2]
    }))
}

/// A line of `/proc/PID/status`, in bytes: `VmRSS` for the memory held now, `VmHWM` for its peak.
pub fn memory(pid: u32, field: &str) -> Result<u64> {
    kibibytes(&format!("/proc/{pid}/status"), field)
}

/// The most that the peaks of a process and of its living descendants add up to while `work` runs.
pub fn peak_memory_during(pid: u32, work: impl FnOnce() -> Result<()> + Send) -> Result<u64> {
    std::thread::scope(|scope| {
        let (work, mut peak) = (scope.spawn(work), 0);
        while !work.is_finished() {
            peak = peak.max(peaks_from(pid));
            std::thread::sleep(Duration::from_millis(1));
        }
        let outcome = work.join().ok().context("the work has panicked")?;
        outcome.map(|()| peak.max(peaks_from(pid)))
    })
}

/// A process that has ended counts as nothing.
fn peaks_from(pid: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    let lists = threads
        .flatten()
        .flat_map(|it| fs::read_to_string(it.path().join("children")));
    let children = String::from_iter(lists);
    // Until its exec, a child shows its parent's memory as its own.
    let line = |pid| fs::read(format!("/proc/{pid}/cmdline")).ok();
    let children = children.split_whitespace().flat_map(str::parse::<u32>);
    let started = children.filter(|child| line(*child) != line(pid));
    memory(pid, "VmHWM").unwrap_or(0) + started.map(peaks_from).sum::<u64>()
}

fn kibibytes(path: &str, field: &str) -> Result<u64> {
    let amount: u64 = labelled(path, field)?.trim_end_matches(" kB").parse()?;
    Ok(amount * 1024)
}

fn labelled(path: &str, label: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let found = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == label);
    Ok(found
        .with_context(|| format!("{path} has no {label}"))?
        .1
        .trim()
        .to_owned())
}

/// The processor time that a process has used, without that of its children.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into()?))?;
    Ok(clock.now()?.into())
}

/// The processor time of the commands that have ended so far.
pub fn commands_cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

/// The hardware, and the load that other work puts on it.
pub fn machine() -> Result<String> {
    let processor =
        labelled("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let memory = kibibytes("/proc/meminfo", "MemTotal")? as f64 / f64::from(1 << 30);
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "{cores} cores of {processor}, {memory:.0} GiB of memory, load {load} at the start."
    ))
}
