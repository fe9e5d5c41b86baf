//! The operating-system calls that have no safe form. This is the crate's only `unsafe`.
#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::time::Duration;

/// A monotonic time that includes suspension: the server's session timer does not sleep when this machine does.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
pub(crate) fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;
    #[cfg(target_vendor = "apple")]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    // SAFETY: `timespec` is plain integers, and the pointer is valid for the call. It cannot fail for this clock.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(CLOCK, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub(crate) fn uptime() -> Duration {
    static ORIGIN: once_cell::sync::Lazy<std::time::Instant> = once_cell::sync::Lazy::new(std::time::Instant::now);
    ORIGIN.elapsed()
}

#[cfg(unix)]
pub(crate) fn hostname() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is writable for the length given.
    let status = unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?;
    Some(name.to_string_lossy().into_owned())
}

#[cfg(not(unix))]
pub(crate) fn hostname() -> Option<String> {
    std::env::var("COMPUTERNAME").ok()
}

/// Runs `hook` when the process exits normally. Other threads are still running then.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: `hook` is a plain function that lives as long as the program.
    unsafe { libc::atexit(hook) };
}

/// Sets `TCP_NODELAY` on this process's sockets that are connected to one of `servers`, as far as possible.
///
/// `zookeeper-client` neither sets the option nor gives access to its socket. With Nagle's algorithm on, a request
/// waits for the acknowledgement of the one before, which doubles the round trips of a lock call.
#[cfg(unix)]
pub(crate) fn disable_nagle(servers: &[SocketAddr]) {
    let Ok(descriptors) = std::fs::read_dir("/proc/self/fd").or_else(|_| std::fs::read_dir("/dev/fd")) else { return };
    for fd in descriptors.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<libc::c_int>().ok()) {
        if peer_of(fd).is_some_and(|peer| servers.iter().any(|server| (server.ip(), server.port()) == peer)) {
            let on: libc::c_int = 1;
            let size = size_of_val(&on) as libc::socklen_t;
            // SAFETY: the pointer and size describe `on`. A descriptor closed meanwhile makes the call fail.
            unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&raw const on).cast(), size) };
        }
    }
}

#[cfg(not(unix))]
pub(crate) fn disable_nagle(_servers: &[SocketAddr]) {}

/// Asks by number, without taking or duplicating the descriptor: closing a duplicate would drop its owner's file locks.
#[cfg(unix)]
fn peer_of(fd: libc::c_int) -> Option<(std::net::IpAddr, u16)> {
    // SAFETY: `sockaddr_storage` is plain bytes, large and aligned enough for every address, and is read only as the
    // type that its family names. A descriptor that is no connected socket makes the call fail.
    unsafe {
        let mut address: libc::sockaddr_storage = std::mem::zeroed();
        let mut size = size_of_val(&address) as libc::socklen_t;
        if libc::getpeername(fd, (&raw mut address).cast(), &mut size) != 0 {
            return None;
        }
        match libc::c_int::from(address.ss_family) {
            libc::AF_INET => {
                let v4 = *(&raw const address).cast::<libc::sockaddr_in>();
                Some((v4.sin_addr.s_addr.to_ne_bytes().into(), u16::from_be(v4.sin_port)))
            }
            libc::AF_INET6 => {
                let v6 = *(&raw const address).cast::<libc::sockaddr_in6>();
                Some((v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port)))
            }
            _ => None,
        }
    }
}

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
