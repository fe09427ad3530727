//! Generates the stream's messages again, because `tailrace-rpc` would bring all of gRPC along.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const FOLDER: &str = "../../broker/rpc/proto";
    println!("cargo::rerun-if-changed={FOLDER}/stream.proto");
    tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(["stream.proto"], [FOLDER])?)?;
    Ok(())
}
