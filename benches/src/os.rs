//! What has no safe form: shared memory, and an option on another crate's socket.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicI64;

/// Sizes `file` to `count` words and maps it for the rest of the process's life.
pub(crate) fn map_words(file: &File, count: usize) -> io::Result<&'static [AtomicI64]> {
    let length = count * size_of::<AtomicI64>();
    file.set_len(length as u64)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is page-aligned, backed for `length` bytes, and never unmapped. Any bits are a valid word,
    // and every process that shares them uses atomic operations.
    unsafe {
        match libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(std::slice::from_raw_parts(address.cast(), count)),
        }
    }
}

/// Sets `TCP_NODELAY` on the TCP sockets of a process that has opened few files, and tells how many there were.
pub(crate) fn disable_nagle() -> usize {
    let on: libc::c_int = 1;
    let size = size_of_val(&on) as libc::socklen_t;
    // SAFETY: the pointer and size describe `on`. The call fails on a descriptor that is no TCP socket.
    let set = |fd| unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&raw const on).cast(), size) };
    (0..256).filter(|fd| set(*fd) == 0).count()
}
