//! A worker process. It reads one command a line, answers each with a line of numbers, and ends at its first error.
//!
//! | Command | Does | Answer |
//! |---|---|---|
//! | `connect ADDRESS CONTENDER` | Chooses the contender, and connects if need be | |
//! | `run RUN KEYS FIRST CALLERS` | Cycles until the board says stop; callers count from `FIRST` | Latencies, µs |
//! | `schedule RUN BODY_MS DUE_µS KEY…` | Makes one call for each pair of a time and a key | Waits, µs |
//! | `hang-ups RUN CALLS EVERY DELAY_MS` | Calls on the shared key, and cuts some bodies short | Waits, µs |
//! | `give-ups RUN DELAY_MS DUE_µS…` | Calls on the shared key, whose callers give up | When each cut body began, µs |
//! | `feature INDEX RUN SIZE ADDRESS` | Times that row of [`FEATURES`] on an input of this size | µs |
//! | `sweep` | Removes its idle directories now | |
//!
//! Curator's worker knows `connect`, `run` and `schedule`, and also `versions`.

mod bare;
mod cycle;
pub(crate) mod hang_ups;
mod load;
mod schedule;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use clap::ValueEnum;

use self::cycle::Connection;
use self::load::Load;
pub(crate) use self::load::finish;
use crate::board::Board;
use crate::features::{FEATURES, Input};
use crate::plan::Contender;

struct State {
    board: Board,
    contender: Contender,
    connection: Option<Connection>,
}

pub(crate) fn serve(board: &Path) -> Result<()> {
    let board = Board::map(&File::options().read(true).write(true).open(board)?)?;
    // What `#[tokio::main]` gives a service.
    let runtime = tokio::runtime::Runtime::new()?;
    let mut state = State { board, contender: Contender::Zklock, connection: None };
    for line in std::io::stdin().lines() {
        let line = line?;
        let answer = runtime.block_on(state.obey(&line)).with_context(|| format!("`{line}` failed"))?;
        println!("{}", answer.iter().fold(String::new(), |line, number| line + " " + &number.to_string()));
    }
    Ok(())
}

impl State {
    async fn obey(&mut self, line: &str) -> Result<Vec<i64>> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["connect", address, contender] => {
                self.contender = ValueEnum::from_str(contender, false).map_err(Error::msg)?;
                if self.connection.is_none() {
                    self.connection = Some(Connection::open(address, self.contender).await?);
                }
            }
            ["run", run, keys, first, callers] => {
                let keys = ValueEnum::from_str(keys, false).map_err(Error::msg)?;
                let (first, callers): (usize, usize) = (first.parse()?, callers.parse()?);
                let connection = self.connection.as_ref().context("not connected")?;
                let load = Load { board: self.board, run: run.parse()?, keys };
                return load.apply(connection, self.contender, first..first + callers).await;
            }
            ["schedule", run, body, ref calls @ ..] => {
                let calls: Vec<_> = calls.iter().map(|word| word.parse()).collect::<Result<_, _>>()?;
                return schedule::follow(self.board, run.parse()?, Duration::from_millis(body.parse()?), &calls).await;
            }
            ["hang-ups", run, calls, every, delay] => {
                let delay = Duration::from_millis(delay.parse()?);
                return hang_ups::call(self.board, run.parse()?, calls.parse()?, every.parse()?, delay).await;
            }
            ["give-ups", run, delay, ref due @ ..] => {
                let due = due.iter().map(|word| word.parse().map(Duration::from_micros)).collect::<Result<_, _>>()?;
                return hang_ups::give_up(self.board, run.parse()?, Duration::from_millis(delay.parse()?), due).await;
            }
            ["feature", index, run, size, address] => {
                let feature = FEATURES.get(index.parse::<usize>()?).context("no such feature")?;
                let input = Input::new(run.parse()?, size.parse()?, address)?;
                return Ok(vec![(feature.time)(&input).await?.as_micros() as i64]);
            }
            ["sweep"] => {
                while !zklock_runtime::client("default")?.remove_idle_directories() {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
            _ => bail!("no such command"),
        }
        Ok(Vec::new())
    }
}
