//! Deadlocks in clients that are full, or that have thousands of other waits.

use super::*;

/// Takes locks in `process` until its sessions have no room for even the shortest path. Gives their guards.
fn fill(world: &mut World, process: usize) -> Rc<RefCell<Vec<crate::LockGuard>>> {
    let (runtime, guards) = (runtime(world, process), Rc::new(RefCell::new(Vec::new())));
    let (kept, is_full) = (guards.clone(), Rc::new(std::cell::Cell::new(false)));
    let report = is_full.clone();
    runtime.executor.clone().spawn(async move {
        for (count, padding) in [(1700, 900), (40, 0)] {
            let take = |key: usize| runtime.client.lock(format!("/{process}-{key}{}", "x".repeat(padding))).acquire();
            let (granted, refused): (Vec<_>, Vec<_>) =
                join_all((0..count).map(take)).await.into_iter().partition(Result::is_ok);
            assert_eq!(refused[0].as_ref().unwrap_err().kind(), ErrorKind::Overloaded);
            kept.borrow_mut().extend(granted.into_iter().flatten());
        }
        report.set(true);
    });
    world.run_until("the client never became full", |_| is_full.get());
    guards
}

#[test]
fn a_cycle_ends_as_usual_while_both_clients_are_full() {
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (first, second) = (runtime(&world, 0), runtime(&world, 1));
    nest(&first, "/a", millis(100), "/b", &outcomes);
    nest(&second, "/b", millis(100), "/a", &outcomes);
    world.run_for(millis(150));
    let (closed, guards) = (world.now, [fill(&mut world, 0), fill(&mut world, 1)]);
    assert_eq!(notices(&world), 0, "the clients were not full in time");

    assert!(world.run_at_most(millis(3000) - world.now.since(closed), |_| outcomes.borrow().len() == 2));
    assert_eq!(failures(&outcomes), [ErrorKind::WouldDeadlock]);
    drop(guards);
    run_to_the_end(&mut world);
}

/// Lets `process` begin `count` waits after `pause`. Each holds a lock of its own, and wants one that process 1 keeps.
fn gather_crowd(world: &World, process: usize, count: usize, pause: Duration) {
    let (crowd, keeper) = (runtime(world, process), runtime(world, 1));
    for key in 0..count {
        let [held, wanted] = ["h", "w"].map(|dir| format!("/{dir}{process}/{key}"));
        let call = keeper.client.lock(&wanted).run(std::future::pending::<()>());
        keeper.executor.spawn(async { call.await.unwrap() });
        nest(&crowd, &held, pause, &wanted, &Outcomes::default());
    }
}

/// Runs until `count` cycles have each been ended by one failure, and prints how long that took.
fn assert_cycles_end(world: &mut World, count: usize, outcomes: &Outcomes) {
    let start = world.now;
    assert!(world.run_at_most(IN_THE_END, |_| failures(outcomes).len() >= count), "a cycle has not ended");
    println!("the last cycle was over after {:?}", world.now.since(start));
    world.run_for(millis(1000));
    assert_eq!(failures(outcomes), vec![ErrorKind::WouldDeadlock; count]);
}

#[test]
fn cycles_beside_ten_thousand_unrelated_waits_end() {
    let mut world = world_of(3, millis(1));
    let (crowd, other) = (runtime(&world, 0), runtime(&world, 2));
    let outcomes = Outcomes::default();
    // The crowd's waits in the cycles are its oldest. One cycle closes as the crowd gathers.
    nest(&crowd, "/a", millis(1000), "/b", &outcomes);
    nest(&other, "/b", millis(900), "/a", &outcomes);
    // The other cycle closes after its first wait has had a turn, in which nobody wanted `/c`.
    nest(&crowd, "/c", millis(1000), "/d", &outcomes);
    nest(&other, "/d", millis(5000), "/c", &outcomes);
    gather_crowd(&world, 0, 10_000, millis(1000));
    assert_cycles_end(&mut world, 2, &outcomes);
}

/// Each wait begins before anybody wants what it holds, so most of them publish a notice only in a later turn.
#[test]
fn cycles_through_three_crowded_clients_end() {
    const CYCLES: usize = 20;
    let (mut world, outcomes) = (world_of(4, millis(1)), Outcomes::default());
    for (place, (process, start)) in [(0, 200), (2, 2000), (3, 3800)].into_iter().enumerate() {
        gather_crowd(&world, process, 1500, millis(200));
        for cycle in 0..CYCLES {
            let [outer, inner] = [place, (place + 2) % 3].map(|place| format!("/{cycle}/{place}"));
            nest(&runtime(&world, process), &outer, millis(start), &inner, &outcomes);
        }
    }
    world.run_for(millis(3800));
    assert_cycles_end(&mut world, CYCLES, &outcomes);
}

#[test]
fn a_cycle_ends_though_neither_of_its_clients_has_room_for_all_its_notices() {
    const CROWD: usize = 1500;
    let (mut world, outcomes) = (world_of(3, millis(1)), Outcomes::default());
    let (crowd, other) = (runtime(&world, 0), runtime(&world, 2));
    gather_crowd(&world, 0, CROWD, millis(1000));
    // Nobody wants `/b` until the crowd does, so the other process has published nothing by then.
    nest(&other, "/b", millis(1000), "/a", &outcomes);
    nest(&crowd, "/a", millis(1600), "/b", &outcomes);
    world.run_for(millis(500));
    // The other process's own crowd is as large, and every lock of both crowds deserves a notice.
    for key in 0..CROWD {
        nest(&other, &format!("/o/{key}"), millis(500), &format!("/w0/{key}"), &Outcomes::default());
    }
    world.run_for(millis(400));
    let rivals = runtime(&world, 1);
    for path in (0..CROWD).flat_map(|key| [format!("/h0/{key}"), format!("/o/{key}")]) {
        let call = rivals.client.lock(path).run(async {});
        rivals.executor.spawn(async { call.await.unwrap() });
    }
    world.run_for(millis(700));
    assert_cycles_end(&mut world, 1, &outcomes);
}

#[test]
fn a_long_cycle_within_one_client_ends_though_that_has_no_room_for_all_its_notices() {
    const CROWD: usize = 1500;
    const SIZE: usize = 12;
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (crowd, rivals) = (runtime(&world, 0), runtime(&world, 1));
    gather_crowd(&world, 0, CROWD, millis(1000));
    for seat in 0..SIZE {
        let [left, right] = [seat, (seat + 1) % SIZE].map(|fork| format!("/forks/{fork}"));
        nest(&crowd, &left, millis(4000), &right, &outcomes);
    }
    world.run_for(millis(900));
    for key in 0..CROWD {
        let call = rivals.client.lock(format!("/h0/{key}")).run(async {});
        rivals.executor.spawn(async { call.await.unwrap() });
    }
    assert_cycles_end(&mut world, 1, &outcomes);
}

/// Together these cycles have far more notices than one search meets.
#[test]
fn hundreds_of_cycles_through_four_clients_end() {
    const CYCLES: usize = 500;
    let (mut world, outcomes) = (world_of(4, millis(1)), Outcomes::default());
    for (cycle, process) in (0..CYCLES).flat_map(|cycle| (0..4).map(move |process| (cycle, process))) {
        let [outer, inner] = [process, (process + 1) % 4].map(|place| format!("/{place}/{cycle}"));
        nest(&runtime(&world, process), &outer, millis(1000), &inner, &outcomes);
    }
    assert_cycles_end(&mut world, CYCLES, &outcomes);
}
