//! Finding and signalling the processes of a job.
//!
//! A job is the command and all its descendants, in whatever process group, except those that have started a Unix
//! session of their own. On Linux they are found in `/proc`, below a subreaper that adopts the job's orphans. Other
//! systems have no subreaper, so there a job is the command's process group.

use std::collections::HashMap;
use std::fmt;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp, getpid, getsid};

use crate::failure::{Code, Failure};

/// One row of the system's process table.
#[derive(Clone)]
pub(super) struct Process {
    id: Pid,
    name: String,
    is_zombie: bool,
    parent: Pid,
    group: Pid,
    session: Pid,
}

impl Process {
    fn read(id: Pid) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        Self::parse(id, &String::from_utf8_lossy(&line))
    }

    /// The line starts with `id (name) state parent group session`. The name may contain any character.
    fn parse(id: Pid, line: &str) -> Option<Self> {
        let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let is_zombie = fields.next()? == "Z";
        let mut next_id = || fields.next()?.parse().ok().map(Pid::from_raw);
        Some(Self { id, name: name.into(), is_zombie, parent: next_id()?, group: next_id()?, session: next_id()? })
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (process {})", self.name, self.id)
    }
}

fn process_table() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))).collect()
}

/// Fails on Linux unless `/proc` describes this process's PID namespace. The ids of another one would name strangers.
pub(super) fn check_process_table() -> Result<(), Failure> {
    let is_ours = || std::fs::read_link("/proc/self").is_ok_and(|id| id.as_os_str() == &*getpid().to_string());
    if cfg!(target_os = "linux") && !is_ours() {
        let message = "cannot follow the command's processes without /proc; mount it in this chroot or container";
        return Err(Failure::new(Code::System, message));
    }
    Ok(())
}

/// Makes this process the parent of its orphaned descendants.
pub(super) fn become_subreaper() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

pub(super) fn own_children() -> Vec<Pid> {
    process_table().into_iter().filter(|process| process.parent == getpid()).map(|process| process.id).collect()
}

pub(super) fn is_in_own_session(id: Pid) -> bool {
    getsid(Some(id)) == getsid(None)
}

/// Signals a process group. With `None`, it only tells whether the group exists.
///
/// The first process of a container leads the group 1, and `killpg` takes that number to mean every process there is.
pub(super) fn signal_group(group: Pid, signal: impl Into<Option<Signal>>) -> nix::Result<()> {
    const OWN_GROUP: Pid = Pid::from_raw(0);
    if group == getpgrp() {
        kill(OWN_GROUP, signal)
    } else if group.as_raw() > 1 {
        killpg(group, signal)
    } else {
        Err(Errno::EINVAL)
    }
}

/// The processes of one job.
pub(super) struct JobProcesses {
    /// The subreaper from which they all descend.
    root: Pid,
    /// The children of the root that are not part of the job.
    unrelated: Vec<Pid>,
    /// The command's process group, until it is empty. After that its id may be given to another group.
    group: Option<Pid>,
    /// A process that the last search found. While it runs, no new search is needed to know that the job goes on.
    last_found: Option<Pid>,
}

impl JobProcesses {
    pub(super) fn below(root: Pid) -> Self {
        Self { root, unrelated: Vec::new(), group: None, last_found: None }
    }

    pub(super) fn set_group(&mut self, group: Pid) {
        self.group = Some(group);
    }

    /// Follows the job to this process, which has adopted it because the old root has ended.
    pub(super) fn adopt(&mut self, unrelated: Vec<Pid>) {
        (self.root, self.unrelated) = (getpid(), unrelated);
    }

    /// Call this regularly, so that no signal can reach a later group with the same id.
    pub(super) fn forget_empty_group(&mut self) {
        self.group.take_if(|group| signal_group(*group, None) == Err(Errno::ESRCH));
    }

    pub(super) fn list(&self) -> Vec<Process> {
        self.select(&process_table())
    }

    fn select(&self, table: &[Process]) -> Vec<Process> {
        let mut children = HashMap::<Pid, Vec<&Process>>::new();
        for process in table.iter().filter(|process| !self.unrelated.contains(&process.id)) {
            children.entry(process.parent).or_default().push(process);
        }
        let (session, mut parents, mut found) = (getsid(None), vec![self.root], Vec::new());
        while let Some(parent) = parents.pop() {
            for process in children.remove(&parent).unwrap_or_default() {
                parents.push(process.id);
                // A zombie child of the root counts until it is reaped: it may have forked while the table was read.
                if Ok(process.session) == session && (!process.is_zombie || parent == self.root) {
                    found.push(process.clone());
                }
            }
        }
        found
    }

    /// Whether the job has ended. Only the root gets a reliable answer, since nobody else reaps the root's children.
    pub(super) fn have_ended(&mut self) -> bool {
        self.forget_empty_group();
        let last_found = self.last_found.and_then(Process::read);
        if last_found.is_some_and(|process| !process.is_zombie && Ok(process.session) == getsid(None)) {
            return false;
        }
        let table = process_table();
        self.last_found = self.select(&table).first().map(|process| process.id);
        // `/proc` may hide the processes of other users, and other systems have no `/proc` at all.
        let has_hidden_member = self.group.is_some_and(|group| table.iter().all(|process| process.group != group));
        self.last_found.is_none() && !has_hidden_member
    }

    /// Sends each process each of the signals once, in order.
    pub(super) fn signal(&self, signals: &[Signal]) {
        // The search comes first, or it would find the processes that a signal handler starts in order to clean up.
        let mut outside_group = self.list();
        outside_group.retain(|process| Some(process.group) != self.group);
        for &signal in signals {
            if let Some(group) = self.group {
                let _ = signal_group(group, signal);
            }
            for process in &outside_group {
                let _ = kill(process.id, signal);
            }
        }
    }

    /// Whether a process is left that zklock is not permitted to signal, such as a program under `sudo`.
    pub(super) fn include_privileged(&self) -> bool {
        self.group.is_some_and(|group| signal_group(group, None) == Err(Errno::EPERM))
            || self.list().iter().any(|process| kill(process.id, None) == Err(Errno::EPERM))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_fields_is_still_a_name() {
        let process = Process::parse(Pid::from_raw(7), "7 (a) Z 1 1 (\n) S 2 3 4 0 -1").unwrap();
        assert_eq!((&*process.name, process.is_zombie), ("a) Z 1 1 (\n", false));
        assert_eq!([process.parent, process.group, process.session].map(Pid::as_raw), [2, 3, 4]);
    }
}
