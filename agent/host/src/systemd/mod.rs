//! systemd, over D-Bus: commands as transient units, and news of units that start.
//!
//! Every function here blocks, and has a connection of its own, so a restart of D-Bus leaves no
//! shared state to repair.

mod bus;
mod transient;
mod units;

pub(super) use self::transient::run;
pub use self::units::{ActiveUnit, active_units, unit_processes, watch_units};
