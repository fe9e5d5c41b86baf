//! The check with which every test ends.

use zklock_tests::{Observer, eventually};

/// Waits until no lock node is at or below `root`. Call it while the clients live, or their ends would hide a leak.
pub(crate) async fn assert_no_node_left(observer: &Observer, root: &str) {
    eventually(&format!("the last lock node under {root} to go"), || async { !has_node(observer, root).await }).await;
}

async fn has_node(observer: &Observer, root: &str) -> bool {
    let mut unvisited = vec![root.to_owned()];
    while let Some(path) = unvisited.pop() {
        let children = observer.children(&path).await;
        if children.iter().any(|name| name.starts_with("_c_")) {
            return true;
        }
        unvisited.extend(children.iter().map(|name| format!("{path}/{name}")));
    }
    false
}
