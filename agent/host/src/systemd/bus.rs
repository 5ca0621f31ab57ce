//! A connection to systemd's manager on the system bus.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use zbus::connection::Builder;
use zbus::{Connection, DynamicType, Error, Message, MessageStream, OwnedVariant};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub const UNIT: &str = "org.freedesktop.systemd1.Unit";
pub const UNITS_PATH: &str = "/org/freedesktop/systemd1/unit";

/// D-Bus's customary limit for one call.
const CALL_LIMIT: Duration = Duration::from_secs(25);

/// How long to wait between attempts while the bus or systemd is away.
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Bus(Connection);

impl Bus {
    /// Returns only once systemd has answered: it joins a restarted bus a moment after others do.
    pub async fn connect(root: &Path) -> zbus::Result<Self> {
        let socket = UnixStream::connect(root.join("run/dbus/system_bus_socket"))?;
        let connecting = Builder::unix_stream(socket)
            .method_timeout(CALL_LIMIT)
            .build();
        let connection = tokio::time::timeout(CALL_LIMIT, connecting).await;
        let bus = Self(connection.map_err(io::Error::from)??);
        let question = (SYSTEMD,);
        let daemon = Some("org.freedesktop.DBus");
        let path = "/org/freedesktop/DBus";
        bus.0
            .call_method(daemon, path, daemon, "GetNameOwner", &question)
            .await?;
        Ok(bus)
    }

    pub async fn call<A>(&self, method: &str, arguments: &A) -> zbus::Result<Message>
    where
        A: Serialize + DynamicType,
    {
        self.0
            .call_method(
                Some(SYSTEMD),
                MANAGER_PATH,
                Some(MANAGER),
                method,
                arguments,
            )
            .await
    }

    pub async fn property<T>(&self, unit: &str, interface: &str, name: &str) -> zbus::Result<T>
    where
        T: TryFrom<OwnedVariant>,
        T::Error: Into<Error>,
    {
        let properties = Some("org.freedesktop.DBus.Properties");
        let (path, question) = (unit_path(unit), (interface, name));
        let reply = self
            .0
            .call_method(Some(SYSTEMD), &*path, properties, "Get", &question)
            .await?;
        reply
            .body()
            .deserialize::<OwnedVariant>()?
            .try_into()
            .map_err(Into::into)
    }

    /// systemd's signals that also match `rule`, which is in D-Bus's own syntax.
    pub async fn signals(&self, rule: &str) -> zbus::Result<MessageStream> {
        let rule = format!("type='signal',sender='{SYSTEMD}',{rule}");
        MessageStream::for_match_rule(&*rule, &self.0, None).await
    }

    /// The names of the loaded units in `state` that match a glob.
    pub async fn units(&self, state: &str, pattern: &str) -> zbus::Result<Vec<String>> {
        type Path = zbus::OwnedObjectPath;
        type Row = (
            String,
            String,
            String,
            String,
            String,
            String,
            Path,
            u32,
            String,
            Path,
        );
        let reply = self
            .call("ListUnitsByPatterns", &(vec![state], vec![pattern]))
            .await?;
        let rows: Vec<Row> = reply.body().deserialize()?;
        Ok(rows.into_iter().map(|row| row.0).collect())
    }
}

/// Runs `work` on this thread.
pub fn block_on<T>(work: impl Future<Output = zbus::Result<T>>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    result.map_err(|error| io::Error::other(format!("systemd, over D-Bus: {error}")))
}

/// Whether systemd itself said no, as opposed to the call or its answer being lost.
pub fn is_refusal(error: &Error) -> bool {
    const LOST: [&str; 4] = [
        ".NoReply",
        ".ServiceUnknown",
        ".NameHasNoOwner",
        ".Disconnected",
    ];
    matches!(error, Error::MethodError(name, ..) if !LOST.iter().any(|lost| name.ends_with(lost)))
}

/// systemd writes as `_XX` each byte that is no letter or digit, and a leading digit.
fn unit_path(unit: &str) -> String {
    let mut path = format!("{UNITS_PATH}/");
    for (position, byte) in unit.bytes().enumerate() {
        if byte.is_ascii_alphabetic() || (position > 0 && byte.is_ascii_digit()) {
            path.push(byte.into());
        } else {
            path += &format!("_{byte:02x}");
        }
    }
    path
}

/// The unit that an object path stands for.
pub fn unit_name(path: &str) -> Option<String> {
    let escaped = path
        .strip_prefix(UNITS_PATH)?
        .strip_prefix('/')?
        .replace('_', "%");
    Some(
        percent_encoding::percent_decode_str(&escaped)
            .decode_utf8()
            .ok()?
            .into_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unit_names_are_escaped_as_systemd_does() {
        for (name, escaped) in [
            ("200.scope", "_3200_2escope"),
            ("a-b_1.service", "a_2db_5f1_2eservice"),
        ] {
            let path = format!("{UNITS_PATH}/{escaped}");
            assert_eq!(unit_path(name), path);
            assert_eq!(unit_name(&path).as_deref(), Some(name));
        }
    }
}
