//! A realistic mix: several processes, keys of skewed popularity and bodies that take time, on three servers.

use anyhow::Result;
use zklock_tests::{ClientLinks, Ensemble, Server, eventually};

use crate::crew::Crew;
use crate::options::Options;
use crate::plan::{BODY_TIME, Contender, Keys, Link, SKEWED_KEYS, Shape};
use crate::rig::directory;
use crate::run::{connect, cycle_for, quantile};
use crate::table::{self, whole};

const SHAPE: Shape = Shape { processes: 4, callers: 16, keys: Keys::Skewed };
/// A run of the mix is so many times as long as one of the other rows, so that it meets unpopular keys too.
const LENGTH: u32 = 4;

#[derive(Default)]
struct Runs {
    rates: Vec<f64>,
    waits_us: Vec<i64>,
    cycles: u64,
    requests: u64,
}

pub(crate) async fn report(crew: &mut Crew, options: &Options) -> Result<()> {
    eprintln!("the mix: starting three servers");
    let settings = Server::builder().production().property("znode.container.checkIntervalMs", i32::MAX);
    let ensemble = Ensemble::start_with(settings).await;
    let (links, observer) = (ensemble.client_links(), ensemble.observer().await);
    links.delay(Link::Near.added_round_trip() / 2);

    let chosen = [Contender::Zklock, Contender::Curator].into_iter().filter(|one| options.contenders.contains(one));
    let mut results: Vec<_> = chosen.map(|contender| (contender, Runs::default())).collect();
    let mut run = 0;
    // The first round warms the servers up, and is not counted.
    for round in 0..=options.repeats {
        for (contender, runs) in &mut results {
            run += 1;
            eprintln!("the mix: {}, round {round} of {}", contender.title(), options.repeats);
            observer.create(&directory(run), b"").await;
            let board = crew.board;
            board.reset();
            let workers = crew.pool(*contender, &links.address(), SHAPE.processes)?;
            connect(workers, &links.address(), *contender).await;
            let requests_before = requests(&links);
            let duration = if round == 0 { options.warm_server * 2 } else { options.duration * LENGTH };
            let (rate, waits_us) = cycle_for(duration, board, workers, run, SHAPE).await?;
            board.check_exclusion()?;
            if *contender == Contender::Zklock {
                eventually("the directories to go", || async { observer.children(&directory(run)).await.is_empty() })
                    .await;
            }
            if round > 0 {
                runs.rates.push(rate);
                runs.waits_us.extend(waits_us);
                runs.cycles += board.cycles();
                runs.requests += requests(&links) - requests_before;
            }
        }
    }
    // Their servers are about to stop.
    crew.dismiss();

    let row = |(contender, runs): &(Contender, Runs)| {
        let wait_ms = |fraction| quantile(runs.waits_us.iter().map(|us| *us as f64 / 1e3), fraction);
        vec![
            contender.title().to_owned(),
            whole(quantile(runs.rates.iter().copied(), 0.5)),
            format!("{:.1}", wait_ms(0.5)),
            format!("{:.1}", wait_ms(0.99)),
            format!("{:.2}", runs.requests as f64 / runs.cycles as f64),
        ]
    };
    println!("## A realistic mix\n");
    println!(
        "{} processes x {} callers, {} keys, bodies of {BODY_TIME:?}, three servers, {}. The hundredth of the keys that \
         is most popular gets a fifth of the calls. The wait is from the call to the start of its body. Requests include \
         the clean-up after a run.\n",
        SHAPE.processes,
        SHAPE.callers,
        whole(SKEWED_KEYS as f64),
        Link::Near.title()
    );
    let header = ["Contender", "Calls/s", "Wait p50 ms", "Wait p99 ms", "Requests/call"];
    table::print(&header, 1, &results.iter().map(row).collect::<Vec<_>>());
    Ok(())
}

fn requests(links: &ClientLinks) -> u64 {
    (0..3).map(|server| links.to(server).total_requests()).sum()
}
