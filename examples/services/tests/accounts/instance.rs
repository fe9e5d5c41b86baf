//! One running copy of the service, and requests to it.

use std::path::Path;
use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zklock_tests::Worker;

pub(crate) struct Instance {
    pub(crate) process: Worker,
    pub(crate) http: Http,
}

impl Instance {
    /// With `dir`'s `zklock.toml` and `accounts.db`.
    pub(crate) async fn start(dir: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_accounts"));
        command.args(["127.0.0.1:0", "accounts.db"]).current_dir(dir);
        let mut process = Worker::spawn(command.env_remove("ZKLOCK_CONFIG").env_remove("ZKLOCK_CONNECT"));
        let http = Http(process.line().await.strip_prefix("listening on ").unwrap().to_owned());
        Self { process, http }
    }
}

#[derive(Clone)]
pub(crate) struct Http(String);

impl Http {
    /// The status and the body, or `None` if the connection failed.
    pub(crate) async fn request(&self, method_and_path: &str, json: &str) -> Option<(u16, String)> {
        let headers = "Host: localhost\r\nConnection: close\r\nContent-Type: application/json";
        let request =
            format!("{method_and_path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{json}", json.len());
        let (mut stream, mut response) = (TcpStream::connect(&self.0).await.ok()?, String::new());
        stream.write_all(request.as_bytes()).await.ok()?;
        stream.read_to_string(&mut response).await.ok()?;
        Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
    }

    pub(crate) async fn status(&self, method_and_path: &str, json: &str) -> Option<u16> {
        Some(self.request(method_and_path, json).await?.0)
    }

    pub(crate) async fn open(&self, id: u32, balance: i64) -> Option<u16> {
        self.status(&format!("PUT /accounts/{id}"), &format!(r#"{{"balance":{balance}}}"#)).await
    }

    pub(crate) async fn transfer(&self, from: u32, to: u32, amount: u32) -> Option<u16> {
        self.status("POST /transfers", &format!(r#"{{"from":{from},"to":{to},"amount":{amount}}}"#)).await
    }
}
