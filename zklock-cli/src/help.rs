//! The texts that `--help` shows below the options. They are the command's reference.

pub(crate) const ZKLOCK: &str = "\
Configuration:
  zklock reads what the library reads: the file, and over it the ZKLOCK_ variables. Each variable sets one key of the
  client `default`, as ZKLOCK_CONNECT and ZKLOCK_NAMESPACE do. A variable that is unknown or has no effect is an error.
  Paths are relative to the client's chroot and namespace. The in-process store is refused, as it would protect nothing.

Exit status of every subcommand:
  0   Success
  64  Bad arguments, or a bad path
  69  ZooKeeper is unreachable
  70  Any other failure of zklock
  77  Denied by credentials, a certificate or an ACL
  78  Bad configuration

`zklock COMMAND --help` has the details and the further statuses of each subcommand.";

pub(crate) const RUN: &str = "\
The job:
  The job is the command and all its descendants, except those that start a Unix session of their own, as with setsid.
  zklock keeps the lock until the job's last process has ended. It lends the terminal to the job, and undoes Ctrl-Z.
  It cannot stop work that the job hands to others, such as Docker, another host or sudo; put sudo before zklock.
  zklock is not reentrant: a run that would wait for an enclosing one fails with 75. Name all the paths in one run.

Variables that the command gets:
  ZKLOCK_TOKEN       The fencing token of the first path. Send it with your writes, in case the job outlives its lock
  ZKLOCK_TOKENS      The tokens of all paths, in the order written and separated by spaces
  ZKLOCK_RUN_NUMBER  The run's number, if the command is to run once

Signals:
  TERM, INT, QUIT, ALRM  These go to every process of the job. The command may take as long as it needs; once it has
                         ended, the rest have 5 s before SIGKILL. A run that got one is not recorded as done
  HUP, USR1, USR2        These go to the command alone. If it dies of one, the rest of the job is stopped
  During the wait for the lock, each of them ends zklock and leaves no node. One that was ignored when zklock started,
  as under nohup, stays ignored.

When zklock stops the job:
  The lock is asked back   As on SIGTERM, unless --on-revoke is `ignore`
  --hold-at-most runs out  SIGTERM, and SIGKILL after 2 s. zklock holds the lock meanwhile
  The lock is lost         SIGTERM, and SIGKILL after a third of the stop margin, which `zklock check` shows. Raise
                           session_timeout for a job that needs longer
  zklock is killed         SIGKILL, from a watchdog process. So too if zklock is frozen for a quarter of the session
                           timeout. The node stays until the session expires

Exit status:
  It is the command's own, or 128 plus the signal that ended the job or the wait. A stopped command that exits with 0
  also gives 128 plus the signal, if it was to run once or part of its job had to be killed.
  These come with a message on stderr, and the command has not run:
    64   Bad arguments, or a bad path
    69   ZooKeeper is unreachable, even under --skip-ok
    70   Any other failure of zklock, such as a missing /proc
    73   The run is already done
    75   Somebody held the lock until the timeout, or an enclosing run holds it
    77   Denied by credentials, a certificate or an ACL
    78   Bad configuration, an unknown time zone, or a mark that does not fit this job
    126  The command cannot be started
    127  The command was not found
  After these, the command may have run in part or whole:
    76   The lock was lost, or the mark could not be written
    124  Stopped by --hold-at-most";

pub(crate) const STATUS: &str = "\
The table:
  Each lock's holders come first, and then its waiters in order. Curator's and kazoo's are included. WAITED+HELD is the
  time since the node joined the queue, so for a holder it includes the wait. Batched calls share one node.

Lines below the table:
  busiest:   The five locks with the most waiters
  group:     The workers that share out a path's shards. `zklock status PATH/group` shows their own nodes
  deadlock:  A cycle of waits through a listed lock. One of its calls is about to fail and end it, unless that call
             is frozen, or runs zklock 0.2.0 and leaves the cycle to a timeout
  mark:      The last run of a job that is done, or that a new job has skipped. For a schedule or a period, it is a
             time in Unix milliseconds. More than 100 marks are only counted
  A process queues at most 16 waiters on a path. A line says so if more may be waiting inside it.

JSON:
  It is an array of {path, participants}, in ASCII and with every node. A participant has:
    kind                mutex, read, write, semaphore or latch
    state               holding or waiting
    identity            The node's data. It is empty while a revocation has overwritten it
    revoke_requested    Whether it has been asked to let go
    token               Its fencing token, a 64-bit integer
    since, age_seconds  When it joined the queue, in RFC 3339 by the server's clock, and how long ago by this machine's
    node                The node's name
    more_may_wait       Present on the last waiter of a process that has 16 in the queue
  A path with a mark also has `mark`: {number, identity, at}. A lock that is held in a deadlock also has `rings`: an
  array of cycles, each an array of {identity, holds, waits_for, has_deadline}.

Watching:
  --watch reports at most ten times a second, and watches up to 100,000 nodes. It looks for deadlocks every 2 s while
  somebody waits. A change of a mark alone causes no report. After the first report, it names an outage on stderr and
  carries on. It ends on a signal, or at the first change after its reader has gone.";

pub(crate) const REVOKE: &str = "\
This is always safe. It names the holders and returns at once, and a holder is free to ignore the request. `zklock status`
shows a zklock holder with `(asked to let go)`. A holder that stays unnamed there is frozen, cut off or not zklock, or an
ACL denies it `w` on its node.

Exit status: 1 if nobody holds the lock, and 78 for a leader latch, whose next leader would miss its turn.";

pub(crate) const MARK: &str = "\
Each change takes the path's lock, so it waits for a run that is under way. --set and --remove also repair a mark that
cannot be read. --below keeps the mark of PATH itself, and takes `/` for all marks.

Exit status: 1 if --remove finds marks only below PATH, and 75 if a mark was kept because its lock stayed busy.";

pub(crate) const BREAK: &str = "\
The next waiter gets the lock at once, while the old holder may still be at work. A zklock holder stops when it hears of
the deletion; a frozen or cut-off one hears late, and a Curator holder never. Only fencing tokens keep their writes apart.
Try `zklock revoke` first, or end the holder's process.

Exit status: 1 if the node has gone already.";

pub(crate) const CHECK: &str = "\
It stops at the first step that fails, and says why. Among what it shows:
  root         The chroot and the namespace. Processes exclude each other only on one ensemble and under one root
  lease        The longest that a holder goes on without proof of a quorum
  stop margin  The least time from the news of a loss to the next grant";

pub(crate) const COMPLETIONS: &str = "For example, in ~/.bashrc: source <(zklock completions bash)";
