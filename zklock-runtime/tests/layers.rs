//! Each folder of the core refers only to the folders below it, and so never to a recipe.

use std::path::{Path, PathBuf};

/// From the bottom up.
const CORE: &[&str] =
    &["os", "signal", "time", "error", "names", "messages", "config", "protocol", "backend", "engine", "call"];

/// These stand on the core, and may refer to each other.
const TOP: &[&str] = &["client", "held", "lock", "macro_support", "recipes", "registry"];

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
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap().to_owned();
        if ["lib", "simulation", "interleavings"].contains(&&*module) || relative.iter().any(|part| part == "tests") {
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
fn the_core_refers_only_downwards_and_names_no_recipe() {
    let height = |module: &str| CORE.iter().position(|listed| *listed == module);
    let mut upward = Vec::new();
    for (module, place, line) in code().into_iter().filter(|(module, ..)| !TOP.contains(&module.as_str())) {
        let own = height(&module).unwrap_or_else(|| panic!("`{module}` is in no layer"));
        for path in line.split("crate::").skip(1) {
            let target = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            // What is no module of the core is at the top, or is a re-export of `lib.rs`.
            if height(target).is_none_or(|target| target > own) {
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
