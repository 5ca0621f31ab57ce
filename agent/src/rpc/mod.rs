//! The gRPC surface: turns wire messages into checked types, and errors into statuses.

/// Wraps [`Api`] in a generated server, with the limit on the size of requests.
macro_rules! service {
    ($server:ident, $api:expr) => {
        $server::new($api.clone()).max_decoding_message_size(pvehatch_proto::MAX_REQUEST_BYTES)
    };
}

mod api;
mod api_access;
mod audit;
mod cloudinit;
mod config;
mod connection;
mod container;
mod device;
mod doctor;
mod enrolment;
mod event;
mod exec;
mod gate;
mod image;
mod inventory;
mod manifest;
mod node;
mod plain;
mod power;
mod revocation;
mod server;
mod snippet;
mod table;
mod vm;

use pvehatch_model::error::{Error, Result};
use tonic::service::{Routes, RoutesBuilder};

pub use self::api::{Api, Replier, Replies};
pub use self::server::serve;

fn routes(api: &Api) -> Result<Routes> {
    let mut routes = RoutesBuilder::default();
    for add_to in [
        api_access::add_to,
        audit::add_to,
        cloudinit::add_to,
        config::add_to,
        connection::add_to,
        device::add_to,
        doctor::add_to,
        enrolment::add_to,
        event::add_to,
        exec::add_to,
        image::add_to,
        inventory::add_to,
        manifest::add_to,
        node::add_to,
        power::add_to,
        snippet::add_to,
    ] {
        add_to(&mut routes, api);
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pvehatch_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let failed = |error| Error::internal(format!("cannot describe the API: {error}"));
    routes
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?);
    Ok(routes.routes().prepare())
}
