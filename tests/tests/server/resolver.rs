//! Host names whose lookups a test controls. The suite `security` includes this file too.
//!
//! This test program defines `getaddrinfo` itself, so zklock and the client crate both call this one. It answers names
//! under `DOMAIN` from a table, and no name server hears of them. Other names go to the C library.
#![expect(unsafe_code, reason = "it stands in for a C function")]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::net::TcpListener;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use libc::addrinfo;
use zklock_runtime::{Client, ErrorKind};
use zklock_tests::{assert_fails, unique_path};

const DOMAIN: &str = ".zklock.test";

/// Longer than the 4 s that a dial gives a server at a session timeout of 40 s.
pub(crate) const SLOW: Duration = Duration::from_secs(5);

static RECORDS: Mutex<BTreeMap<String, Record>> = Mutex::new(BTreeMap::new());
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Record {
    addresses: Vec<&'static CStr>,
    delay: Duration,
    /// How many lookups are under way.
    running: usize,
}

/// A name of a test's own. It starts out as 127.0.0.1, without delay.
pub(crate) struct Name(pub(crate) String);

impl Name {
    pub(crate) fn new() -> Self {
        let name = Self(format!("zk-{:016x}{DOMAIN}", fastrand::u64(..)));
        name.resolve_to(&[c"127.0.0.1"]);
        name
    }

    /// A connect string with this name, and the port of `address`.
    pub(crate) fn with_port_of(&self, address: &str) -> String {
        format!("{}:{}", self.0, address.rsplit_once(':').unwrap().1)
    }

    /// With no addresses, lookups fail.
    pub(crate) fn resolve_to(&self, addresses: &[&'static CStr]) {
        self.change(|record| record.addresses = addresses.to_vec());
    }

    /// Makes lookups take this long, those under way too.
    pub(crate) fn delay(&self, delay: Duration) {
        self.change(|record| record.delay = delay);
    }

    pub(crate) fn hang(&self) {
        self.delay(Duration::from_secs(3600));
    }

    /// How many threads are inside a lookup of this name.
    pub(crate) fn running_lookups(&self) -> usize {
        RECORDS.lock().unwrap()[&self.0].running
    }

    fn change(&self, change: impl FnOnce(&mut Record)) {
        change(RECORDS.lock().unwrap().entry(self.0.clone()).or_default());
        CHANGED.notify_all();
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        self.delay(Duration::ZERO);
    }
}

/// The message of a lock call that finds no server for three seconds.
pub(crate) async fn unavailable(client: &Client) -> String {
    let call = client.lock(unique_path("lookups")).timeout(Duration::from_secs(3)).acquire();
    assert_fails(ErrorKind::Unavailable, call).await.to_string()
}

/// Listens on 127.0.0.2, at the port of `address`, and closes each connection that it accepts.
pub(crate) fn hang_up_beside(address: &str) {
    let listener = TcpListener::bind(address.replace("127.0.0.1", "127.0.0.2")).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
}

fn look_up(name: &str) -> Vec<&'static CStr> {
    let (started, mut records) = (Instant::now(), RECORDS.lock().unwrap());
    records.entry(name.to_owned()).or_default().running += 1;
    while let Some(left) = records[name].delay.checked_sub(started.elapsed()) {
        records = CHANGED.wait_timeout(records, left).unwrap().0;
    }
    let record = records.get_mut(name).unwrap();
    record.running -= 1;
    record.addresses.clone()
}

type GetAddrInfo = unsafe extern "C" fn(*const c_char, *const c_char, *const addrinfo, *mut *mut addrinfo) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    result: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the caller keeps the C function's contract, and the next symbol of this name is that function. The lists
    // that it gives are chained into one, whose entries `freeaddrinfo` frees one by one.
    unsafe {
        let real: GetAddrInfo = std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr()));
        let name = if node.is_null() { "" } else { CStr::from_ptr(node).to_str().unwrap_or_default() };
        if !name.ends_with(DOMAIN) {
            return real(node, service, hints, result);
        }
        let (addresses, mut end) = (look_up(name), result);
        for address in &addresses {
            assert_eq!(real(address.as_ptr(), service, hints, end), 0);
            while !(*end).is_null() {
                end = &raw mut (**end).ai_next;
            }
        }
        if addresses.is_empty() { libc::EAI_NONAME } else { 0 }
    }
}
