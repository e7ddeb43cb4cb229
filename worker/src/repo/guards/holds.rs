//! The guards that hold an agent's change by its paths and its size.

use anyhow::Result;

use super::{Finding, Guards, MAX_LINES};
use crate::repo::Git;
use crate::repo::apply::Change;
use crate::repo::links::Links;
use crate::repo::patterns::Patterns;
use crate::repo::trees;

const PROTECTED: [&str; 6] = [
    // CI.
    ".github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab-ci.yml .gitlab/ci /.circleci /.buildkite",
    "/.ci /.woodpecker /.woodpecker.y*ml /.drone.yml /.travis.yml /.cirrus.yml Jenkinsfile azure-pipelines*.y*ml bitbucket-pipelines.yml",
    // Hooks and code owners.
    ".husky .githooks .git-hooks .pre-commit-config.y*ml lefthook.y*ml .lefthook* CODEOWNERS",
    // The agents' settings.
    ".claude .codex .cursor .cursorrules .gemini .mcp.json CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md GEMINI.md",
    ".github/copilot-instructions.md",
    // Laneway's own files.
    ".laneway laneway.y*ml laneway.json *.laneway.y*ml",
];

impl Guards {
    /// Returns what holds these `changes`, which land together: an agent's own change, and those
    /// that go with it.
    pub async fn holds(
        &self,
        git: &Git,
        changes: &[Change],
        links: &Links,
    ) -> Result<Vec<Finding>> {
        let protected = match &self.settings.protect {
            Some(named) => Patterns::new(&named.names)?,
            None => Patterns::new(
                &PROTECTED
                    .iter()
                    .flat_map(|line| line.split(' '))
                    .collect::<Vec<_>>(),
            )?,
        };

        let is_protected = |path: &[u8]| {
            protected.matches(path)
                || links
                    .aliases(path)
                    .iter()
                    .any(|it| protected.matches(&it.path))
        };

        let mut paths = Vec::new();
        let mut lines = 0;
        for Change { start, head } in changes {
            let (deltas, counts) = tokio::try_join!(
                trees::diff(git, start, head),
                trees::count_lines(git, start, head)
            )?;
            let touched = deltas
                .iter()
                .filter(|delta| is_protected(&delta.path) && !self.allows(&delta.path));
            paths.extend(touched.map(|delta| delta.name()));
            let counted = counts.iter().filter(|count| !self.allows(&count.path));
            lines += counted
                .map(|count| count.additions + count.deletions)
                .sum::<u64>();
        }

        paths.sort();
        paths.dedup();

        let limit = self.settings.max_lines.unwrap_or(MAX_LINES);
        let protected = (!paths.is_empty()).then_some(Finding::Protected(paths));
        Ok(protected
            .into_iter()
            .chain((lines > limit).then_some(Finding::TooManyLines { lines, limit }))
            .collect())
    }
}
