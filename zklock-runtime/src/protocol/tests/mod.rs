//! Cases that random schedules cannot tell from a loss just after the grant, or do not reach.

mod fleet;
mod mixed_kinds;
mod ordinary_load;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::*;
use crate::backend::tree::Tree;
use crate::messages::{Event, Fault, Request};
use crate::names::Kind;

const TIMEOUT: Duration = Duration::from_secs(20);

/// A protocol, and a server that answers only when told to.
struct Script {
    protocol: Protocol,
    tree: Tree,
    sent: VecDeque<(SessionId, Command)>,
    served: Vec<Request>,
    grants: BTreeMap<ClaimId, Grant>,
}

impl Script {
    fn new() -> Self {
        let protocol =
            Protocol::new(Settings { linger: TIMEOUT, ..Settings::plain(TIMEOUT, Duration::from_millis(50)) });
        Self { protocol, tree: Tree::new(), sent: VecDeque::new(), served: Vec::new(), grants: BTreeMap::new() }
    }

    fn submit_as(&mut self, dir: &str, kind: Kind) -> ClaimId {
        self.protocol.submit(&dir.into(), Terms::plain(kind))
    }

    fn submit(&mut self) -> ClaimId {
        self.submit_as("/lock", Kind::Mutex)
    }

    fn token(&mut self, claim: ClaimId) -> Option<i64> {
        for effect in self.protocol.poll_effects() {
            if let Effect::Granted(claim, grant) = effect {
                self.grants.insert(claim, grant);
            }
        }
        self.grants.get(&claim).map(|grant| grant.token)
    }

    fn pass(&mut self, span: Duration) {
        self.protocol.set_time(self.protocol.now() + span);
    }

    /// Serves requests up to the first that `holds_back` picks.
    fn serve(&mut self, holds_back: impl Fn(&Request) -> bool) {
        loop {
            self.sent.extend(self.protocol.take_commands());
            let (session, event) = match self.sent.pop_front() {
                Some((session, Command::Dial { .. })) => {
                    (session, Event::Up { timeout: Some(TIMEOUT), started: self.protocol.now() })
                }
                Some((session, Command::Send(request))) if !holds_back(&request) => {
                    self.served.push(request.clone());
                    (session, Event::Response(self.tree.apply(1, "", request)))
                }
                Some((_, Command::Unwatch(_))) => continue,
                Some(held_back) => return self.sent.push_front(held_back),
                None => return,
            };
            self.protocol.handle(session, event);
        }
    }

    /// Answers the request that was held back with a fault.
    fn fail_next(&mut self, fault: Fault) {
        let (session, _) = self.sent.pop_front().unwrap();
        self.protocol.handle(session, Event::Response(Err(fault)));
    }

    /// Takes and releases the lock on each of eight keys, so that their directories are known.
    fn warm_keys(&mut self) -> Vec<String> {
        let keys: Vec<_> = (0..8).map(|key| format!("/keys/{key}")).collect();
        for key in &keys {
            let claim = self.submit_as(key, Kind::Mutex);
            self.serve(|_| false);
            self.protocol.release(key, claim, Ending::Clean);
            self.serve(|_| false);
        }
        self.served.clear();
        keys
    }
}

#[test]
fn a_hand_over_waits_until_the_successors_node_is_known_to_exist() {
    let mut script = Script::new();
    let first = script.submit();
    script.serve(|_| false);
    let second = script.submit();
    script.serve(|request| matches!(request, Request::Read(..)));
    let (node, stat) = script.tree.ephemerals().remove(1);
    script.tree.delete(&node).unwrap();

    script.protocol.release("/lock", first, Ending::Clean);
    assert!(script.token(second).is_none());
    script.serve(|_| false);
    assert!(script.token(second) > Some(stat.zxid));
}

#[test]
fn a_grant_waits_for_a_lease() {
    let mut script = Script::new();
    script.warm_keys();
    // An idle session lets its lease run out. After a throttled `sync` the next create cannot earn one either.
    for _ in 0..3 {
        script.pass(TIMEOUT / 5);
        script.serve(|_| false);
    }
    script.pass(TIMEOUT / 5);
    script.serve(|request| matches!(request, Request::Sync));
    script.fail_next(Fault::Throttled);
    script.pass(Duration::from_millis(50));

    let claim = script.submit();
    script.serve(|request| matches!(request, Request::Check(_)));
    assert_eq!(script.tree.ephemerals().len(), 1);
    assert!(script.token(claim).is_none());
    script.serve(|_| false);
    assert!(script.token(claim).is_some() && script.grants[&claim].lease.end() > script.protocol.now());
}

#[test]
fn a_create_that_takes_effect_after_the_reconnect_is_found_and_not_repeated() {
    let mut script = Script::new();
    let claim = script.submit();
    script.serve(|request| matches!(request, Request::Create(_)));
    let Some((session, Command::Send(late_create))) = script.sent.pop_front() else { panic!("no create was sent") };
    script.sent.clear();
    script.protocol.handle(session, Event::Down("reset".into()));

    // Only a write is sure to be ordered behind what the last server had passed on.
    script.pass(TIMEOUT / 10);
    script.serve(Request::is_write);
    script.tree.apply(1, "", late_create).unwrap();
    script.serve(|_| false);
    let tokens: Vec<_> = script.tree.ephemerals().into_iter().map(|(_, node)| node.zxid).collect();
    assert_eq!(tokens, [script.token(claim).unwrap()]);
}

#[test]
fn a_create_that_is_sent_again_is_not_overtaken() {
    let mut script = Script::new();
    let holder = script.submit();
    script.serve(|_| false);
    let (second, third) = (script.submit(), script.submit());
    script.serve(|request| matches!(request, Request::Create(_)));
    script.fail_next(Fault::Throttled);
    script.serve(|_| false);
    script.pass(Duration::from_millis(50));
    script.serve(|_| false);

    script.protocol.release("/lock", holder, Ending::Clean);
    script.serve(|_| false);
    assert!(script.token(second).is_some() && script.token(third).is_none());
}

#[test]
fn a_number_that_follows_on_counts_only_in_a_directory_that_is_known_to_be_the_same() {
    let mut script = Script::new();
    let first = script.submit_as("/lock", Kind::Read);
    script.serve(|request| matches!(request, Request::Read(..)));
    assert!(script.token(first).is_some());

    // Before the first reader's node is watched, it goes with its directory, and a writer takes its number.
    let (node, _) = script.tree.ephemerals().remove(0);
    script.fail_next(Fault::Throttled);
    script.tree.delete(&node).unwrap();
    script.tree.delete("/lock").unwrap();
    let rival = Request::CreateFirst { dir: "/lock".into(), node: "/lock/_c_rival-__WRIT__".into() };
    script.tree.apply(2, "", rival).unwrap();
    script.pass(Duration::from_millis(50));
    let second = script.submit_as("/lock", Kind::Read);
    script.sent.extend(script.protocol.take_commands());
    // The watch is throttled once more, so that the create is answered first.
    script.fail_next(Fault::Throttled);
    script.serve(|request| matches!(request, Request::List(..)));
    assert!(script.token(second).is_none());
}

#[test]
fn free_locks_on_several_keys_share_two_requests() {
    let mut script = Script::new();
    let keys = script.warm_keys();
    let claims: Vec<_> = keys.iter().map(|key| script.submit_as(key, Kind::Mutex)).collect();
    script.serve(|request| matches!(request, Request::Read(..)));
    assert!(matches!(script.served[..], [Request::WriteAll(_), Request::ReadAll(_)]), "{:?}", script.served);
    assert!(claims.into_iter().all(|claim| script.token(claim).is_some()));
}

#[test]
fn a_write_that_fails_costs_its_neighbours_one_retry() {
    let mut script = Script::new();
    let keys = script.warm_keys();
    script.tree.delete(&keys[2]).unwrap();
    script.tree.delete(&keys[5]).unwrap();
    let claims: Vec<_> = keys.iter().map(|key| script.submit_as(key, Kind::Mutex)).collect();
    script.serve(|_| false);
    assert!(claims.into_iter().all(|claim| script.token(claim).is_some()));
    assert_eq!(script.served.iter().filter(|request| matches!(request, Request::WriteAll(_))).count(), 1);
    let creates_in = |key: &str| {
        script
            .served
            .iter()
            .filter(|request| matches!(request, Request::Create(node) if node.prefix.starts_with(key)))
            .count()
    };
    assert!([0, 1, 3, 4, 6, 7].into_iter().all(|neighbour| creates_in(&keys[neighbour]) == 1));
}

#[test]
fn a_try_is_not_refused_for_a_holder_that_has_gone_unnoticed() {
    let mut script = Script::new();
    let try_permit = |script: &mut Script| {
        let terms = Terms { patience: Patience::Try, ..Terms::plain(Kind::Permit(2)) };
        let claim = script.protocol.submit(&"/pool".into(), terms);
        script.serve(|_| false);
        script.token(claim).is_some()
    };
    assert!(try_permit(&mut script));
    script.tree.apply(2, "", Request::Create("/pool/_c_rival-lease-".into())).unwrap();
    assert!(!try_permit(&mut script));
    script.tree.delete("/pool/_c_rival-lease-0000000001").unwrap();
    assert!(try_permit(&mut script));
}

#[test]
fn a_shutdown_keeps_deleting_a_released_node_while_a_holder_keeps_the_session_open() {
    let mut script = Script::new();
    let (_holder, released) = (script.submit(), script.submit_as("/other", Kind::Mutex));
    script.serve(|_| false);
    script.protocol.handle(1, Event::Down("no quorum".into()));
    script.protocol.release("/other", released, Ending::Clean);
    script.protocol.refuse_calls(Some(LockError::new(ErrorKind::Shutdown, "")));
    script.pass(TIMEOUT * 2);
    script.serve(|_| false);
    assert_eq!(script.tree.ephemerals().len(), 1);
}

#[test]
fn a_create_whose_failure_went_unheard_is_not_overtaken() {
    let mut script = Script::new();
    let holder = script.submit();
    script.serve(|_| false);
    let (second, third) = (script.submit(), script.submit());
    script.serve(|request| matches!(request, Request::Create(_)));
    // The first create is throttled, the second succeeds, and both replies are lost.
    let Some((session, Command::Send(later))) = script.sent.remove(1) else { panic!("one create was sent") };
    script.tree.apply(1, "", later).unwrap();
    script.sent.clear();
    script.protocol.handle(session, Event::Down("reset".into()));
    script.pass(Duration::from_millis(50));

    script.protocol.release("/lock", holder, Ending::Clean);
    script.serve(|_| false);
    assert!(script.token(second).is_some() && script.token(third).is_none());
}

#[test]
fn a_try_that_has_no_response_does_not_blame_the_holders_of_a_shared_lock() {
    let mut script = Script::new();
    script.submit_as("/lock", Kind::Read);
    script.serve(|_| false);
    let claim = script.protocol.submit(&"/lock".into(), Terms { patience: Patience::Try, ..Terms::plain(Kind::Read) });
    script.serve(|_| true);
    assert!(matches!(script.protocol.explain("/lock", claim), Refusal::Unanswered));
}

#[test]
fn a_throttled_sync_earns_no_lease() {
    let mut script = Script::new();
    let holder = script.submit();
    script.serve(|_| false);
    let lease_ends = script.protocol.lease_ends();
    script.pass(TIMEOUT / 5);
    script.serve(|request| matches!(request, Request::Sync));
    script.fail_next(Fault::Throttled);
    script.pass(Duration::from_millis(50));
    // The release is a write that succeeds, and the next `sync` is lost on its way.
    script.protocol.release("/lock", holder, Ending::Clean);
    for (session, command) in script.protocol.take_commands() {
        if let Command::Send(request) = command {
            let response = if request.is_write() { script.tree.apply(1, "", request) } else { Err(Fault::Throttled) };
            script.protocol.handle(session, Event::Response(response));
        }
    }
    assert!(script.tree.ephemerals().is_empty());
    assert_eq!(script.protocol.lease_ends(), lease_ends);
}

#[test]
fn a_grant_after_a_long_pause_has_a_whole_lease() {
    let mut script = Script::new();
    script.warm_keys();
    script.pass(TIMEOUT * 4 / 5);
    let claim = script.submit();
    script.pass(Duration::from_millis(50));
    script.serve(|_| false);
    assert!(script.token(claim).is_some());
    assert_eq!(script.grants[&claim].lease.end(), script.protocol.now() + TIMEOUT / 2);
}

#[test]
fn a_crowd_of_our_own_holders_grows_without_listings_until_somebody_else_joins() {
    let mut script = Script::new();
    let join = |script: &mut Script| {
        let claim = script.submit_as("/pool", Kind::Permit(101));
        script.serve(|_| false);
        script.token(claim).is_some()
    };
    assert!((0..100).all(|_| join(&mut script)));
    assert_eq!(script.served.iter().filter(|request| matches!(request, Request::List(..))).count(), 64);
    script.tree.apply(2, "", Request::Create("/pool/_c_rival-lease-".into())).unwrap();
    assert!(!join(&mut script));
}

#[test]
fn a_burst_waits_outside_the_wire_and_what_is_cancelled_there_is_never_sent() {
    let mut script = Script::new();
    script.warm_keys();
    let dirs: Vec<_> = (0..500).map(|key| format!("/keys/{key:0900}")).collect();
    let claims: Vec<_> = dirs.iter().map(|dir| script.submit_as(dir, Kind::Mutex)).collect();
    script.serve(|_| true);
    let bytes = script.sent.iter().map(|(_, command)| match command {
        Command::Send(request) => request.estimated_bytes(),
        _ => 0,
    });
    assert!(bytes.sum::<usize>() < 80 * 1024);

    for (dir, claim) in dirs.iter().zip(&claims).skip(100) {
        script.protocol.release(dir, *claim, Ending::Clean);
    }
    script.serve(|_| false);
    assert!(claims[..100].iter().all(|claim| script.token(*claim).is_some()));
    assert!(dirs[100..].iter().all(|dir| script.tree.delete(dir).is_err()), "a cancelled call made its directory");
}

#[test]
fn a_permit_whose_node_goes_during_a_slow_listing_of_its_path_is_not_granted() {
    let mut script = Script::new();
    script.tree.apply(2, "", Request::MakeDir { path: "/pool".into(), persistent: true }).unwrap();
    script.tree.apply(2, "", Request::Create("/pool/rival-lock-".into())).unwrap();
    let claim = script.submit_as("/pool/leases", Kind::Permit(2));
    script.serve(|request| matches!(request, Request::List(..)));
    // The first permit sees its node, and then awaits the listing of the path that follows the second permit's create.
    script.submit_as("/pool/leases", Kind::Permit(2));
    script.serve(|request| matches!(request, Request::Create(_)));
    assert!(script.token(claim).is_none());
    let nodes = script.tree.ephemerals();
    nodes.iter().for_each(|(node, _)| script.tree.delete(node).unwrap());
    let (_, stat) = nodes.iter().find(|(node, _)| node.contains("lease-")).unwrap();
    script.pass(Duration::from_secs(1));
    script.serve(|_| false);
    assert!(script.token(claim) > Some(stat.zxid));
}

#[test]
fn a_missing_node_is_not_blamed_for_earlier_silences() {
    let mut script = Script::new();
    for _ in 0..4 {
        let query = script.protocol.query(Request::Read("/missing".into(), None)).unwrap();
        script.serve(|request| matches!(request, Request::Read(..)));
        // The server stays silent until the session gives it up, and the next server responds.
        script.sent.clear();
        for step in 0.. {
            assert!(step < 100, "the session does not dial");
            if script.sent.iter().any(|(_, command)| matches!(command, Command::Dial { .. })) {
                break;
            }
            script.pass(TIMEOUT / 40);
            script.sent = script.protocol.take_commands().into();
        }
        script.serve(|_| false);
        let is_missing = |effect| matches!(effect, Effect::Responded(id, Err(Fault::NoNode)) if id == query);
        assert!(script.protocol.poll_effects().any(is_missing));
    }
}

#[test]
fn the_node_of_a_list_that_waits_is_watched_without_delay() {
    let mut script = Script::new();
    script.protocol.settings.watch_delay = Duration::from_millis(20);
    let watches =
        |script: &Script| script.served.iter().filter(|sent| matches!(sent, Request::Read(_, Some(_)))).count();
    let claim = script.submit();
    script.serve(|_| false);
    assert!(script.token(claim).is_some());
    assert_eq!(watches(&script), 0);

    script.protocol.watch_at_once("/lock", claim);
    script.serve(|_| false);
    assert_eq!(watches(&script), 1);
}
