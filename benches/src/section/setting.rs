//! The hardware and the versions.

use std::env::consts::{ARCH, OS};

use anyhow::{Context, Result};

use crate::options::Options;
use crate::plan::Contender;
use crate::rig::Rig;

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let mut hardware = vec![format!("{} cores", std::thread::available_parallelism()?)];
    hardware.extend(system_field("/proc/cpuinfo", "model name"));
    let memory = system_field("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse().ok());
    hardware.extend(memory.map(|kibibytes: f64| format!("{:.0} GiB", kibibytes / 1024.0 / 1024.0)));
    hardware.push(format!("{OS} on {ARCH}"));

    let stats = rig.server.stats().await;
    let server = stats.all.get("zk_version").and_then(|text| text.split(['-', ',']).next());
    let mut versions = vec![
        format!("zklock {}", env!("CARGO_PKG_VERSION")),
        format!("zookeeper-client {}", locked_version("zookeeper-client").context("Cargo.lock lacks the client")?),
        format!("ZooKeeper {} (one server, syncing to disk)", server.context("the server gave no version")?),
    ];
    if let Some(peers) = &rig.peers {
        versions.push(peers.versions.clone());
        versions.push(format!("rslock {}", locked_version("rslock").context("Cargo.lock lacks rslock")?));
    }
    if options.times_curator() {
        let jvm = &mut rig.crew.pool(Contender::Curator, &rig.server.address(), 1)?[0];
        jvm.send("versions");
        versions.push(jvm.line().await);
    }

    println!("# zklock benchmark\n");
    println!("{}, shared by servers, proxies and contenders. {}.\n", hardware.join(", "), versions.join(", "));
    if cfg!(debug_assertions) {
        println!("**This is a debug build, so its figures mean nothing. Use `--release`.**\n");
    }
    Ok(())
}

fn system_field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
}

fn locked_version(package: &str) -> Option<&'static str> {
    let name = format!("name = \"{package}\"");
    include_str!("../../../Cargo.lock").lines().skip_while(|line| *line != name).nth(1)?.split('"').nth(1)
}
