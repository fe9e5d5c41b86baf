//! What a response means for its session: a sign of life, a longer lease, or a request to slow down.

use std::time::Duration;

use super::connection::ConnectionPhase;
use super::large_reads::{LARGE_RESPONSE, ReadSpeed};
use super::pipeline::{InFlight, Origin, SentOperation};
use super::{Session, SessionChange, Timing};
use crate::messages::{Fault, Reply, Response};
use crate::protocol::context::Purpose;
use crate::time::Moment;

impl Session {
    /// Takes the response to the oldest request. Gives the responses that concern the layer above, with their purposes.
    pub(crate) fn on_response(&mut self, response: Response, now: Moment) -> Vec<(Purpose, Response)> {
        let queueing_limit = self.timing().map_or(Duration::MAX, Timing::queueing_limit);
        let transfer_time = self.pipeline.transfer_time(now);
        let Some(request) = self.pipeline.finish_oldest(now, queueing_limit) else { return Vec::new() };
        let was_throttled = matches!(response, Err(Fault::Throttled));
        if was_throttled {
            self.on_throttled(&request, now);
        } else {
            self.on_served(&request, &response, now);
        }
        let response = match (request.speed, request.operations()) {
            (ReadSpeed::Refused(_), [SentOperation { target: Some(target), .. }]) => target.refusal(response),
            _ => {
                self.learn_sizes(&request, &response, transfer_time);
                response
            }
        };
        match (request.origin, response) {
            (Origin::Callers(purposes), response) => self.pipeline.distribute(purposes, response),
            (Origin::RenewalWrite(Some(node)), Err(fault)) if !was_throttled => vec![(node, Err(fault))],
            (Origin::RenewalWrite(_) | Origin::RenewalSync, _) => Vec::new(),
        }
    }

    fn learn_sizes(&mut self, request: &InFlight, response: &Response, transfer_time: Duration) {
        // An error such as "no such node" has arrived too, and shows that the path is not slow.
        let Some(timing) = self.timing().filter(|_| !matches!(response, Err(Fault::Throttled))) else { return };
        let responses =
            if let Ok(Reply::Each(responses)) = response { responses } else { std::slice::from_ref(response) };
        // The time of a multi does not show which of its reads was slow.
        let took_long = responses.len() == 1 && transfer_time > timing.slow_response();
        for (operation, response) in request.operations().iter().zip(responses) {
            if let Some(target) = &operation.target {
                let bytes = response.as_ref().map_or(0, Reply::content_bytes);
                self.large_reads.on_response(target, bytes, operation.estimate, took_long);
                self.pipeline.carries_large_responses |= bytes >= LARGE_RESPONSE;
            }
        }
    }

    fn on_served(&mut self, request: &InFlight, response: &Response, now: Moment) {
        let is_catching_up = self.connection.phase() == ConnectionPhase::CatchingUp;
        let Some(renewal) = &mut self.renewal else { return };
        renewal.record_contact(request.sent, now);
        if request.sent >= self.throttle.until {
            self.throttle.in_a_row = 0;
        }
        let ends_a_renewal = match request.origin {
            // Without nodes there is nothing to catch up on, and no write to make.
            Origin::RenewalSync => {
                renewal.finish_step();
                self.capacity.is_empty()
            }
            // Whatever its outcome, a write has ordered this server behind all that we sent on earlier connections.
            Origin::RenewalWrite(_) => {
                renewal.finish_step();
                true
            }
            Origin::Callers(_) => request.earns.is_some(),
        };
        if let Some(end) = request.earns.filter(|_| has_succeeded(response)) {
            self.extend_lease(end, now);
        }
        // A prompt `sync` on a new connection does not show that the server's writes are prompt too.
        if ends_a_renewal && !(is_catching_up && request.earns.is_none()) {
            self.connection.on_renewed_in(now.since(request.sent));
        }
        if ends_a_renewal && is_catching_up {
            self.become_ready(now);
        }
    }

    /// The server is overloaded, and has not carried the request out. A new connection would only add to its load.
    fn on_throttled(&mut self, request: &InFlight, now: Moment) {
        // The requests that were sent before the last pause ended count as one.
        if request.sent >= self.throttle.until {
            self.throttle.until = now + self.connection.backoff(self.throttle.in_a_row, self.has_lease_to_save(now));
            self.throttle.in_a_row = self.throttle.in_a_row.saturating_add(1);
        }
        self.pipeline.window.shrink(request.sent, now);
        if let (Origin::RenewalSync | Origin::RenewalWrite(_), Some(renewal)) = (&request.origin, &mut self.renewal) {
            renewal.abort_step(self.throttle.until);
        }
    }

    fn extend_lease(&mut self, end: Moment, now: Moment) {
        if end <= self.lease.end() {
            return;
        }
        // Only a node that is in use can be waiting for the lease.
        if self.is_ready() && self.lease_for_grant(now).is_none() && !self.nodes_in_use.is_empty() {
            self.changes.push_back(SessionChange::LeaseRegained);
        }
        self.lease.set_end(end);
        self.reported.lapse = false;
    }
}

fn has_succeeded(response: &Response) -> bool {
    match response {
        Ok(Reply::Each(responses)) => responses.iter().all(Result::is_ok),
        other => other.is_ok(),
    }
}
