//! Choosing the client.

use std::path::PathBuf;

use clap::Args;
use zklock_runtime::{Client, Config, LockError};

use crate::failure::{Code, Failure};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Read this file. ZKLOCK_ variables apply over it [default: $ZKLOCK_CONFIG, else ./zklock.toml]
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
        // The other settings apply even with --connect: without the namespace, a path would name another lock.
        match (&self.config, &self.connect) {
            (Some(file), Some(connect)) => Config::from_file_with_connect(file, &self.client, connect),
            (Some(file), None) => Config::from_file(file),
            (None, Some(connect)) => Config::from_env_with_connect(&self.client, connect),
            (None, None) => Config::from_env(),
        }
    }
}
