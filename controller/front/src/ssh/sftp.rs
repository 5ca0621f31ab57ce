//! As much of SFTP as writing a snippet takes.

use std::io;
use std::sync::Arc;

use pvehatch_client::Error;
use russh_sftp::protocol::{
    Attrs, File, FileAttributes, Handle, Name, OpenFlags, Status, StatusCode,
};
use russh_sftp::server::{Config, Handler, StatusReply};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::snippets::{MAX_BYTES, Place, Snippets, too_large};
use crate::rest::words;

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_644;
const MAX_OPEN_FILES: usize = 8;

type Result<T> = std::result::Result<T, StatusReply>;

pub async fn serve(stream: impl AsyncRead + AsyncWrite, snippets: Arc<Snippets>) -> io::Result<()> {
    let (ours, servers) = tokio::io::duplex(64 << 10);
    russh_sftp::server::run(
        servers,
        Files {
            snippets,
            open: Vec::new(),
        },
    )
    .await;
    let ((mut requests, mut caller), (mut answers, mut server)) =
        (tokio::io::split(stream), tokio::io::split(ours));
    // The server would read on into a packet that is too long, and never answer. This hangs up.
    let screen = async {
        loop {
            let length = requests.read_u32().await?;
            if length > Config::default().max_client_packet_len {
                return Err(io::Error::other("an SFTP packet is too long"));
            }
            server.write_u32(length).await?;
            tokio::io::copy(&mut (&mut requests).take(length.into()), &mut server).await?;
        }
    };
    tokio::select! {
        result = screen => result,
        result = tokio::io::copy(&mut answers, &mut caller) => result.map(drop),
    }
}

struct Files {
    snippets: Arc<Snippets>,
    /// A handle is a position in here.
    open: Vec<Option<Open>>,
}

/// A snippet is stored whole, when it is closed or gets its mode.
struct Open {
    place: Place,
    content: Vec<u8>,
    mode: Option<u32>,
    is_stored: bool,
}

fn ok(id: u32) -> Status {
    Status {
        id,
        status_code: StatusCode::Ok,
        error_message: String::new(),
        language_tag: String::new(),
    }
}

fn attributes(id: u32, permissions: u32, size: usize) -> Attrs {
    Attrs {
        id,
        attrs: FileAttributes {
            permissions: Some(permissions),
            size: Some(size as u64),
            ..FileAttributes::empty()
        },
    }
}

/// Clients drop the message of "permission denied", and print that of a plain failure.
fn refusal(snippets: &Snippets, error: &Error) -> StatusReply {
    snippets.front.notes.error(error);
    StatusCode::Failure.with_message(words(error))
}

impl Open {
    async fn store(&mut self, snippets: &Snippets) -> Result<()> {
        // After a failure too, or closing would store it without its mode.
        self.is_stored = true;
        let write = snippets.write(&self.place, self.content.clone().into(), self.mode);
        snippets
            .front
            .changes
            .track_future(write)
            .await
            .map_err(|error| refusal(snippets, &error))
    }
}

impl Files {
    fn slot(&mut self, handle: &str) -> Result<&mut Option<Open>> {
        let slot = handle
            .parse()
            .ok()
            .and_then(|position: usize| self.open.get_mut(position));
        slot.ok_or_else(|| StatusCode::Failure.with_message("no such handle"))
    }

    fn file(&mut self, handle: &str) -> Result<&mut Open> {
        self.slot(handle)?
            .as_mut()
            .ok_or_else(|| StatusCode::Failure.with_message("the file is closed"))
    }

    async fn place(&self, path: &str) -> Result<Place> {
        self.snippets
            .place(path)
            .await
            .map_err(|error| refusal(&self.snippets, &error))
    }

    /// The snippet that this connection has just written. No other can be read.
    fn written(&self, place: Place) -> Result<Open> {
        let content = self
            .snippets
            .written(&place)
            .ok_or(StatusCode::NoSuchFile)?;
        Ok(Open {
            place,
            content: content.into(),
            mode: None,
            is_stored: true,
        })
    }
}

impl Handler for Files {
    type Error = StatusReply;

    fn unimplemented(&self) -> StatusReply {
        StatusCode::OpUnsupported
            .with_message("pvehatch: only snippets can be written over SFTP, and nothing read")
    }

    async fn realpath(&mut self, id: u32, path: String) -> Result<Name> {
        let path = if path.starts_with('/') {
            path
        } else {
            "/".to_owned()
        };
        Ok(Name {
            id,
            files: vec![File::dummy(path)],
        })
    }

    async fn stat(&mut self, id: u32, path: String) -> Result<Attrs> {
        if self.snippets.storage_of(&path).await.is_ok() {
            return Ok(attributes(id, FOLDER, 0));
        }
        let place = self
            .snippets
            .place(&path)
            .await
            .map_err(|_| StatusCode::NoSuchFile)?;
        Ok(attributes(id, FILE, self.written(place)?.content.len()))
    }

    async fn lstat(&mut self, id: u32, path: String) -> Result<Attrs> {
        self.stat(id, path).await
    }

    async fn mkdir(&mut self, id: u32, path: String, _: FileAttributes) -> Result<Status> {
        self.snippets
            .storage_of(&path)
            .await
            .map_err(|error| refusal(&self.snippets, &error))?;
        Ok(ok(id))
    }

    async fn open(
        &mut self,
        id: u32,
        path: String,
        flags: OpenFlags,
        _: FileAttributes,
    ) -> Result<Handle> {
        let place = self.place(&path).await?;
        let file = if flags.contains(OpenFlags::WRITE) {
            if flags.contains(OpenFlags::APPEND) || !flags.contains(OpenFlags::CREATE) {
                return Err(
                    StatusCode::OpUnsupported.with_message("pvehatch: a snippet is written whole")
                );
            }
            // bpg does not look at how CLOSE went.
            self.snippets
                .check_name(&place)
                .await
                .map_err(|error| refusal(&self.snippets, &error))?;
            Open {
                place,
                content: Vec::new(),
                mode: None,
                is_stored: false,
            }
        } else {
            self.written(place)?
        };
        self.open.resize_with(MAX_OPEN_FILES, || None);
        let free = self
            .open
            .iter_mut()
            .enumerate()
            .find(|(_, slot)| slot.is_none());
        let (position, slot) = free.ok_or_else(|| {
            StatusCode::Failure.with_message("pvehatch: at most 8 files can be open")
        })?;
        *slot = Some(file);
        Ok(Handle {
            id,
            handle: position.to_string(),
        })
    }

    async fn write(
        &mut self,
        id: u32,
        handle: String,
        offset: u64,
        data: Vec<u8>,
    ) -> Result<Status> {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let end = start.saturating_add(data.len());
        if end > MAX_BYTES {
            // What has come so far must not be stored at CLOSE.
            self.slot(&handle)?.take();
            return Err(refusal(&self.snippets, &too_large()));
        }
        let file = self.file(&handle)?;
        file.content.resize(end.max(file.content.len()), 0);
        file.content[start..end].copy_from_slice(&data);
        file.is_stored = false;
        Ok(ok(id))
    }

    async fn fstat(&mut self, id: u32, handle: String) -> Result<Attrs> {
        Ok(attributes(id, FILE, self.file(&handle)?.content.len()))
    }

    async fn fsetstat(&mut self, id: u32, handle: String, attrs: FileAttributes) -> Result<Status> {
        if let Some(mode) = attrs.permissions {
            let file = self.file(&handle)?;
            (file.mode, file.is_stored) = (Some(mode & 0o7777), false);
        }
        Ok(ok(id))
    }

    async fn setstat(&mut self, id: u32, path: String, attrs: FileAttributes) -> Result<Status> {
        let Some(mode) = attrs.permissions else {
            return Ok(ok(id));
        };
        let place = self.place(&path).await?;
        let mut closed = self.written(place.clone());
        let open = self
            .open
            .iter_mut()
            .flatten()
            .find(|file| file.place == place && !file.is_stored);
        let file = match open {
            Some(file) => file,
            None => closed.as_mut().map_err(|_| StatusCode::NoSuchFile)?,
        };
        file.mode = Some(mode & 0o7777);
        file.store(&self.snippets).await?;
        Ok(ok(id))
    }

    async fn close(&mut self, id: u32, handle: String) -> Result<Status> {
        if let Some(mut file) = self.slot(&handle)?.take().filter(|file| !file.is_stored) {
            file.store(&self.snippets).await?;
        }
        Ok(ok(id))
    }
}
