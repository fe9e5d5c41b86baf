//! Each layer of the runtime refers only to the layers below it, as `docs/architecture.md` says.

use std::path::{Path, PathBuf};

/// From the bottom up. The modules of one layer may refer to each other only in the order in which they are listed.
const LAYERS: &[&[&str]] = &[
    &["os", "signal", "time", "error", "names", "messages"],
    &["config"],
    &["protocol"],
    &["backend"],
    &["engine"],
    &["deadlock"],
    &["chain"],
    &["acquire"],
    &["run"],
    &["api"],
    &["inspect", "once"],
    &["client", "testing", "registry", "macro_support"],
];

/// This module is above `lib.rs`, and refers only to what that exports.
const ON_THE_PUBLIC_API: &str = "share";

/// The protocol does no I/O, reads no clock and runs no application code, so it has no use for any of these.
const FOREIGN_TO_THE_PROTOCOL: &[&str] = &[
    "crate::os",
    "crate::signal",
    "tokio::",
    "tracing::",
    "metrics::",
    "zookeeper_client",
    "Waker",
    "Instant",
    "SystemTime",
    "std::fs",
    "std::net",
    "std::thread",
];

fn source_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| source_files(&entry.unwrap().path())).collect();
    }
    vec![path.to_owned()]
}

/// Each line of code outside tests and comments, with its top-level module and its place.
fn code() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut lines = Vec::new();
    for file in source_files(&root) {
        let relative = file.strip_prefix(root.join("recipes")).or(file.strip_prefix(&root)).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap().to_owned();
        if ["lib", "mod", "simulation", "interleavings"].contains(&&*module)
            || relative.iter().any(|part| part == "tests")
        {
            continue;
        }
        let text = std::fs::read_to_string(&file).unwrap();
        let before_tests = text.lines().take_while(|line| *line != "mod tests {");
        for (index, line) in before_tests.enumerate().filter(|(_, line)| !line.trim_start().starts_with("//")) {
            lines.push((module.clone(), format!("{}:{}", file.display(), index + 1), line.to_owned()));
        }
    }
    assert!(lines.len() > 1000, "the sources were not found");
    lines
}

#[test]
fn imports_point_down() {
    let height = |module: &str| LAYERS.concat().iter().position(|listed| *listed == module);
    let mut upward = Vec::new();
    for (module, place, line) in code() {
        if module == ON_THE_PUBLIC_API {
            continue;
        }
        let own = height(&module).unwrap_or_else(|| panic!("`{module}` is in no layer"));
        for path in line.replace("recipes::", "").split("crate::").skip(1) {
            let target = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            // What is no module is a re-export of `lib.rs`, which is above them all.
            let is_upward = height(target).is_none_or(|target| target > own);
            // This recipe adds a method to `Client`, which takes what inspection gives.
            if is_upward && !(module == "deadlock" && ["client", "inspect"].contains(&target)) {
                upward.push(format!("{place}: {}", line.trim()));
            }
        }
    }
    assert!(upward.is_empty(), "these refer to a higher layer:\n{}", upward.join("\n"));
}

#[test]
fn the_protocol_has_no_io_no_clock_and_no_application_code() {
    let is_impure = |line: &str| FOREIGN_TO_THE_PROTOCOL.iter().any(|name| line.contains(name));
    let impure: Vec<_> =
        code().into_iter().filter(|(module, _, line)| module == "protocol" && is_impure(line)).collect();
    assert!(impure.is_empty(), "{impure:#?}");
}
