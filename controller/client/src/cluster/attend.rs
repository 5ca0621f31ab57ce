//! What goes on beside a call: hearing what it waits for, and interrupting it.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use pvehatch_proto::v1::connection_service_client::ConnectionServiceClient;
use pvehatch_proto::v1::{ErrorReason, InterruptRequest, Progress, WatchWaitsRequest};
use tokio::time::sleep;

use crate::{Client, Connection, Error, Observer, Result, stub};

/// A call that ends sooner costs no second request.
const QUICK: Duration = Duration::from_millis(500);

impl Client {
    /// Has `observer` told what calls wait for on a node, and what an interruption leaves to end.
    /// A client has only one, so a second is ignored.
    pub fn observe(&self, observer: Observer) {
        let _ = self.attendance().observer.set(observer);
    }

    /// Makes this client's applies and pins, now and later, begin no further guest or file. Each
    /// ends once the nodes have finished what they had begun, and reports the rest as
    /// [`ErrorReason::Interrupted`].
    pub fn interrupt(&self) {
        self.attendance().interrupted.send_replace(true);
    }

    /// Runs for as long as a call on that node does.
    pub(super) async fn show_waits(&self, node: &Connection) -> Infallible {
        if self.attendance().observer.get().is_some() {
            sleep(QUICK).await;
            let _alone = node.watching_waits().lock().await;
            // The call itself will tell of a lost connection, and an older agent has no such list.
            let _ = self.follow_waits(node).await;
        }
        pending().await
    }

    async fn follow_waits(&self, node: &Connection) -> Result<()> {
        let mut service = stub!(ConnectionServiceClient, node);
        let watch = service.watch_waits(WatchWaitsRequest {}).await?;
        let mut updates = watch.into_inner();
        while let Some(update) = updates.message().await? {
            for cause in update.waits {
                self.tell(format!("waiting on {}: {cause}", node.name()));
            }
        }
        Ok(())
    }

    /// For work that changes nothing or can resume, and so is simply dropped.
    pub(super) async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.interruption() => Err(interrupted()),
            result = work => result,
        }
    }

    /// For a call that changes the node, which is asked to stop and then heard out.
    pub(super) async fn winding_down<T>(
        &self,
        node: &Connection,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if *self.attendance().interrupted.borrow() {
            return Err(interrupted());
        }
        tokio::select! {
            result = call => result,
            never = self.pass_on_interruption(node) => match never {},
        }
    }

    async fn pass_on_interruption(&self, node: &Connection) -> Infallible {
        self.interruption().await;
        let (name, mut service) = (node.name(), stub!(ConnectionServiceClient, node));
        match service.interrupt(InterruptRequest {}).await {
            Ok(answer) => match answer.into_inner().under_way.join(", ").as_str() {
                "" => self.tell(format!("{name} begins nothing more")),
                parts => self.tell(format!("{name} finishes {parts}, and begins nothing more")),
            },
            Err(status) => {
                let cause = Error::from(status);
                self.tell(format!("{name} may go on: {}", cause.message()));
            }
        }
        pending().await
    }

    async fn interruption(&self) {
        let mut interrupted = self.attendance().interrupted.subscribe();
        let _ = interrupted.wait_for(|it| *it).await;
    }

    fn tell(&self, step: String) {
        if let Some(observer) = self.attendance().observer.get() {
            observer.progress(&Progress {
                step,
                ..Progress::default()
            });
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Attendance {
    observer: std::sync::OnceLock<Observer>,
    interrupted: tokio::sync::watch::Sender<bool>,
}

fn interrupted() -> Error {
    Error::new(ErrorReason::Interrupted, "the call was interrupted")
        .hint("run the same command again to do the rest")
}
