//! The strongly connected components of a graph, by Kosaraju's method, in linear time and without recursion.

use std::mem::replace;

/// Gives each vertex a number below `edges.len()`. Two have the same number if each can be reached from the other.
pub(super) fn strong_components(edges: &[Vec<usize>]) -> Vec<usize> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (from, targets) in edges.iter().enumerate() {
        for &to in targets {
            reversed[to].push(from);
        }
    }
    let mut components = vec![None; edges.len()];
    for root in finishing_order(edges).into_iter().rev() {
        let mut pending = vec![root];
        while let Some(vertex) = pending.pop() {
            if components[vertex].is_none() {
                components[vertex] = Some(root);
                pending.extend(&reversed[vertex]);
            }
        }
    }
    components.into_iter().flatten().collect()
}

/// The vertices in the order in which a depth-first search is done with them.
fn finishing_order(edges: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; edges.len()]);
    for start in 0..edges.len() {
        if replace(&mut is_seen[start], true) {
            continue;
        }
        let mut path = vec![(start, edges[start].iter())];
        while let Some((vertex, targets)) = path.last_mut() {
            match targets.find(|to| !replace(&mut is_seen[**to], true)) {
                Some(&to) => path.push((to, edges[to].iter())),
                None => {
                    order.push(*vertex);
                    path.pop();
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SIZE: usize = 9;

    fn reaches(edges: &[Vec<usize>], from: usize, to: usize, steps: usize) -> bool {
        from == to || (steps > 0 && edges[from].iter().any(|next| reaches(edges, *next, to, steps - 1)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn two_vertices_share_a_number_if_each_reaches_the_other(
            edges in prop::collection::vec(prop::collection::vec(0..SIZE, 0..3), SIZE),
        ) {
            let components = strong_components(&edges);
            for (a, b) in (0..SIZE).flat_map(|a| (0..a).map(move |b| (a, b))) {
                let are_mutual = reaches(&edges, a, b, SIZE) && reaches(&edges, b, a, SIZE);
                prop_assert_eq!(components[a] == components[b], are_mutual);
            }
        }
    }
}
