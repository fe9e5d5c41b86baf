//! Cases that random schedules cannot tell from a loss just after the grant, or do not reach.

use super::*;
use crate::store::tree::Tree;

const TIMEOUT: Duration = Duration::from_secs(20);

/// An engine, and a server that answers only when told to.
struct Script {
    engine: Engine,
    tree: Tree,
    sent: VecDeque<(SessionId, Command)>,
}

impl Script {
    fn new() -> Self {
        let backoff = Duration::from_millis(50);
        let tuning = Tuning {
            session_timeout: TIMEOUT,
            connect_timeout: TIMEOUT,
            first_backoff: backoff,
            longest_backoff: backoff,
            max_sessions: 1,
        };
        let (identity, root, linger, watch_delay) = Default::default();
        let engine = Engine::new(Settings { identity, root, linger, watch_delay, tuning, seed: 0 });
        Self { engine, tree: Tree::new(), sent: VecDeque::new() }
    }

    fn submit(&mut self) -> (ClaimId, Arc<Claim>) {
        let claim = Claim::new("/lock".into(), Kind::Mutex, Patience::Unlimited, false);
        (self.engine.submit(&claim), claim)
    }

    /// Serves requests up to the first that `holds_back` picks.
    fn serve(&mut self, holds_back: impl Fn(&Request) -> bool) {
        loop {
            self.sent.extend(self.engine.take_commands());
            let (session, event) = match self.sent.pop_front() {
                Some((session, Command::Dial { .. })) => (session, Event::Up { timeout: Some(TIMEOUT) }),
                Some((session, Command::Send(request))) if !holds_back(&request) => {
                    (session, Event::Answer(self.tree.apply(1, "", request)))
                }
                held_back => return held_back.into_iter().for_each(|command| self.sent.push_front(command)),
            };
            self.engine.handle(session, event);
        }
    }
}

#[test]
fn a_hand_over_waits_until_the_successors_node_is_known_to_exist() {
    let mut script = Script::new();
    let (first_id, first) = script.submit();
    script.serve(|_| false);
    let (_, second) = script.submit();
    script.serve(|request| matches!(request, Request::Read(..)));
    let (node, stat) = script.tree.ephemerals().remove(1);
    script.tree.delete(&node).unwrap();

    script.engine.release(first_id, &first);
    script.engine.settle().run();
    assert!(second.outcome().is_none());
    script.serve(|_| false);
    assert!(matches!(second.outcome(), Some(Ok(grant)) if grant.token > stat.zxid));
}

#[test]
fn a_grant_waits_for_a_lease() {
    let mut script = Script::new();
    let (_, claim) = script.submit();
    script.serve(|request| matches!(request, Request::Create(_)));

    // The process was frozen with the create in flight, so its reply proves nothing about now.
    script.engine.set_time(Moment::default() + TIMEOUT);
    while let Some((session, Command::Send(request))) = script.sent.pop_front() {
        script.engine.handle(session, Event::Answer(script.tree.apply(1, "", request)));
    }
    script.serve(|request| matches!(request, Request::Check(_)));
    assert!(claim.outcome().is_none());
    script.serve(|_| false);
    assert!(matches!(claim.outcome(), Some(Ok(_))) && claim.loss(Moment::default() + TIMEOUT).is_none());
}

#[test]
fn a_create_that_takes_effect_after_the_reconnect_is_found_and_not_repeated() {
    let mut script = Script::new();
    let (_, claim) = script.submit();
    script.serve(|request| matches!(request, Request::Create(_)));
    let Some((session, Command::Send(late_create))) = script.sent.pop_front() else { panic!("no create was sent") };
    script.sent.clear();
    script.engine.handle(session, Event::Down("reset".into()));

    // Only a write is sure to be ordered behind what the last server had passed on.
    script.engine.set_time(Moment::default() + TIMEOUT / 10);
    script.serve(|request| !matches!(request, Request::Sync | Request::List(..) | Request::Read(..)));
    script.tree.apply(1, "", late_create).unwrap();
    script.serve(|_| false);
    let tokens: Vec<_> = script.tree.ephemerals().into_iter().map(|(_, node)| node.zxid).collect();
    assert_eq!(tokens, [claim.outcome().unwrap().as_ref().unwrap().token]);
}
