//! Stops a build for a system that is not Unix with one error, where the compiler would give one for each use of Unix.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_UNIX").is_none() {
        println!(
            "cargo::error=the zklock command needs Unix process groups and signals: on Windows, install it in WSL. \
             The library, zklock-runtime, builds on Windows"
        );
    }
}
