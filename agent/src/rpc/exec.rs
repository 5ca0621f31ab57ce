//! `ExecService`.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use pvehatch_host::exec::{CommandEvent, CommandInput, CommandOutput, Pushed};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::exec::ExecTask;
use pvehatch_proto::v1::exec_request::Part;
use pvehatch_proto::v1::exec_response::Update;
use pvehatch_proto::v1::exec_service_server::{ExecService, ExecServiceServer};
use pvehatch_proto::v1::exec_start::Task;
use pvehatch_proto::v1::{
    CheckExecRequest, CheckExecResponse, ExecRequest, ExecResponse, ExecStart,
};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replier, Replies};
use crate::engine::Call;
use crate::engine::exec::ExecSpec;

const MOST_INPUT_BYTES: usize = 1 << 20;
/// Beyond these blocks of output, the command waits for the client.
const REPLIES_QUEUED: usize = 4;
const TIME_TO_START: Duration = Duration::from_secs(30);
/// How soon a command ends after its grant has gone.
const RECHECK: Duration = Duration::from_secs(2);
/// Of what the tools of a push or a pull say.
const MOST_SAID: usize = 1024;

pub(super) fn add_to(routes: &mut RoutesBuilder, api: &Api) {
    let server = ExecServiceServer::new(api.clone());
    routes.add_service(server.max_decoding_message_size(MOST_INPUT_BYTES + 16));
}

#[tonic::async_trait]
impl ExecService for Api {
    type ExecStream = Replies<ExecResponse>;

    async fn exec(
        &self,
        request: Request<Streaming<ExecRequest>>,
    ) -> Result<Response<Self::ExecStream>, Status> {
        let api = self.clone();
        self.streaming_within(
            REPLIES_QUEUED,
            request,
            move |call, mut requests, replier| {
                let runtime = Handle::current();
                let spec = &runtime.block_on(first(call, &mut requests))?;
                let _permit = call.agent.commands.take(call.caller.name())?;
                let session = Session {
                    api: &api,
                    call,
                    spec,
                    replier,
                };
                let talk = |input, output| runtime.block_on(session.talk(requests, input, output));
                let ended = call.host().exec(spec.approve(call)?, talk);
                ended.map_err(|error| error.about(spec.vmid))
            },
        )
    }

    async fn check_exec(
        &self,
        request: Request<CheckExecRequest>,
    ) -> Result<Response<CheckExecResponse>, Status> {
        self.unary(request, |call, it| {
            let report = Some(spec(it.start.unwrap_or_default())?.preview(call)?);
            Ok(CheckExecResponse { report })
        })
        .await
    }
}

async fn first(call: &Call, requests: &mut Streaming<ExecRequest>) -> Result<ExecSpec> {
    let first = timeout(TIME_TO_START, requests.message());
    match call.agent.stopping.run_until_cancelled(first).await {
        Some(Ok(Ok(Some(ExecRequest {
            part: Some(Part::Start(start)),
        })))) => spec(start),
        Some(_) => Err(Error::invalid(
            "the call must begin with `start`, of at most 1 MiB",
        )),
        None => Err(Error::new(Reason::Unavailable, "the agent is stopping")),
    }
}

fn spec(start: ExecStart) -> Result<ExecSpec> {
    let user = match start.user.as_deref().map(|it| it.split_once(':').ok_or(it)) {
        None => None,
        Some(Ok((user, group))) => Some((user.parse()?, Some(group.parse()?))),
        Some(Err(user)) => Some((user.parse()?, None)),
    };
    if start.timeout_seconds == Some(0) {
        return Err(Error::invalid("a timeout is at least one second"));
    }
    Ok(ExecSpec {
        vmid: start.vmid.try_into()?,
        user,
        timeout: start
            .timeout_seconds
            .map(|it| Duration::from_secs(it.into())),
        task: match start.task {
            Some(Task::Command(it)) => ExecTask::command(it.argv, it.environment)?,
            Some(Task::Push(it)) => ExecTask::push(it.path, it.new_mode.unwrap_or(0o644))?,
            Some(Task::Pull(path)) => ExecTask::pull(path)?,
            None => return Err(Error::invalid("there is no command to run")),
        },
    })
}

struct Session<'a> {
    api: &'a Api,
    call: &'a Call,
    spec: &'a ExecSpec,
    replier: &'a Replier<ExecResponse>,
}

impl Session<'_> {
    /// Each way to end is watched at all times, whichever side has stopped reading.
    async fn talk(
        &self,
        requests: Streaming<ExecRequest>,
        mut input: CommandInput,
        output: CommandOutput,
    ) -> Result<()> {
        tokio::select! {
            ended = self.relay_output(output) => ended,
            Err(error) = relay_input(requests, &mut input) => Err(error),
            Err(error) = self.follow_grant() => Err(error),
            error = self.time_out() => Err(error),
            () = self.replier.closed() => Err(killed(Reason::Unavailable, "the client has gone")),
            () = self.call.agent.stopping.cancelled() => {
                Err(killed(Reason::Unavailable, "the agent is stopping"))
            }
        }
    }

    async fn relay_output(&self, mut output: CommandOutput) -> Result<()> {
        let (is_command, is_push) = (
            matches!(self.spec.task, ExecTask::Command { .. }),
            matches!(self.spec.task, ExecTask::Push { .. }),
        );
        let keep = |said: &mut Vec<u8>, bytes: &[u8]| {
            said.extend(bytes.iter().take(MOST_SAID - said.len()));
        };
        output.started().await?;
        self.reply(Update::Started(true)).await;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let code = loop {
            match output.next().await? {
                CommandEvent::Stdout(bytes) if is_push => keep(&mut stdout, &bytes),
                CommandEvent::Stdout(bytes) => self.reply(Update::Stdout(bytes)).await,
                CommandEvent::Stderr(bytes) if is_command => {
                    self.reply(Update::Stderr(bytes)).await
                }
                CommandEvent::Stderr(bytes) => keep(&mut stderr, &bytes),
                CommandEvent::Exit(code) => break code,
            }
        };
        self.spec.record_exit(self.call, code);
        let last = match Pushed::from_output(&stdout) {
            Some(pushed) if code == 0 => Update::Report(self.spec.pushed(self.call, pushed)),
            None if is_command || (code == 0 && !is_push) => Update::ExitCode(code.unsigned_abs()),
            _ => return Err(self.spec.file_failure(code, &stderr)),
        };
        self.reply(last).await;
        Ok(())
    }

    async fn reply(&self, update: Update) {
        let update = Some(update);
        self.replier.deliver(ExecResponse { update }).await;
    }

    async fn follow_grant(&self) -> Result<Infallible> {
        loop {
            sleep(RECHECK).await;
            let (call, spec) = (self.call.clone(), self.spec.clone());
            self.api
                .blocking(move || spec.require_still_granted(&call))
                .await?;
        }
    }

    async fn time_out(&self) -> Error {
        let Some(time) = self.spec.timeout else {
            return pending().await;
        };
        sleep(time).await;
        killed(
            Reason::TimedOut,
            &format!("its {} s have passed", time.as_secs()),
        )
    }
}

/// A write fails only once the command has ended, and then its output tells how.
async fn relay_input(mut requests: Streaming<ExecRequest>, input: &mut CommandInput) -> Result<()> {
    let mut written = input.begin().await;
    while written.is_ok() {
        let request = match requests.message().await {
            Err(status) if status.code() == tonic::Code::OutOfRange => {
                let why = "a piece of its input is larger than 1 MiB";
                return Err(killed(Reason::LimitExceeded, why));
            }
            received => received.ok().flatten(),
        };
        written = match request.and_then(|it| it.part) {
            Some(Part::Input(bytes)) => input.write(&bytes).await,
            Some(Part::EndOfInput(true)) => {
                let _ = input.end().await;
                break;
            }
            _ => return Err(killed(Reason::Unavailable, "its input was cut off")),
        };
    }
    Ok(())
}

fn killed(reason: Reason, why: &str) -> Error {
    Error::new(reason, format!("the command was killed: {why}"))
}
