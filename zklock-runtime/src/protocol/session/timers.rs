//! What a session does as time passes: it dials, renews, sends, and gives up on a server.

use super::connection::{ConnectionPhase, Disconnect};
use super::pipeline::Origin;
use super::renewal::{Renewal, RenewalStep};
use super::{Session, SessionChange};
use crate::messages::{Command, Request};
use crate::protocol::context::{Purpose, QueueStep};
use crate::time::Moment;

impl Session {
    /// Notes what has run out by now. It comes before any event, so that a late renewal cannot hide a lapse.
    pub(crate) fn check_time(&mut self, now: Moment, is_leaving: bool) {
        self.is_leaving = is_leaving;
        if !self.reported.lapse && now >= self.lease.end() {
            self.reported.lapse = true;
            self.changes.push_back(SessionChange::LeaseLapsed);
        }
        let is_left_to_expire = now >= self.connection.left_to_expire_at(self.is_leaving);
        if is_left_to_expire && !self.reported.left_to_expire {
            self.changes.push_back(SessionChange::LeftToExpire);
        }
        self.reported.left_to_expire = is_left_to_expire;
    }

    /// Why the connection is to be given up, whatever has arrived on it meanwhile.
    pub(crate) fn staleness(&self, now: Moment) -> Option<Disconnect> {
        (now >= self.stale_at()).then_some(Disconnect::Stale)
    }

    /// Why the connection is to be given up, now that all that has arrived on it has been handled.
    pub(crate) fn silence(&self, now: Moment) -> Option<Disconnect> {
        let (at, cause) = self.impatient_at(now);
        (now >= at).then_some(cause)
    }

    fn stale_at(&self) -> Moment {
        // Leaving does not help against a server that is slow or that throttles, or against a large response.
        let is_worth_leaving =
            !self.connection.are_servers_slow() && self.throttle.in_a_row == 0 && !self.awaits_slow_read();
        self.renewal.as_ref().filter(|_| is_worth_leaving).map_or(Moment::NEVER, Renewal::stale_at)
    }

    /// When the session stops waiting for the next response, and why.
    fn impatient_at(&self, now: Moment) -> (Moment, Disconnect) {
        let (Some(since), Some(timing)) = (self.pipeline.waiting_since(), self.timing()) else {
            return (Moment::NEVER, Disconnect::Silent);
        };
        let has_lease_to_save = self.has_lease_to_save(now);
        let silent_at = self.connection.silence_limit(has_lease_to_save).map_or(Moment::NEVER, |limit| since + limit);
        // Only a new connection gets a renewal past the responses that are queued ahead of it.
        let last_chance = if has_lease_to_save { self.lease.end() - timing.silence_limit() } else { Moment::NEVER };
        let (at, cause) = if self.awaits_slow_read() {
            let too_slow_at = since + timing.slow_read_limit(!self.capacity.is_empty());
            (too_slow_at.min(last_chance).max(silent_at), Disconnect::Congested)
        } else {
            (silent_at, Disconnect::Silent)
        };
        if self.pipeline.carries_large_responses && last_chance < at {
            (last_chance, Disconnect::Congested)
        } else {
            (at, cause)
        }
    }

    /// Whether the next response is expected to be large.
    pub(crate) fn awaits_slow_read(&self) -> bool {
        self.pipeline.oldest().is_some_and(|request| request.speed.gets_more_time())
    }

    /// When there is next something to do that no event announces.
    pub(super) fn next_turn(&self, now: Moment, many_queues: bool) -> Moment {
        let if_to_come = |moment: Moment| if moment > now { moment } else { Moment::NEVER };
        let moments = [
            if let ConnectionPhase::Backoff(until) = self.connection.phase() { until } else { Moment::NEVER },
            self.renewal.as_ref().map_or(Moment::NEVER, Renewal::next_step_at),
            self.pipeline.flush_at(many_queues),
            if self.reported.lapse { Moment::NEVER } else { self.lease.end() },
            if self.reported.left_to_expire {
                Moment::NEVER
            } else {
                self.connection.left_to_expire_at(self.is_leaving)
            },
            if_to_come(self.throttle.until),
            if_to_come(self.connection.lost_at()),
            self.impatient_at(now).0,
            self.stale_at(),
        ];
        moments.into_iter().fold(Moment::NEVER, Moment::min)
    }

    pub(super) fn take_commands(&mut self, now: Moment, many_queues: bool, emit: &mut impl FnMut(Command)) {
        if let Some(dial) = self.connection.start_dial(now, self.has_lease_to_save(now)) {
            emit(dial);
        }
        if self.pipeline.wants_renewal()
            && self.accepts_requests(now)
            && let Some(renewal) = &mut self.renewal
        {
            renewal.hurry(now);
        }
        if let Some(request) = self.start_renewal_step(now) {
            emit(Command::Send(request));
        }
        if self.pipeline.flush_at(many_queues) <= now {
            self.pipeline.flush(self.renewal.as_ref().and_then(Renewal::offer), now, emit);
        }
    }

    fn start_renewal_step(&mut self, now: Moment) -> Option<Request> {
        let renewal = self.renewal.as_mut()?;
        let witness = self.nodes_in_use.first_key_value();
        let is_catching_up = self.connection.phase() == ConnectionPhase::CatchingUp;
        let wants_write = |offer| is_catching_up || (witness.is_some() && offer > self.lease.end().max(now));
        match renewal.start_step(now, wants_write)? {
            RenewalStep::Sync => {
                self.pipeline.start_renewal(Origin::RenewalSync, None, now);
                Some(Request::Sync)
            }
            RenewalStep::Write => {
                let purpose = witness.map(|(&(queue, node), _)| Purpose::Queue(queue, QueueStep::Check(node)));
                self.pipeline.start_renewal(Origin::RenewalWrite(purpose), renewal.offer(), now);
                Some(Request::Check(witness.map_or_else(|| "/".into(), |(_, path)| path.clone())))
            }
        }
    }
}
