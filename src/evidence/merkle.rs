//! RFC 6962 Merkle trees, used for a manifest's calls and for the ledger.

use std::ops::Range;

use super::Hash;

/// A tree that grows, kept as the roots of its perfect subtrees from left to right.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frontier {
    size: u64,
    roots: Vec<Hash>,
}

impl Frontier {
    /// There must be one root for each bit that is set in `size`.
    pub(crate) fn new(size: u64, roots: Vec<Hash>) -> Self {
        Self { size, roots }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// The size and the root.
    pub(crate) fn head(&self) -> (u64, Hash) {
        let joined = self.roots.iter().rev().copied().reduce(|right, left| node(left, right));
        (self.size, joined.unwrap_or_else(|| root(&[])))
    }

    /// Adds a leaf. Returns the roots of the subtrees that it completes, joined, the smallest first.
    pub(crate) fn push(&mut self, mut hash: Hash) -> Vec<u8> {
        let mut completed = Vec::new();
        for left in self.roots.drain(self.roots.len() - self.size.trailing_ones() as usize..).rev() {
            hash = node(left, hash);
            completed.extend_from_slice(&hash.0);
        }
        self.roots.push(hash);
        self.size += 1;
        completed
    }
}

/// The hash of one entry.
pub fn leaf(entry: impl AsRef<[u8]>) -> Hash {
    Hash::of_parts(&[&[0], entry.as_ref()])
}

/// The hash of two subtrees.
pub fn node(left: Hash, right: Hash) -> Hash {
    Hash::of_parts(&[&[1], &left.0, &right.0])
}

/// The root over leaf hashes, or over the roots of equally large perfect subtrees.
pub fn root(leaves: &[Hash]) -> Hash {
    match leaves {
        [] => Hash::of([]),
        [only] => *only,
        _ => {
            let (left, right) = leaves.split_at(split(leaves.len() as u64) as usize);
            node(root(left), root(right))
        }
    }
}

/// The proof for `leaves[index]`, from the bottom up.
pub fn inclusion_path(leaves: &[Hash], index: usize) -> Vec<Hash> {
    inclusion_ranges(index as u64, leaves.len() as u64)
        .into_iter()
        .map(|range| root(&leaves[range.start as usize..range.end as usize]))
        .collect()
}

/// The ranges of entries whose roots prove entry `index` in a tree of `size`, from the bottom up.
pub fn inclusion_ranges(index: u64, size: u64) -> Vec<Range<u64>> {
    descend(index, size, |tree| tree.end - tree.start <= 1).1
}

/// The ranges of entries whose roots prove that a tree of `size` extends one of `old`.
pub fn consistency_ranges(old: u64, size: u64) -> Vec<Range<u64>> {
    if old == 0 || old >= size {
        return Vec::new();
    }
    let (last, mut ranges) = descend(old - 1, size, |tree| tree.end == old);
    // The verifier already has the old root.
    if last.start != 0 {
        ranges.insert(0, last);
    }
    ranges
}

/// Whether `path` proves `leaf` at `index` in the tree with this size and root.
#[must_use]
pub fn is_included(leaf: Hash, index: u64, path: &[Hash], (size, root): (u64, Hash)) -> bool {
    let ranges = inclusion_ranges(index, size);
    let climb = |hash, (range, &sibling): (&Range<u64>, &Hash)| match range.start > index {
        true => node(hash, sibling),
        false => node(sibling, hash),
    };
    index < size && ranges.len() == path.len() && ranges.iter().zip(path).fold(leaf, climb) == root
}

/// Whether `proof` shows that the tree `new` extends the tree `old`; both are a size and a root.
#[must_use]
pub fn is_consistent(old: (u64, Hash), new: (u64, Hash), proof: &[Hash]) -> bool {
    if old.0 == 0 {
        return proof.is_empty() && old.1 == root(&[]) && (new.0 > 0 || old == new);
    }
    let ranges = consistency_ranges(old.0, new.0);
    if old.0 > new.0 || ranges.len() != proof.len() {
        return false;
    }
    let mut steps = ranges.iter().zip(proof).peekable();
    let start = steps.next_if(|(range, _)| range.end == old.0).map_or(old.1, |(_, &hash)| hash);
    let roots = steps.fold((start, start), |(before, after), (range, &sibling)| match range.start >= old.0 {
        true => (before, node(after, sibling)),
        false => (node(sibling, before), node(sibling, after)),
    });
    roots == (old.1, new.1)
}

/// Walks towards entry `index` until `stop`. Returns that subtree and the siblings, lowest first.
fn descend(index: u64, size: u64, stop: impl Fn(&Range<u64>) -> bool) -> (Range<u64>, Vec<Range<u64>>) {
    let mut tree = 0..size;
    let mut siblings = Vec::new();
    while !stop(&tree) {
        let middle = tree.start + split(tree.end - tree.start);
        if index < middle {
            siblings.push(middle..tree.end);
            tree.end = middle;
        } else {
            siblings.push(tree.start..middle);
            tree.start = middle;
        }
    }
    siblings.reverse();
    (tree, siblings)
}

/// The greatest power of two below `size`, which is at least 2.
fn split(size: u64) -> u64 {
    1 << (size - 1).ilog2()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    use serde_json::Value;

    use super::*;

    #[test]
    fn proofs_hold_only_for_their_own_place() {
        let leaves: Vec<_> = (0..20u8).map(|n| leaf([n])).collect();
        let head = |size: usize| (size as u64, root(&leaves[..size]));
        for size in 1..=leaves.len() {
            for index in 0..size {
                let path = inclusion_path(&leaves[..size], index);
                assert!(is_included(leaves[index], index as u64, &path, head(size)));
                assert!(!is_included(leaves[index], index as u64 + 1, &path, head(size)));

                let proof: Vec<_> = consistency_ranges(index as u64 + 1, size as u64)
                    .into_iter()
                    .map(|range| root(&leaves[range.start as usize..range.end as usize]))
                    .collect();
                assert!(is_consistent(head(index + 1), head(size), &proof));
                assert!(!is_consistent((index as u64 + 1, leaf("fork")), head(size), &proof));
            }
        }
    }

    #[test]
    #[ignore = "reads the public vectors in ../shared; .ci/run runs it"]
    fn passes_the_public_vectors() {
        fn hash(value: &Value) -> Option<Hash> {
            Some(Hash(BASE64_STANDARD.decode(value.as_str()?).ok()?.try_into().ok()?))
        }
        fn holds(case: &Value) -> Option<bool> {
            let head = |size: &str, root: &str| Some((case[size].as_u64()?, hash(&case[root])?));
            let proof = case["proof"].as_array().into_iter().flatten().map(hash);
            let proof: Vec<_> = proof.collect::<Option<_>>()?;
            Some(match case["leafIdx"].as_u64() {
                Some(index) => {
                    is_included(hash(&case["leafHash"])?, index, &proof, head("treeSize", "root")?)
                }
                None => is_consistent(head("size1", "root1")?, head("size2", "root2")?, &proof),
            })
        }
        for name in ["inclusion", "consistency"] {
            let text = std::fs::read(format!("../shared/vectors/merkle/{name}.json")).unwrap();
            let cases: Vec<Value> = serde_json::from_slice(&text).unwrap();
            assert_eq!(cases.len(), 98);
            // One valid case has 12-byte stand-ins for roots, which our type cannot hold.
            let typed = |case: &&Value| !case["name"].to_string().contains("equal-one-and-proof-is-empty");
            for case in cases.iter().filter(typed) {
                assert_eq!(holds(case) != Some(true), case["wantErr"] == true, "{}", case["name"]);
            }
        }
    }
}
