//! Four tellers pay out of one account at once: first without a lock, then with one.
//!
//! `cargo run --example bank` needs no server. With `ZKLOCK_CONNECT` set, each teller is a process of its own.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, process};

use tokio::task::JoinSet;
use tokio::time::sleep;
use zklock_runtime::distributed_lock;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const OPENING_BALANCE: u64 = 100;
const AMOUNT: u64 = 10;
const TELLERS: usize = 4;

/// Reads, decides, writes. Two callers that read the same balance both pay, and one debit is lost.
async fn withdraw_unlocked(account: &Account, amount: u64) -> Result<bool> {
    let balance = account.balance()?;
    if balance < amount {
        return Ok(false);
    }
    sleep(Duration::from_millis(50)).await; // Stands for a call to another service.
    account.set_balance(balance - amount)?;
    Ok(true)
}

/// The cure is one line: one caller at a time for each account.
#[distributed_lock(path = "/bank/accounts/<account.id>", timeout = "30s")]
async fn withdraw(account: &Account, amount: u64) -> Result<bool> {
    withdraw_unlocked(account, amount).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> process::ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [] => demonstrate().await,
        [role, id, locked] if role == "teller" => teller_process(id, locked).await,
        _ => Err("this example takes no arguments".into()),
    };
    outcome.inspect_err(|error| eprintln!("bank: {error}")).map_or(process::ExitCode::FAILURE, |()| 0.into())
}

async fn demonstrate() -> Result<()> {
    let server = env::var("ZKLOCK_CONNECT").ok().filter(|connect| !connect.is_empty());
    if server.is_none() {
        // zklock never picks this store by itself, since it excludes nobody outside this process.
        zklock_runtime::init("[clients.default]\nconnect = \"in-process\"".parse()?)?;
    }
    let client = zklock_runtime::client("default")?;
    client.check().await?;
    let server = server.filter(|_| !client.is_in_process());
    match &server {
        Some(server) => println!("Store: ZooKeeper at {server}. The tellers are {TELLERS} separate processes."),
        None => println!("Store: in-process, no ZooKeeper. The tellers are {TELLERS} tasks in this process."),
    }
    println!("An account holds ${OPENING_BALANCE}. All tellers withdraw ${AMOUNT} at a time until it is empty.\n");

    let account = Account::open(process::id())?;
    for (title, locked) in [("Without a lock:", false), ("With #[distributed_lock]:", true)] {
        account.set_balance(OPENING_BALANCE)?;
        let paid = if server.is_some() { in_processes(&account, locked)? } else { in_tasks(&account, locked).await? };
        let verdict = match paid.saturating_sub(OPENING_BALANCE - account.balance()?) {
            0 => "right".into(),
            excess => format!("WRONG, the bank lost ${excess}"),
        };
        println!("{title:26} paid out ${paid}: {verdict}");
    }
    if server.is_none() {
        println!("\nThe same across processes: scripts/with-zookeeper cargo run --example bank");
    }
    Ok(fs::remove_file(&account.file)?)
}

/// Withdraws until the account is empty, and gives the sum that it paid out.
async fn teller(account: Account, locked: bool) -> Result<u64> {
    let mut paid = 0;
    while if locked { withdraw(&account, AMOUNT).await? } else { withdraw_unlocked(&account, AMOUNT).await? } {
        paid += AMOUNT;
    }
    Ok(paid)
}

async fn in_tasks(account: &Account, locked: bool) -> Result<u64> {
    let tellers: JoinSet<_> = (0..TELLERS).map(|_| teller(account.clone(), locked)).collect();
    tellers.join_all().await.into_iter().sum()
}

fn in_processes(account: &Account, locked: bool) -> Result<u64> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["teller", &account.id.to_string(), &locked.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut tellers = (0..TELLERS).map(|_| command.spawn()).collect::<std::io::Result<Vec<_>>>()?;
    // The end of its stdin is a teller's signal to start, so they all start together.
    tellers.iter_mut().for_each(|teller| teller.stdin = None);
    let paid = |teller: process::Child| -> Result<u64> {
        let report = String::from_utf8(teller.wait_with_output()?.stdout)?;
        Ok(report.trim().parse().map_err(|_| "a teller failed")?)
    };
    tellers.into_iter().map(paid).sum()
}

/// A teller's first lock call finds ZooKeeper through `ZKLOCK_CONNECT`: there is nothing to set up.
async fn teller_process(id: &str, locked: &str) -> Result<()> {
    std::io::read_to_string(std::io::stdin())?;
    println!("{}", teller(Account::at(id.parse()?), locked.parse()?).await?);
    Ok(())
}

/// A balance in a file, which stands for a database that all tellers share.
#[derive(Clone)]
struct Account {
    id: u32,
    file: PathBuf,
}

impl Account {
    fn at(id: u32) -> Self {
        Self { id, file: env::temp_dir().join(format!("zklock-bank-{id}")) }
    }

    fn open(id: u32) -> Result<Self> {
        let account = Self::at(id);
        // An interrupted run may have left the file.
        let _ = fs::remove_file(&account.file);
        fs::File::create_new(&account.file)?;
        Ok(account)
    }

    fn balance(&self) -> Result<u64> {
        let [balance] = fs::read(&self.file)?[..] else { return Err("the account's file is damaged".into()) };
        Ok(balance.into())
    }

    /// The balance is one byte, which is overwritten in place, so that no reader sees half a number.
    fn set_balance(&self, balance: u64) -> Result<()> {
        Ok(fs::File::options().write(true).open(&self.file)?.write_all(&[balance.try_into()?])?)
    }
}
