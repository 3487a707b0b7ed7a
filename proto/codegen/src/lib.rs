//! Generates prost messages and tonic services with protox, so that no build needs `protoc`.
//!
//! It offers the calls that etcd-client's build script makes of `tonic-prost-build`, and takes
//! that crate's place through the workspace's `[patch]`.

use std::{env, error::Error, fs, path::PathBuf};

use proc_macro2::TokenStream;
use prost::Message;
use tonic_build::CodeGenBuilder;

/// Starts a build of clients and servers.
pub fn configure() -> Builder {
    Builder { server: true, bytes: false }
}

/// What to generate.
#[derive(Clone, Copy)]
pub struct Builder {
    server: bool,
    bytes: bool,
}

impl Builder {
    /// Whether to generate servers as well as clients.
    pub fn build_server(self, server: bool) -> Self {
        Self { server, ..self }
    }

    /// Makes `bytes` fields `Bytes`, which are passed on without a copy.
    pub fn shared_bytes(self) -> Self {
        Self { bytes: true, ..self }
    }

    /// Writes a module per package into `OUT_DIR`, and `descriptors.bin` for reflection.
    pub fn compile_protos(self, files: &[&str], roots: &[&str]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(files, roots)?;
        let out = PathBuf::from(env::var("OUT_DIR")?);
        fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

        let mut config = prost_build::Config::new();
        if self.bytes {
            config.bytes([".skillway"]);
        }
        Ok(config.service_generator(Box::new(self)).compile_fds(descriptors)?)
    }
}

impl prost_build::ServiceGenerator for Builder {
    fn generate(&mut self, mut service: prost_build::Service, out: &mut String) {
        let methods = service.methods.drain(..).map(Method).collect();
        let service = Service { service, methods };
        let mut generator = CodeGenBuilder::new();
        generator.emit_package(true);
        out.push_str(&generator.generate_client(&service, "super").to_string());
        if self.server {
            out.push_str(&generator.generate_server(&service, "super").to_string());
        }
    }
}

struct Service {
    service: prost_build::Service,
    methods: Vec<Method>,
}

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.service.name
    }

    // The name on the wire differs from the Rust one: `KV` and `Kv`.
    fn identifier(&self) -> &str {
        &self.service.proto_name
    }

    fn package(&self) -> &str {
        &self.service.package
    }

    fn methods(&self) -> &[Method] {
        &self.methods
    }

    fn comment(&self) -> &[String] {
        &self.service.comments.leading
    }
}

struct Method(prost_build::Method);

impl tonic_build::Method for Method {
    type Comment = String;

    fn name(&self) -> &str {
        &self.0.name
    }

    fn identifier(&self) -> &str {
        &self.0.proto_name
    }

    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }

    fn client_streaming(&self) -> bool {
        self.0.client_streaming
    }

    fn server_streaming(&self) -> bool {
        self.0.server_streaming
    }

    fn comment(&self) -> &[String] {
        &self.0.comments.leading
    }

    fn request_response_name(&self, module: &str, _: bool) -> (TokenStream, TokenStream) {
        let path = |name: &str| format!("{module}::{name}").parse().expect("prost names a type");
        (path(&self.0.input_type), path(&self.0.output_type))
    }
}
