//! What replicas report about their jobs, and the rules that it has to obey.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use zklock_runtime::Mark;

use super::replica::Job;

/// A replica that has taken no lock for longer than this, in milliseconds, was not available.
const LONGEST_GAP: i64 = 2000;
/// A shorter period, in milliseconds, can pass while a crashed holder's session runs out.
const SHORTEST_OWED_PERIOD: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Started,
    /// The body is about to return `Ok`.
    Finished,
    /// The call has returned that value.
    Succeeded,
    /// The soak has seen the run's mark on the server.
    Marked,
}

const STEPS: [Step; 4] = [Step::Started, Step::Finished, Step::Succeeded, Step::Marked];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    Run {
        step: Step,
        path: String,
        number: i64,
        token: i64,
    },
    /// The replica has taken a lock at this time, in Unix milliseconds by its own clock.
    Available {
        at: i64,
    },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { step, path, number, token } => write!(f, "{step:?} {path} {number} {token}"),
            Self::Available { at } => write!(f, "{at}"),
        }
    }
}

impl Event {
    pub(crate) fn parse(words: &[&str]) -> Option<Self> {
        Some(match *words {
            [at] => Self::Available { at: at.parse().ok()? },
            [step, path, number, token] => Self::Run {
                step: STEPS.into_iter().find(|it| format!("{it:?}") == step)?,
                path: path.to_owned(),
                number: number.parse().ok()?,
                token: token.parse().ok()?,
            },
            _ => return None,
        })
    }
}

pub(super) struct JobReport {
    pub(super) violations: Vec<String>,
    started: usize,
    succeeded: usize,
    marked: usize,
    /// How many periods had a replica available throughout, if the job is held to that.
    owed: Option<usize>,
}

impl fmt::Display for JobReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} runs started, {} succeeded, {} marks seen", self.started, self.succeeded, self.marked)?;
        self.owed.map_or(Ok(()), |owed| write!(f, ", {owed} periods with a replica available throughout"))
    }
}

/// `events` has each event with its process.
pub(super) fn check(job: &Job, events: &[(u32, Event)]) -> JobReport {
    // Tokens order the runs as the ensemble did, even those of a holder that was frozen or whose node was deleted.
    let [started, finished, mut succeeded, mut marked] = STEPS.map(|wanted| {
        let runs = events.iter().filter_map(|(_, event)| match event {
            Event::Run { step, path, number, token } if *step == wanted && path == job.path => Some((*token, *number)),
            _ => None,
        });
        runs.collect::<BTreeMap<i64, i64>>()
    });
    let mut recorded_start = None;
    if job.schedule.is_some() {
        // `repeat` records its start in a mark that has no run, and only their marks show that its runs have succeeded.
        let is_start = |token: &i64| started.keys().all(|run| token < run);
        recorded_start = marked.first_entry().filter(|first| is_start(first.key())).map(|first| first.remove());
        succeeded.extend(&marked);
    }
    let mut violations = Vec::new();
    let mut blame = |what: String| violations.push(format!("{}: {what}", job.path));
    let (mut done, mut seen) = (recorded_start, BTreeSet::new());
    for (token, &number) in &started {
        if let Some(done) = done.filter(|done| *done >= number) {
            blame(format!("{number} ran after {done} had succeeded"));
        } else if !seen.insert(number) && job.mark == Mark::Before {
            blame(format!("{number} was marked before, and ran twice"));
        }
        done = done.max(succeeded.get(token).copied());
    }
    for (_, number) in marked.iter().filter(|(token, _)| job.mark == Mark::After && !finished.contains_key(token)) {
        blame(format!("{number} was marked as done by a run that had not finished"));
    }
    if succeeded.is_empty() {
        blame("no run succeeded".into());
    }

    let period = job.period.as_millis() as i64;
    let owed = (period >= SHORTEST_OWED_PERIOD).then(|| periods_with_a_replica(period, events));
    // A replica may be killed between its mark and its report, so it is the end of the body that counts here.
    let finished: BTreeSet<_> = finished.into_values().chain(recorded_start).collect();
    for missed in owed.iter().flatten().filter(|start| !finished.contains(start)) {
        blame(format!("{missed} was missed, though a replica was available throughout"));
    }
    let [started, succeeded, marked] = [started.len(), succeeded.len(), marked.len()];
    JobReport { violations, started, succeeded, marked, owed: owed.map(|owed| owed.len()) }
}

fn periods_with_a_replica(period: i64, events: &[(u32, Event)]) -> BTreeSet<i64> {
    let (mut periods, mut stretches) = (BTreeSet::new(), BTreeMap::new());
    for (process, event) in events {
        let Event::Available { at } = *event else { continue };
        let (since, last) = stretches.entry(process).or_insert((at, at));
        if at - *last > LONGEST_GAP {
            *since = at;
        }
        *last = at;
        let previous = at - at % period - period;
        if *since <= previous {
            periods.insert(previous);
        }
    }
    periods
}

#[cfg(test)]
mod tests {
    use super::super::replica::JOBS;
    use super::*;

    /// Each run is a number and whether it succeeds, in the order of their tokens.
    fn violations(job: &Job, runs: &[(i64, bool)], available: &[i64]) -> usize {
        let mut events: Vec<_> = available.iter().map(|&at| (1, Event::Available { at })).collect();
        for (token, &(number, succeeds)) in (0..).zip(runs) {
            let steps = [Step::Started, Step::Finished, Step::Succeeded].into_iter().take(if succeeds { 3 } else { 1 });
            events.extend(steps.map(|step| (1, Event::Run { step, path: job.path.into(), number, token })));
        }
        check(job, &events).violations.len()
    }

    #[test]
    fn a_number_may_run_again_only_after_a_failure_that_was_not_marked_before() {
        let [after, before, ..] = &JOBS;
        assert_eq!(violations(after, &[(1, false), (1, true), (2, true)], &[]), 0);
        assert_eq!(violations(after, &[(2, true), (2, true), (1, false)], &[]), 2);
        assert_eq!(violations(before, &[(1, false), (1, true)], &[]), 1);
    }

    #[test]
    fn only_a_run_that_has_finished_may_be_marked_after() {
        let violations = |job: &Job, marked_token| {
            let event = |step, token| (1, Event::Run { step, path: job.path.into(), number: token, token });
            let mut events = [Step::Started, Step::Finished, Step::Succeeded].map(|step| event(step, 1)).to_vec();
            events.extend([event(Step::Started, 2), event(Step::Marked, marked_token)]);
            check(job, &events).violations.len()
        };
        let [after, before, ..] = &JOBS;
        assert_eq!([violations(after, 1), violations(after, 2), violations(before, 2)], [0, 1, 0]);
    }

    #[test]
    fn a_repeated_job_may_record_its_start_and_may_not_run_a_number_that_is_marked() {
        let job = &JOBS[3];
        let violations = |last_number| {
            let event = |step, number, token| (1, Event::Run { step, path: job.path.into(), number, token });
            let mut events = [Step::Started, Step::Finished, Step::Marked].map(|step| event(step, 2, 2)).to_vec();
            events.extend([event(Step::Marked, 1, 1), event(Step::Started, last_number, 3)]);
            check(job, &events).violations.len()
        };
        assert_eq!([violations(3), violations(2)], [0, 1]);
    }

    #[test]
    fn a_period_may_be_missed_only_if_no_replica_was_available_throughout() {
        let mut available: Vec<_> = (11..=25).map(|second| second * 1000).collect();
        assert_eq!(violations(&JOBS[2], &[(12_000, true)], &available), 0);
        assert_eq!(violations(&JOBS[2], &[(0, true)], &available), 1);
        available.drain(5..8);
        assert_eq!(violations(&JOBS[2], &[(0, true)], &available), 0);
    }
}
