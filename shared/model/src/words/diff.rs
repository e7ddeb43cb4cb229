//! A lane's diff, for the terminal and the dashboard.

use laneway_proto::Diff;

use crate::limits::DIFF_BYTES;
use crate::units::show_size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    File,
    Hunk,
    Added,
    Removed,
    Context,
}

pub fn lines(patch: &str) -> impl Iterator<Item = (LineKind, &str)> {
    let mut is_in_a_hunk = false;
    patch.lines().map(move |line| {
        is_in_a_hunk = line.starts_with("@@") || (is_in_a_hunk && !line.starts_with("diff "));
        let kind = match line.as_bytes().first() {
            _ if !is_in_a_hunk => LineKind::File,
            Some(b'@') => LineKind::Hunk,
            Some(b'+') => LineKind::Added,
            Some(b'-') => LineKind::Removed,
            _ => LineKind::Context,
        };
        (kind, line)
    })
}

/// What a reader must know so as not to take the diff for the whole or the last word.
pub fn remark(diff: &Diff) -> Option<String> {
    let patch = diff.patch.as_ref()?;
    if patch.is_cut {
        let limit = show_size(DIFF_BYTES as u64);
        Some(format!(
            "this is only the first {limit} of the diff; `laneway checkout` gives all of the work"
        ))
    } else if patch.text.is_empty() {
        Some(format!("attempt {} has changed nothing", diff.attempt))
    } else {
        diff.is_live
            .then(|| format!("attempt {} still runs", diff.attempt))
    }
}

#[cfg(test)]
mod tests {
    use super::LineKind::*;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_a_removed_line() {
        let patch = "diff --git a/q b/q\n--- a/q\n+++ b/q\n@@ -1,2 +1,2 @@\n--- note\n+++x\n same\ndiff --git a/r b/r\n";
        let kinds = Vec::from_iter(super::lines(patch).map(|(kind, _)| kind));
        assert_eq!(
            kinds,
            [File, File, File, Hunk, Removed, Added, Context, File]
        );
    }
}
