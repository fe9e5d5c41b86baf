//! The operating-system calls that the standard library lacks. This is the crate's only `unsafe`.

use std::net::SocketAddr;
use std::time::Duration;

/// A monotonic time that includes suspension: the server's session timer does not sleep when this machine does.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
pub(crate) fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(target_vendor = "apple")]
    const CLOCK: ClockId = ClockId::Monotonic;
    let time = clock_gettime(CLOCK);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub(crate) fn uptime() -> Duration {
    static ORIGIN: once_cell::sync::Lazy<std::time::Instant> = once_cell::sync::Lazy::new(std::time::Instant::now);
    ORIGIN.elapsed()
}

#[cfg(unix)]
pub(crate) fn hostname() -> Option<String> {
    Some(rustix::system::uname().nodename().to_string_lossy().into_owned())
}

#[cfg(not(unix))]
pub(crate) fn hostname() -> Option<String> {
    std::env::var("COMPUTERNAME").ok()
}

/// Runs `hook` when the process exits normally. Other threads are still running then.
#[expect(unsafe_code, reason = "only the C library runs exit hooks")]
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: `hook` is a plain function that lives as long as the program.
    unsafe { libc::atexit(hook) };
}

/// Runs `hook` in the child after each `fork`. It may do only what a signal handler may.
#[cfg(unix)]
#[expect(unsafe_code, reason = "only the C library runs fork hooks")]
pub(crate) fn in_forked_child(hook: extern "C" fn()) {
    // SAFETY: `hook` is a plain function that lives as long as the program.
    unsafe { libc::pthread_atfork(None, None, Some(hook)) };
}

#[cfg(not(unix))]
pub(crate) fn in_forked_child(_hook: extern "C" fn()) {}

/// Sets `TCP_NODELAY` on this process's sockets that are connected to one of `servers`, as far as possible.
///
/// `zookeeper-client` neither sets the option nor gives access to its socket. With Nagle's algorithm on, a request
/// waits for the acknowledgement of the one before, which doubles the round trips of a lock call.
#[cfg(unix)]
#[expect(unsafe_code, reason = "the socket belongs to the client crate")]
pub(crate) fn disable_nagle(servers: &[SocketAddr]) {
    use rustix::net::{getpeername, sockopt};
    let Ok(entries) = std::fs::read_dir("/proc/self/fd").or_else(|_| std::fs::read_dir("/dev/fd")) else { return };
    for number in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        // The descriptor is borrowed and not duplicated, because closing a duplicate would drop its owner's file locks.
        // SAFETY: the number is not negative. If its owner closes it meanwhile, the calls below fail; if the number is
        // reused between the two, another socket gets an option that changes only its timing.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        let peer = getpeername(socket).ok().flatten().and_then(|peer| SocketAddr::try_from(peer).ok());
        if peer
            .is_some_and(|peer| servers.iter().any(|server| (server.ip(), server.port()) == (peer.ip(), peer.port())))
        {
            let _ = sockopt::set_tcp_nodelay(socket, true);
        }
    }
}

#[cfg(not(unix))]
pub(crate) fn disable_nagle(_servers: &[SocketAddr]) {}

#[cfg(all(test, unix))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn nagle_is_disabled_only_on_sockets_to_the_given_servers() {
        let [ours, theirs] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [to_ours, to_theirs] = [&ours, &theirs].map(|l| TcpStream::connect(l.local_addr().unwrap()).unwrap());
        super::disable_nagle(&[ours.local_addr().unwrap()]);
        assert!(to_ours.nodelay().unwrap());
        assert!(!to_theirs.nodelay().unwrap());
    }
}
