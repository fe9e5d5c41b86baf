//! The examples of docs/configuration.md, so that the page cannot drift from what works.

use std::path::Path;

use zklock_tests::{Server, ServerBuilder};

const PAGE: &str = include_str!("../../../docs/configuration.md");

/// The first code block in `language` under `heading`.
pub(crate) fn example(heading: &str, language: &str) -> &'static str {
    let section = PAGE.split("\n## ").find(|section| section.lines().next() == Some(heading));
    let block = section.and_then(|section| section.split_once(&format!("```{language}\n"))?.1.split_once("```"));
    block.unwrap_or_else(|| panic!("the page has no {language} example under {heading:?}")).0
}

/// A server with the `zoo.cfg` lines under `heading`, its files in `dir`, and a port of the harness's choice.
pub(crate) fn server(heading: &str, dir: &Path) -> ServerBuilder {
    example(heading, "properties").lines().fold(Server::builder(), |server, line| {
        if line.starts_with("secureClientPort=") {
            server.secure_port()
        } else {
            server.config(line.replace("/etc/zookeeper", dir.to_str().unwrap()))
        }
    })
}
