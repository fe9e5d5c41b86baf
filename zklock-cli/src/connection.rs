//! Choosing the client.

use std::path::{Path, PathBuf};

use clap::Args;
use zklock_runtime::{Client, Config, LockError};

use crate::failure::{Code, Failure};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Read this file, and not the environment [default: $ZKLOCK_CONFIG, else ./zklock.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which client of the configuration to use
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    client: String,
    /// Replace the client's servers, as in "zk1:2181,zk2:2181". It needs no file
    #[arg(long, global = true, value_name = "HOSTS")]
    connect: Option<String>,
}

impl Connection {
    pub(crate) fn client(&self) -> Result<Client, Failure> {
        let client = Client::new(&self.config()?, &self.client)?;
        if client.is_in_process() {
            let message = format!(
                "client `{}` is the in-process store, whose locks no other process sees; \
                 name a ZooKeeper server in the configuration or with --connect",
                self.client
            );
            return Err(Failure::new(Code::Config, message));
        }
        Ok(client)
    }

    fn config(&self) -> Result<Config, LockError> {
        // A file that exists is read even with --connect: without its namespace, a path would name another lock.
        let config = match &self.config {
            Some(file) => Config::from_file(file)?,
            None if self.connect.is_some() && !environment_has_file() => Config::default(),
            None => Config::from_env()?,
        };
        match &self.connect {
            Some(connect) => config.with_connect(&self.client, connect),
            None => Ok(config),
        }
    }
}

fn environment_has_file() -> bool {
    std::env::var_os("ZKLOCK_CONFIG").is_some_and(|file| !file.is_empty())
        || Path::new("zklock.toml").symlink_metadata().is_ok()
}
