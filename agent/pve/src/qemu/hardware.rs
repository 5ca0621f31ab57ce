//! The names of PCI and USB devices.

use std::fmt;
use std::str::FromStr;

use crate::InvalidName;
use crate::props::is_digits;

/// A PCI function, or without a function number every function of a device. Displays as sysfs
/// names it, so `00:02.0` equals `0000:00:02.0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u32,
    device: u32,
    function: Option<u32>,
}

impl PciAddress {
    /// The addresses of a `host=` property.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, InvalidName> {
        text.split(';').map(|part| part.trim().parse()).collect()
    }

    /// Whether some function is named by both.
    pub fn overlaps(self, other: Self) -> bool {
        (self.domain, self.bus, self.device) == (other.domain, other.bus, other.device)
            && self
                .function
                .zip(other.function)
                .is_none_or(|(a, b)| a == b)
    }
}

impl FromStr for PciAddress {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let parse = || {
            let (rest, function) = match text.split_once('.') {
                Some((rest, function)) => (rest, Some(hex(function, 1..=1)?)),
                None => (text, None),
            };
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0000", rest));
            Some(Self {
                domain: hex(domain, 4..=8)?,
                bus: hex(bus, 2..=2)?,
                device: hex(device, 2..=2)?,
                function,
            })
        };
        let cause = "it looks like 0000:01:00.0, 01:00.0 or 01:00";
        parse().ok_or_else(|| InvalidName::new("a PCI address", text, cause))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}",
            self.domain, self.bus, self.device
        )?;
        self.function.map_or(Ok(()), |n| write!(f, ".{n:x}"))
    }
}

/// What a `usbN` slot passes through.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UsbDevice {
    /// Whichever device has these ids.
    Id { vendor: u32, product: u32 },
    /// Whatever is plugged into a port, such as `1-2.3`.
    Port(String),
    /// A device of the SPICE client, not of the node.
    Spice,
}

impl FromStr for UsbDevice {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let id = |part: &str| hex(part.strip_prefix("0x").unwrap_or(part), 4..=4);
        if text.eq_ignore_ascii_case("spice") {
            Ok(Self::Spice)
        } else if let Some((vendor, product)) = text.split_once(':')
            && let (Some(vendor), Some(product)) = (id(vendor), id(product))
        {
            Ok(Self::Id { vendor, product })
        } else if let Some((bus, ports)) = text.split_once('-')
            && is_digits(bus)
            && ports.split('.').all(is_digits)
        {
            Ok(Self::Port(text.to_owned()))
        } else {
            let cause = "it looks like 1a86:55d4, 1-2.3 or spice";
            Err(InvalidName::new("a USB device", text, cause))
        }
    }
}

impl fmt::Display for UsbDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id { vendor, product } => write!(f, "{vendor:04x}:{product:04x}"),
            Self::Port(port) => f.write_str(port),
            Self::Spice => f.write_str("spice"),
        }
    }
}

pub(crate) fn hex(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<u32> {
    let valid = digits.contains(&text.len()) && text.bytes().all(|b| b.is_ascii_hexdigit());
    u32::from_str_radix(text, 16).ok().filter(|_| valid)
}
