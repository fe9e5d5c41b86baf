//! What has no safe form: shared memory, a counting allocator, and an option on another crate's socket.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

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

static COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE_BYTES: AtomicI64 = AtomicI64::new(0);

/// Starts counting. Until then an allocation costs one extra load, of a word that nobody writes.
pub(crate) fn count_heap() {
    COUNTING.store(true, Relaxed);
}

/// The bytes allocated, less those freed, since [`count_heap`].
pub(crate) fn live_heap() -> i64 {
    LIVE_BYTES.load(Relaxed)
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn record(allocated: usize, freed: usize) {
    if COUNTING.load(Relaxed) {
        LIVE_BYTES.fetch_add(allocated as i64 - freed as i64, Relaxed);
    }
}

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(layout.size(), 0);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record(layout.size(), 0);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record(size, layout.size());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record(0, layout.size());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}
