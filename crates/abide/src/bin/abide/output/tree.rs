/// The maximum indentation, so that a deep tree still fits on the screen.
const MAX_INDENT: usize = 12;

/// Returns the line-drawing prefix for each node of a tree, given the nodes' depths in pre-order.
pub(crate) fn branches(depths: &[usize]) -> Vec<String> {
    // For each depth, whether the reverse walk has seen a node there since the last shallower one.
    let mut has_sibling_below: Vec<bool> = Vec::new();
    let mut branches = Vec::with_capacity(depths.len());
    for &depth in depths.iter().rev() {
        has_sibling_below.resize(depth + 1, false);
        let ancestors = has_sibling_below.get(1..depth).unwrap_or_default().iter().take(MAX_INDENT);
        let mut branch: String = ancestors.map(|&more| if more { "│  " } else { "   " }).collect();
        if depth > 0 {
            branch += if has_sibling_below[depth] { "├─ " } else { "└─ " };
        }
        if depth > MAX_INDENT + 1 {
            branch += &format!("({depth}) ");
        }
        has_sibling_below[depth] = true;
        branches.push(branch);
    }
    branches.reverse();
    branches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_runs_down_to_each_later_sibling() {
        assert_eq!(branches(&[0, 1, 2, 2, 1, 2]), ["", "├─ ", "│  ├─ ", "│  └─ ", "└─ ", "   └─ "]);
    }
}
