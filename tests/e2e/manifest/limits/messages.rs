//! What only another gRPC client would send.

use futures_util::stream::iter;
use pvehatch_client::{Client, Connection, IdentitySource, Result, stub};
use pvehatch_proto::v1::cloud_init_service_client::CloudInitServiceClient;
use pvehatch_proto::v1::config_service_client::ConfigServiceClient;
use pvehatch_proto::v1::enrolment_service_client::EnrolmentServiceClient;
use pvehatch_proto::v1::exec_service_client::ExecServiceClient;
use pvehatch_proto::v1::image_service_client::ImageServiceClient;
use pvehatch_proto::v1::manifest_service_client::ManifestServiceClient;
use pvehatch_proto::v1::{self, exec_request, upload_image_request};
use pvehatch_tests::Sandbox;

use super::capped;

#[track_caller]
fn refused<F: Future<Output = Result<()>>>(
    sb: &Sandbox,
    limit: &str,
    call: impl FnOnce(Connection) -> F,
) {
    let client = Client::new(IdentitySource::File(sb.identity())).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let error = runtime.block_on(client.on_node(None, call)).unwrap_err();
    assert!(error.message().contains(limit), "{error}");
}

#[test]
fn a_request_past_its_limit_is_refused() {
    let sb = &capped();
    let long = vec!["a".repeat(16 << 20)];
    for (delete, limit) in [
        (long, "16777216 bytes"),
        (vec![String::new(); 6 << 20], "256 MiB"),
    ] {
        let container = v1::Container {
            delete,
            ..Default::default()
        };
        let manifest = Some(v1::Manifest {
            containers: [(100, container)].into(),
            ..Default::default()
        });
        let request = v1::PlanRequest {
            manifest,
            ..Default::default()
        };
        refused(sb, limit, |node| async move {
            stub!(ManifestServiceClient, node).plan(request).await?;
            Ok(())
        });
    }
    refused(sb, "16384 bytes", |node| async move {
        let request = v1::EnrolRequest {
            client: "a".repeat(16 << 10),
            ..Default::default()
        };
        stub!(EnrolmentServiceClient, node).enrol(request).await?;
        Ok(())
    });
    refused(sb, "2048 keys", |node| async move {
        let change = Some(v1::ConfigChange {
            vmid: 200,
            kind: v1::GuestKind::Vm.into(),
            delete: vec!["name".into(); 2049],
            ..Default::default()
        });
        let request = v1::SetConfigRequest { change };
        stub!(ConfigServiceClient, node).set_config(request).await?;
        Ok(())
    });
    refused(sb, "64 KiB", |node| async move {
        let request = v1::CheckCloudInitRequest {
            resolv_conf: Some(vec![b'#'; 65 << 10].into()),
            ..Default::default()
        };
        stub!(CloudInitServiceClient, node)
            .check_cloud_init(request)
            .await?;
        Ok(())
    });
}

#[test]
fn a_piece_of_a_stream_past_its_limit_is_refused() {
    let sb = &capped();
    refused(sb, "4194304 bytes", |node| async move {
        let part = Some(upload_image_request::Part::Data(vec![1; 4 << 20].into()));
        let requests = iter([v1::UploadImageRequest { part }]);
        let mut answers = stub!(ImageServiceClient, node)
            .upload_image(requests)
            .await?;
        while answers.get_mut().message().await?.is_some() {}
        Ok(())
    });
    sb.set_running(100, true);
    refused(sb, "1 MiB", |node| async move {
        let start = exec_request::Part::Start(v1::ExecStart {
            vmid: 100,
            task: Some(v1::exec_start::Task::Command(v1::ExecCommand {
                argv: vec!["cat".into()],
                ..Default::default()
            })),
            ..Default::default()
        });
        let parts = [start, exec_request::Part::Input(vec![1; 2 << 20].into())];
        let requests = iter(parts.map(|it| v1::ExecRequest { part: Some(it) }));
        let mut answers = stub!(ExecServiceClient, node).exec(requests).await?;
        while answers.get_mut().message().await?.is_some() {}
        Ok(())
    });
}
