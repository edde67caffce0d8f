//! Short display names for projects.

use std::collections::{BTreeSet, HashMap};

use crate::text::sanitize_line;

/// The display name of each project root: its shortest path suffix that no other root has.
pub struct ProjectNames<'a>(HashMap<&'a str, String>);

impl<'a> ProjectNames<'a> {
    pub fn new(roots: &BTreeSet<&'a str>) -> Self {
        let split_root =
            |root: &&'a str| root.split(['/', '\\']).filter(|component| !component.is_empty()).collect();
        let paths: Vec<Vec<_>> = roots.iter().map(split_root).collect();
        let mut suffix_counts = HashMap::<_, usize>::new();
        for suffix in paths.iter().flat_map(|path| (0..path.len()).map(|start| &path[start..])) {
            *suffix_counts.entry(suffix).or_default() += 1;
        }
        let names = roots.iter().zip(&paths).map(|(&root, path)| {
            let name = match (0..path.len())
                .rev()
                .map(|start| &path[start..])
                .find(|suffix| suffix_counts[suffix] == 1)
            {
                Some(suffix) => sanitize_line(&suffix.join("/")),
                None if root.is_empty() => "Unknown project".to_owned(),
                None => sanitize_line(root),
            };
            (root, name)
        });
        Self(names.collect())
    }

    pub fn get(&self, root: &str) -> &str {
        self.0.get(root).map_or("", String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn project_names_are_shortest_unique_suffixes() {
        let roots = ["/u/mei/shop/web", "/u/mei/blog/web", "/u/mei/api", "/mei/api", r"C:\src\部落格", ""];
        let names = ProjectNames::new(&roots.into());
        let expected = ["shop/web", "blog/web", "u/mei/api", "/mei/api", "部落格", "Unknown project"];
        assert_eq!(roots.map(|root| names.get(root)), expected);
    }
}
