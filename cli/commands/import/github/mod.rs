//! `laneway import github` and `gitea` get issues from a file or the API, and say what they made of
//! them.

mod fetch;
mod gitea;

use std::path::PathBuf;

use anyhow::{Context, Result};
use laneway_spec::batch_file::LAND;
use laneway_spec::import::Imported;
use laneway_spec::import::github::{self, Backlog, Defaults, Graph, Options, Origin};
use laneway_spec::yaml::choose;

use laneway_model::text::count;
use laneway_model::{repo, urls};
use laneway_proto::{ForgeKind, Land};

use crate::checks::CHECKS;
use crate::out::{self, note};

#[derive(clap::Args)]
pub struct Args {
    /// The output of `gh issue list --json number,title,body,labels,state,milestone,url` or of the
    /// REST API, gzipped or not, or - for standard input
    #[arg(required_unless_present = "repo")]
    file: Option<PathBuf>,
    /// Fetch this repository's issues, with the token in GH_TOKEN or GITEA_TOKEN. With a FILE, it
    /// only says whose issues they are
    #[arg(long, value_name = "OWNER/NAME", value_parser = |name: &str| repo::check_name(name).map(|()| name.to_owned()))]
    repo: Option<String>,
    /// Only issues with this label; repeat it for those that have several
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// Only issues in the milestone with this title or number
    #[arg(long)]
    milestone: Option<String>,
    /// Make lanes of closed issues too
    #[arg(long)]
    include_closed: bool,
    /// Keep an issue that depends on one which is not in the import
    #[arg(long)]
    ignore_missing_deps: bool,
    /// Fields for every lane, or for the batch. A `prompt` there goes before each issue
    #[arg(long, value_name = "FILE")]
    defaults: Option<PathBuf>,
    /// Give an issue with a milestone the base milestone/SLUG
    #[arg(long)]
    milestone_branches: bool,
    /// How far each lane's work goes: none, branch, pr or merge [default: branch]
    #[arg(long, value_name = "HOW", value_parser = |word: &str| choose(word, &LAND))]
    land: Option<Land>,
    /// The command that each lane's work must pass
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// For Gitea, https://HOST/api/v1. For GitHub Enterprise, https://HOST/api/v3 [default:
    /// $GITHUB_API_URL, else GitHub's own]
    #[arg(long, value_name = "URL", value_parser = |url: &str| urls::check_url(url).map(|()| url.to_owned()))]
    api_url: Option<String>,
}

pub async fn import(args: Args, kind: ForgeKind) -> Result<Imported> {
    let defaults = args
        .defaults
        .as_deref()
        .map(|file| Defaults::read(file, &CHECKS))
        .transpose()?
        .unwrap_or_default();
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let api_url = args.api_url.clone().or(defaults.api_url());
    let api_url = if kind == ForgeKind::Gitea {
        let site =
            api_url.context("give the server's address, as in --api-url https://HOST/api/v1")?;
        let site = site.trim_end_matches('/').trim_end_matches(repo::GITEA_API);
        Some(format!("{site}{}", repo::GITEA_API))
    } else {
        let of_the_host = || variable("GH_HOST").map(|host| repo::api_url(&host));
        api_url
            .or_else(|| variable("GITHUB_API_URL"))
            .or_else(of_the_host)
    };
    let named = args
        .repo
        .as_ref()
        .map(|name| Origin::named(name, api_url.as_deref()));
    let options = Options {
        labels: args.labels,
        milestone: args.milestone,
        include_closed: args.include_closed,
        ignore_missing_deps: args.ignore_missing_deps,
        milestone_branches: args.milestone_branches,
        land: args.land,
        verify: args.verify,
    };

    let backlog = match &args.file {
        Some(file) => {
            let mut backlog = Backlog::read(file, named)?;
            backlog.filter(&options);
            backlog
        }
        None if kind == ForgeKind::Gitea => {
            gitea::fetch(&options, named.context("--repo is missing")?).await?
        }
        None => fetch::fetch(&options, named.context("--repo is missing")?).await?,
    };
    let graph = Graph::build(&backlog, &options);
    out::warn(&graph.warnings);

    let Imported { head, lanes } =
        github::to_batch(&backlog, &graph, &defaults, &options, &CHECKS)?;
    if !head.contains_key("repo") {
        note!(
            "warning: the input does not tell its repository, so lanes get no worktree and land nothing; add --repo OWNER/NAME"
        );
    }
    let edges = count(graph.lanes.values().map(Vec::len).sum::<usize>(), "edge");
    let counts = [
        (graph.left_out, "left out"),
        (graph.closed, "closed"),
        (graph.unasked, "not asked for"),
    ];
    let rest: String = counts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, words)| format!("; {number} {words}"))
        .collect();
    note!(
        "imported {}, with {edges}{rest}",
        count(lanes.len(), "lane")
    );
    if lanes.is_empty() {
        note!("warning: no issue is left to work on, and a batch with no lanes cannot be run");
    }
    Ok(Imported { head, lanes })
}
