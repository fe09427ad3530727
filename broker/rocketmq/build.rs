fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["messaging.proto"], ["proto"])?;
    tonic_prost_build::configure().build_server(false).bytes(".").btree_map(".").compile_fds(files)?;
    Ok(())
}
