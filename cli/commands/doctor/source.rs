//! Checks that a batch's token can do what the batch needs, and that its source answers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use laneway_coordinator::sources::{forge_token, selection_of};
use laneway_forge::Api;
use laneway_forge::issues::{IssueSource, Person, Program, State, on_forge};
use laneway_model::text::count;
use laneway_proto::{Forge, Land, SourceSpec};
use laneway_spec::import::issues::TrustPolicy;

use super::{Finding, fault, ok};
use crate::batch_file::{self, OverrideFlags};
use crate::failure;

pub async fn check(path: &Path) -> Vec<Finding> {
    let mut file = match batch_file::read(path, &OverrideFlags::default()) {
        Ok(file) => file,
        Err(error) => {
            let remedy = format!("`laneway check {}` shows the place", path.display());
            return vec![fault("batch file", failure::message(&error), remedy)];
        }
    };
    if let Some(repo) = file.settings.repo.as_deref_mut() {
        batch_file::find_kind(repo).await;
    }

    let source = file.settings.source.as_deref();
    let is_on_a_forge = source.is_some_and(|source| source.command.is_empty());
    let opens_pulls = file
        .lanes
        .iter()
        .chain(&file.template())
        .any(|lane| lane.landing.land >= Land::Pr);
    let forge = file
        .settings
        .repo
        .as_ref()
        .and_then(|repo| repo.forge.as_ref());

    let mut findings = Vec::new();
    let mut issues: Option<Arc<dyn IssueSource>> =
        source.map(|source| Arc::new(Program::new(source)) as _);
    if let Some(forge) = forge.filter(|_| is_on_a_forge || opens_pulls) {
        match connect(forge).await {
            Ok((words, tracker)) => {
                findings.push(ok("forge token", words));
                issues = if is_on_a_forge { Some(tracker) } else { issues };
            }
            Err(cause) => {
                let remedy = format!(
                    "give {} a token that may write the contents, issues and pull requests of {}",
                    forge.token, forge.repo
                );
                return vec![fault("forge token", cause, remedy)];
            }
        }
    }
    if let Some((source, issues)) = source.zip(issues) {
        findings.extend(check_source(source, &*issues).await);
    }
    findings
}

async fn connect(spec: &Forge) -> Result<(String, Arc<dyn IssueSource>), String> {
    let words = |error: anyhow::Error| format!("{error:#}");
    let token = forge_token(&spec.token, None).map_err(words)?;
    let forge = laneway_forge::connect(spec, &token, Duration::ZERO).map_err(words)?;
    let silent = |error| format!("the forge at {} did not answer: {error}", spec.api_url);

    if let Some(lack) = forge.lacking_right().await.map_err(silent)? {
        return Err(format!("{} {lack}", spec.token));
    }
    let api = Api::new(&spec.api_url, Some(&token), Duration::ZERO, |_| {}).map_err(words)?;
    let tracker = on_forge(spec.kind(), api, &spec.repo);
    let whose = tracker
        .own_login()
        .await
        .map_err(silent)?
        .map(|login| format!(", as `{login}`"));

    Ok((
        format!(
            "{} may push to {}{}",
            spec.token,
            spec.repo,
            whose.unwrap_or_default()
        ),
        tracker,
    ))
}

async fn check_source(source: &SourceSpec, issues: &dyn IssueSource) -> [Finding; 2] {
    let selection = selection_of(source);
    let listed = match issues.list(&selection).await {
        Ok(all) => {
            let wanted = all
                .iter()
                .filter(|issue| issue.state == State::Open && selection.matches(issue));
            ok(
                "source",
                format!("it has {} for Laneway", count(wanted.count(), "open issue")),
            )
        }
        Err(error) if source.command.is_empty() => fault(
            "source",
            format!("the repository's issues cannot be listed: {error}"),
            "make the label or the milestone on the forge, or name another under `source`",
        ),
        Err(error) => fault(
            "source",
            error.to_string(),
            "run that command by hand; it must print a JSON list of issues",
        ),
    };

    // Whoever is asked about, the answer shows whether the token may ask.
    let login = issues
        .own_login()
        .await
        .ok()
        .flatten()
        .unwrap_or("ghost".into());
    let groups = Vec::from_iter(source.trust.iter().filter(|name| **name != login).cloned());
    let trust = match TrustPolicy::new(issues, &groups)
        .trusts(&Person {
            login,
            ..Person::default()
        })
        .await
    {
        Ok(_) => ok(
            "trust",
            format!("the words of {} count", source.trust.join(", ")),
        ),
        Err(error) => fault(
            "trust",
            error.to_string(),
            "write `trust: [LOGIN, …]` under `source`",
        ),
    };
    [listed, trust]
}
