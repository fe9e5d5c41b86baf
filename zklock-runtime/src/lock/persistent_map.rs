//! A map whose clones share their memory. Cloning is free, and a look-up or an insertion takes logarithmic time.
//!
//! It is a tree with one pair in each node. The bits of a key's hash, two at a time, choose the way down. An insertion
//! copies the nodes on its way that another clone still uses.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use super::count_step;

pub(super) struct PersistentMap<K, V> {
    root: Option<Arc<Node<K, V>>>,
    /// Keys may come from outside, so nobody must be able to make them collide.
    hasher: RandomState,
}

struct Node<K, V> {
    pair: Arc<(K, V)>,
    children: [Option<Arc<Self>>; 4],
}

impl<K: Hash + Eq, V> PersistentMap<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<&V> {
        let mut hash = self.hasher.hash_one(key);
        let mut node = self.root.as_ref()?;
        while node.pair.0 != *key {
            node = node.children[next_child(&mut hash)].as_ref()?;
        }
        Some(&node.pair.1)
    }

    /// Replaces the value of an equal key, in this clone only.
    pub(super) fn insert(&mut self, key: K, value: V) {
        let mut hash = self.hasher.hash_one(&key);
        let mut place = &mut self.root;
        while let Some(node) = place {
            let node = Arc::make_mut(node);
            if node.pair.0 == key {
                node.pair = Arc::new((key, value));
                return;
            }
            place = &mut node.children[next_child(&mut hash)];
        }
        *place = Some(Arc::new(Node { pair: Arc::new((key, value)), children: Default::default() }));
    }
}

fn next_child(hash: &mut u64) -> usize {
    count_step();
    *hash = hash.rotate_left(2);
    (*hash % 4) as usize
}

// These are written out because deriving them would ask the same of `K` and `V`.

impl<K, V> Default for PersistentMap<K, V> {
    fn default() -> Self {
        Self { root: None, hasher: RandomState::new() }
    }
}

impl<K, V> Clone for PersistentMap<K, V> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), hasher: self.hasher.clone() }
    }
}

impl<K, V> Clone for Node<K, V> {
    fn clone(&self) -> Self {
        Self { pair: self.pair.clone(), children: self.children.clone() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_clone_keeps_what_it_had_whatever_the_others_insert() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut versions = vec![(PersistentMap::default(), BTreeMap::new())];
        for value in 0..400 {
            let (mut map, mut model) = versions[rng.usize(versions.len().saturating_sub(3)..versions.len())].clone();
            let key = rng.u8(..100);
            map.insert(key, value);
            model.insert(key, value);
            versions.push((map, model));
        }
        for (map, model) in &versions {
            assert!((0..100).all(|key| map.get(&key) == model.get(&key)));
        }
    }
}
