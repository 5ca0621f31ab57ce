//! TOML files that the node's owner edits by hand.

use pvehatch_proto::text;
use serde::de::DeserializeOwned;

/// Reads TOML however it was saved. An error names the line but does not quote it: it may be secret.
pub fn from_toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = text::decode(bytes).map_err(|error| error.to_string())?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let Some(index) = before.map(|before| before.matches('\n').count()) else {
            return error.message().to_owned();
        };
        let fault = text.lines().nth(index).and_then(text::pasting_fault);
        let fault = fault.map(|fault| format!(" (the line {fault})"));
        format!(
            "line {}: {}{}",
            index + 1,
            error.message(),
            fault.unwrap_or_default()
        )
    })
}
