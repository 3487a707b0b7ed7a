//! Generates the wire types.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=protos");
    tonic_prost_build::configure()
        .shared_bytes()
        .compile_protos(&["skillway/v1/skillway.proto", "google/rpc/status.proto"], &["protos"])
}
