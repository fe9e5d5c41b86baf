//! One running copy of the service, and requests to it.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zklock_tests::Worker;

pub(crate) struct Instance {
    pub(crate) process: Worker,
    pub(crate) http: Http,
}

/// Skips to the line of an instance's log that contains `text`, and gives the rest of that line.
pub(crate) async fn wait_for_log(process: &mut Worker, text: &str) -> String {
    loop {
        if let Some((_, rest)) = process.line().await.split_once(text) {
            return rest.to_owned();
        }
    }
}

/// An instance's address. Methods that give an `Option` give `None` if the connection failed.
#[derive(Clone)]
pub(crate) struct Http(pub(crate) String);

/// A request that has been sent.
pub(crate) struct Request(TcpStream);

impl Http {
    pub(crate) async fn begin(&self, method_and_path: &str, json: &str) -> Option<Request> {
        let headers = "Host: localhost\r\nConnection: close\r\nContent-Type: application/json";
        let request =
            format!("{method_and_path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{json}", json.len());
        let mut stream = TcpStream::connect(&self.0).await.ok()?;
        stream.write_all(request.as_bytes()).await.ok()?;
        Some(Request(stream))
    }

    pub(crate) async fn request(&self, method_and_path: &str, json: &str) -> Option<(u16, String)> {
        self.begin(method_and_path, json).await?.response().await
    }

    pub(crate) async fn status(&self, method_and_path: &str, json: &str) -> Option<u16> {
        Some(self.request(method_and_path, json).await?.0)
    }

    pub(crate) async fn open(&self, id: u32, balance: i64) -> Option<u16> {
        self.status(&format!("PUT /accounts/{id}"), &format!(r#"{{"balance":{balance}}}"#)).await
    }

    pub(crate) async fn begin_transfer(&self, from: u32, to: u32, amount: u32) -> Option<Request> {
        self.begin("POST /transfers", &format!(r#"{{"from":{from},"to":{to},"amount":{amount}}}"#)).await
    }

    /// A request to a route of `unfenced.rs`.
    pub(crate) async fn begin_deposit(&self, route: &str, id: u32, amount: u32) -> Request {
        self.begin(&format!("POST /{route}/{id}/{amount}"), "").await.expect("the instance takes the request")
    }

    pub(crate) async fn deposit(&self, route: &str, id: u32, amount: u32) -> u16 {
        self.begin_deposit(route, id, amount).await.response().await.expect("the instance responds").0
    }

    pub(crate) async fn transfer(&self, from: u32, to: u32, amount: u32) -> Option<u16> {
        Some(self.begin_transfer(from, to, amount).await?.response().await?.0)
    }
}

impl Request {
    /// The status and the body.
    pub(crate) async fn response(mut self) -> Option<(u16, String)> {
        let mut response = String::new();
        self.0.read_to_string(&mut response).await.ok()?;
        Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
    }

    /// Closes our side, and returns when the server has closed its own, which drops the handler.
    pub(crate) async fn hang_up(mut self) {
        let _ = self.0.shutdown().await;
        self.response().await;
    }
}
