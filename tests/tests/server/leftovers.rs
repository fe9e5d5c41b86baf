//! The check with which every test ends.

use zklock_tests::{Observer, eventually};

/// Waits until no lock node is at or below `root`. Call it while the clients live, or their ends would hide a leak.
pub(crate) async fn assert_no_node_left(observer: &Observer, root: &str) {
    eventually(&format!("the last lock node under {root} to go"), || async { count_nodes(observer, root).await == 0 })
        .await;
}

/// How many lock nodes are at or below `root`.
pub(crate) async fn count_nodes(observer: &Observer, root: &str) -> usize {
    let (mut unvisited, mut count) = (vec![root.to_owned()], 0);
    while let Some(path) = unvisited.pop() {
        let (nodes, dirs): (Vec<_>, _) =
            observer.children(&path).await.into_iter().partition(|name| name.starts_with("_c_"));
        count += nodes.len();
        unvisited.extend(dirs.iter().map(|name| format!("{path}/{name}")));
    }
    count
}
