//! Takes the guide's listing out of its page, and generates the gRPC service of tests/tonic.rs.

use std::path::Path;
use std::{env, fs};

use tonic_build::manual::{Builder, Method, Service};

const GUIDE: &str = "../../docs/guide.md";

fn main() {
    println!("cargo::rerun-if-changed={GUIDE}");
    extract_listing();
    generate_grpc_service();
}

fn extract_listing() {
    let page = fs::read_to_string(GUIDE).expect("cannot read the guide");
    let blocks: Vec<_> = page.split("```rust").skip(1).collect();
    let [block] = blocks[..] else { panic!("the guide has {} Rust listings, and only one can be built", blocks.len()) };
    let listing: Vec<_> = block.lines().skip(1).take_while(|line| *line != "```").collect();
    let file = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("guide.rs");
    fs::write(file, listing.join("\n")).expect("cannot write the guide's listing");
}

/// The service is described here, not in a `.proto` file, so that no `protoc` is needed.
fn generate_grpc_service() {
    let ship = Method::builder()
        .name("ship")
        .route_name("Ship")
        .input_type("crate::ShipRequest")
        .output_type("crate::ShipReply")
        .codec_path("tonic_prost::ProstCodec");
    Builder::new().compile(&[Service::builder().name("Orders").package("shop").method(ship.build()).build()]);
}
