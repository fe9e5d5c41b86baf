//! Which session timeout to ask a server for.
//!
//! That is the configured one, with one exception. The client crate gives up on a server that is silent for 2/5 of the
//! timeout *asked for*. A very short timeout would so never get through a slow link, although the server would have
//! raised it to its own minimum. Until a server has answered, each such failure therefore doubles what is asked for.

use std::time::Duration;

/// The minimum of a server with the shipped settings. The doubling stops here.
const USUAL_MINIMUM: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub(super) struct SessionTimeout {
    configured: Duration,
    /// What the next new session asks for.
    pub(super) to_ask: Duration,
    has_connected: bool,
}

/// How long the client crate waits for each step of a handshake that asks for `asked`.
pub(super) fn silence_allowed(asked: Duration) -> Duration {
    asked * 2 / 5
}

impl SessionTimeout {
    pub(super) fn new(configured: Duration) -> Self {
        Self { configured, to_ask: configured, has_connected: false }
    }

    /// The least time to give a handshake, so that the doubling is not in vain.
    pub(super) fn least_handshake_limit(self) -> Duration {
        if self.has_connected || self.to_ask == self.configured { Duration::ZERO } else { self.to_ask }
    }

    /// Notes that the client crate gave up on a handshake that asked for `asked`.
    pub(super) fn on_silence(&mut self, asked: Duration) {
        if !self.has_connected {
            self.to_ask = self.to_ask.max((asked * 2).min(USUAL_MINIMUM));
        }
    }

    /// Notes a handshake that succeeded after `took`.
    pub(super) fn on_connected(&mut self, asked: Duration, granted: Duration, took: Duration) {
        if granted > asked {
            // This is the server's minimum, so asking for it changes only how long a handshake may take.
            self.to_ask = granted;
        } else if !self.has_connected && took < silence_allowed(self.configured) {
            // The handshake was quick, so any silence before it was an outage and not a slow link.
            self.to_ask = self.configured;
        }
        self.has_connected = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// What is asked for after each of four silences.
    fn after_silences(timeout: &mut SessionTimeout) -> [Duration; 4] {
        [(); 4].map(|()| {
            timeout.on_silence(timeout.to_ask);
            timeout.to_ask
        })
    }

    #[test]
    fn only_a_timeout_below_the_usual_minimum_is_raised_and_only_that_far() {
        assert_eq!(after_silences(&mut SessionTimeout::new(ms(600))), [ms(1200), ms(2400), ms(4000), ms(4000)]);
        assert_eq!(after_silences(&mut SessionTimeout::new(ms(20_000))), [ms(20_000); 4]);
    }

    #[test]
    fn later_sessions_ask_for_the_servers_minimum_once_it_is_known() {
        let mut timeout = SessionTimeout::new(ms(500));
        timeout.on_connected(ms(500), ms(1000), ms(3));
        assert_eq!(after_silences(&mut timeout), [ms(1000); 4]);
    }

    #[test]
    fn an_outage_does_not_change_the_timeout_of_later_sessions() {
        let mut timeout = SessionTimeout::new(ms(500));
        after_silences(&mut timeout);
        timeout.on_connected(ms(4000), ms(4000), ms(3));
        assert_eq!(after_silences(&mut timeout), [ms(500); 4]);
    }
}
