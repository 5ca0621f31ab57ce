//! Calls about cloud-init, and what other calls ask of it.

mod auto_pin;
mod check;
mod foresee;
mod pin;
mod scan;

pub use auto_pin::{auto_pin, endangered};
pub use check::{OtherNode, WhatIf, check, describe_host, statuses};
pub use foresee::{id_warning, snippet_warnings};
pub use pin::{PinOptions, pin, release};
pub use scan::VmScan;
