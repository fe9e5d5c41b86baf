//! Generates the gRPC service of tests/tonic.rs. It is described here, not in a `.proto` file, so no `protoc` is needed.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let ship = Method::builder()
        .name("ship")
        .route_name("Ship")
        .input_type("crate::ShipRequest")
        .output_type("crate::ShipReply")
        .codec_path("tonic_prost::ProstCodec");
    Builder::new().compile(&[Service::builder().name("Orders").package("shop").method(ship.build()).build()]);
}
