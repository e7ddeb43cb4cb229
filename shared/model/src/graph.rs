//! Orders dependency graphs and finds their cycles.
//!
//! Nothing here recurses, so a chain may be as deep as a batch is large.

/// For each node, a list of other nodes.
#[derive(Clone, Debug, Default)]
pub struct Edges {
    ends: Vec<u32>,
    targets: Vec<u32>,
}

impl Edges {
    /// Adds the next node.
    pub fn push(&mut self, targets: impl IntoIterator<Item = u32>) {
        self.targets.extend(targets);
        self.ends.push(self.targets.len() as u32);
    }

    pub fn of(&self, node: u32) -> &[u32] {
        let start = node
            .checked_sub(1)
            .map_or(0, |before| self.ends[before as usize]);
        &self.targets[start as usize..self.ends[node as usize] as usize]
    }

    pub fn nodes(&self) -> std::ops::Range<u32> {
        0..self.ends.len() as u32
    }

    /// The same edges, seen from their other end.
    pub fn reversed(&self) -> Self {
        let mut next = vec![0; self.ends.len()];
        for &target in &self.targets {
            next[target as usize] += 1;
        }

        let mut total = 0;
        for place in &mut next {
            total += std::mem::replace(place, total);
        }

        let mut targets = vec![0; self.targets.len()];
        for node in self.nodes() {
            for &target in self.of(node) {
                targets[next[target as usize] as usize] = node;
                next[target as usize] += 1;
            }
        }

        Self {
            ends: next,
            targets,
        }
    }
}

/// Sorts the nodes topologically, so that each comes after all that it needs.
///
/// The error is a cycle, in which each node needs the next and the last needs the first.
pub fn order(needs: &Edges, dependents: &Edges) -> Result<Vec<u32>, Vec<u32>> {
    let mut unmet: Vec<usize> = needs.nodes().map(|node| needs.of(node).len()).collect();
    let mut order: Vec<u32> = needs
        .nodes()
        .filter(|&node| unmet[node as usize] == 0)
        .collect();
    let mut visited = 0;
    while let Some(&node) = order.get(visited) {
        visited += 1;
        for &dependent in dependents.of(node) {
            unmet[dependent as usize] -= 1;
            if unmet[dependent as usize] == 0 {
                order.push(dependent);
            }
        }
    }

    let stuck = |node: &u32| unmet[*node as usize] > 0;
    let Some(mut node) = needs.nodes().find(stuck) else {
        return Ok(order);
    };

    // Every stuck node needs another stuck node, so following them must come round.
    let mut place = vec![None; unmet.len()];
    let mut path = Vec::new();
    loop {
        if let Some(start) = place[node as usize] {
            return Err(path.split_off(start));
        }
        place[node as usize] = Some(path.len());
        path.push(node);
        node = needs
            .of(node)
            .iter()
            .copied()
            .find(stuck)
            .expect("a stuck node needs a stuck node");
    }
}

/// Finds the strongly connected components of two or more nodes. In such a knot, each node needs
/// every other by some chain.
pub fn knots(needs: &Edges, dependents: &Edges) -> Vec<Vec<u32>> {
    let mut seen = vec![false; needs.nodes().len()];
    let mut finished = Vec::new();
    let mut path: Vec<(u32, bool)> = needs.nodes().map(|node| (node, false)).collect();
    while let Some((node, is_done)) = path.pop() {
        if is_done {
            finished.push(node);
        } else if !std::mem::replace(&mut seen[node as usize], true) {
            path.extend(
                [(node, true)]
                    .into_iter()
                    .chain(needs.of(node).iter().map(|&need| (need, false))),
            );
        }
    }

    // This is Kosaraju's second pass. A walk against the edges, from the node that was finished
    // last, reaches only that node's knot and the knots already taken.
    let mut knot_of = |first| {
        let mut knot = Vec::new();
        let mut open = vec![first];
        while let Some(node) = open.pop() {
            if std::mem::take(&mut seen[node as usize]) {
                knot.push(node);
                open.extend(dependents.of(node));
            }
        }
        knot.sort_unstable();
        knot
    };
    finished
        .into_iter()
        .rev()
        .map(&mut knot_of)
        .filter(|knot| knot.len() > 1)
        .collect()
}

/// Shows a cycle as `a → b → a`, shortened in the middle if it is long.
pub fn show_cycle<'a>(cycle: &[u32], name: impl Fn(u32) -> &'a str) -> String {
    let mut names: Vec<String> = cycle
        .iter()
        .chain(cycle.first())
        .map(|&node| name(node).to_owned())
        .collect();
    if names.len() > 24 {
        let middle = 12..names.len() - 8;
        names.splice(middle.clone(), [format!("({} more)", middle.len())]);
    }
    names.join(" → ")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
            #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

            #[test]
            fn two_nodes_share_a_knot_when_each_leads_to_the_other(lists in vec(vec(0u32..8, 0..3), 8)) {
                let mut needs = Edges::default();
    for list in &lists { needs.push(list.iter().copied()); }
                let step = |from: Vec<u32>, _| needs.nodes().filter(|to| from.iter().any(|&it| it == *to || needs.of(it).contains(to))).collect();
                let leads = |from, to| (0..8).fold(vec![from], step).contains(&to);
                let knots = knots(&needs, &needs.reversed());
                for (a, b) in needs.nodes().flat_map(|a| (0..a).map(move |b| (a, b))) {
                    prop_assert_eq!(knots.iter().any(|knot| knot.contains(&a) && knot.contains(&b)), leads(a, b) && leads(b, a));
                }
            }

            #[test]
            fn the_answer_is_a_true_order_or_a_true_cycle(lists in vec(vec(0u32..12, 0..2), 12)) {
                let mut needs = Edges::default();
    for list in &lists { needs.push(list.iter().copied()); }
                match order(&needs, &needs.reversed()) {
                    Ok(order) => {
                        prop_assert_eq!(order.len(), 12);
                        for (at, &node) in order.iter().enumerate() {
                            prop_assert!(needs.of(node).iter().all(|need| order[..at].contains(need)));
                        }
                    }
                    Err(cycle) => {
                        prop_assert!(!cycle.is_empty());
                        for (at, &node) in cycle.iter().enumerate() {
                            prop_assert!(needs.of(node).contains(&cycle[(at + 1) % cycle.len()]));
                        }
                    }
                }
            }
        }
}
