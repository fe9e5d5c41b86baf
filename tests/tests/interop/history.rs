//! Builds release 0.2.0 from the repository's history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const RELEASE: &str = "0.2.0";
const COMMIT: &str = "d455058dd5baf2b5a33b72c4ab15f09c26e4595c";
const PEER: &str = include_str!("../../src/bin/zklock-peer.rs");

/// The program `zklock-peer`, on that release's library and its `Cargo.lock`.
pub(crate) fn peer_of_older_release() -> &'static Path {
    static PROGRAM: LazyLock<Result<PathBuf, String>> = LazyLock::new(build);
    PROGRAM.as_ref().unwrap_or_else(|error| panic!("cannot build release {RELEASE}: {error}"))
}

fn build() -> Result<PathBuf, String> {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let checkout = cache.join(format!("release-{RELEASE}"));
    fs::create_dir_all(cache).unwrap();
    let turn = fs::File::create(cache.join("release.lock")).unwrap();
    turn.lock().unwrap();
    if !checkout.exists() {
        unpack(&checkout)?;
    }

    // As one of the release's examples, it needs no change to a manifest. Cargo would rebuild it after any write.
    let source = checkout.join("examples/examples/older-peer.rs");
    if !fs::read_to_string(&source).is_ok_and(|text| text == PEER) {
        fs::create_dir_all(source.parent().unwrap()).unwrap();
        fs::write(&source, PEER).unwrap();
    }
    // Our own target directory has most dependencies already. Cargo keeps the two releases apart by their versions.
    let target = cache.parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--package", "zklock-examples", "--example", "older-peer"]);
    cargo.args(["--config", "profile.dev.debug=false", "--config", "profile.dev.incremental=false"]);
    run(cargo.arg("--target-dir").arg(target).current_dir(&checkout))?;
    Ok(target.join("debug/examples/older-peer"))
}

/// Unpacks beside `checkout` and then renames, so that an interrupted run leaves nothing that looks complete.
fn unpack(checkout: &Path) -> Result<(), String> {
    let staging = tempfile::tempdir_in(checkout.parent().unwrap()).unwrap();
    let archive = staging.path().join("release.tar");
    let mut git = Command::new("git");
    git.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).args(["archive", COMMIT, "--output"]).arg(&archive);
    run(&mut git).map_err(|error| {
        format!("this needs a clone with the whole history; in a shallow one, run `git fetch --unshallow`\n{error}")
    })?;
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&staging))?;
    fs::remove_file(archive).unwrap();
    fs::rename(staging.keep(), checkout).unwrap();
    Ok(())
}

fn run(command: &mut Command) -> Result<(), String> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(format!("cannot start {command:?}: {error}")),
    }
}
