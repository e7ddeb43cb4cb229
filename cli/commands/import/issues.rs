//! `laneway import github` and `gitea` get issues from a file or the API, and say what they made of
//! them.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use laneway_forge::api::unless_absent;
use laneway_forge::issues::{Selection, on_forge};
use laneway_forge::{Api, Error, GITEA_TOKEN, GITHUB_TOKENS};
use laneway_model::units::show_duration;
use laneway_runtime::token::Secret;
use laneway_spec::batch_file::LAND;
use laneway_spec::import::Imported;
use laneway_spec::import::issues::{
    self, Backlog, Defaults, Export, Graph, Options, Origin, WRITERS,
};
use laneway_spec::yaml::choose;
use serde_json::Value;
use std::time::Duration;

use laneway_model::text::count;
use laneway_model::{repo, urls};
use laneway_proto::{ForgeKind, Land};

use crate::checks::CHECKS;
use crate::out::{self, note};

/// The longest rate limit that is waited out. GitHub counts its limits by the hour.
const MAX_WAIT: Duration = Duration::from_secs(3700);

#[derive(clap::Args)]
pub struct Args {
    /// The output of `gh issue list --json number,title,body,labels,state,stateReason,milestone,url,comments` or of the
    /// REST API, gzipped or not, or - for standard input
    #[arg(required_unless_present = "repo")]
    file: Option<PathBuf>,
    /// Fetch this repository's issues, with the token in GH_TOKEN or GITEA_TOKEN. With a FILE, it
    /// says whose issues they are, or chooses among several repositories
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
    /// Whose issues and comments count: logins, ORGANISATION/TEAM, or `writers` for all who may push
    #[arg(long, value_name = "WHO", value_delimiter = ',', default_value = WRITERS)]
    trust: Vec<String>,
    /// Keep the issues of others too, which you have then read yourself
    #[arg(long)]
    trust_all: bool,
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
        selection: Selection {
            labels: args.labels,
            milestone: args.milestone,
            includes_closed: args.include_closed,
        },
        trust: args.trust,
        trusts_all: args.trust_all,
        ignore_missing_deps: args.ignore_missing_deps,
        milestone_branches: args.milestone_branches,
        land: args.land,
        verify: args.verify,
    };

    let backlog = match &args.file {
        Some(file) => {
            let export = Export::read(file, args.repo.as_deref())?;
            Backlog::gather(&export, named.or(export.origin()), &options).await?
        }
        None => fetch(kind, named.context("--repo is missing")?, &options).await?,
    };

    let mut graph = Graph::build(&backlog, &options);
    graph.warn_of_text(&backlog, defaults.runs_a_command());
    out::warn(&graph.warnings);

    let Imported { head, lanes } =
        issues::to_batch(&backlog, &graph, &defaults, &options, &CHECKS)?;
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

async fn fetch(kind: ForgeKind, mut origin: Origin, options: &Options) -> Result<Backlog> {
    let variables = if kind == ForgeKind::Gitea {
        &[GITEA_TOKEN][..]
    } else {
        &GITHUB_TOKENS
    };
    let token = variables
        .iter()
        .find_map(|name| Secret::from_env(name).transpose())
        .transpose()?;
    let on_wait = |wait| {
        note!(
            "the forge's rate limit is used up; waiting {}",
            show_duration(wait)
        )
    };
    let api = Api::new(&origin.api_url, token.as_ref(), MAX_WAIT, on_wait)?;

    let what = format!(
        "cannot read the issues of {} at {}",
        origin.name, origin.api_url
    );
    let hint = match token {
        Some(_) => format!(
            "check the name, and that the token in {} may read them",
            variables[0]
        ),
        None => format!("if they are private, set {}", variables[0]),
    };
    let read = async {
        let name = origin.name.clone();
        let about: Value =
            unless_absent(api.get(&format!("/repos/{name}")).await)?.unwrap_or_default();
        origin.git_url = about["clone_url"]
            .as_str()
            .map_or(origin.git_url, String::from);
        origin.name = about["full_name"]
            .as_str()
            .map_or(origin.name, String::from);

        Backlog::gather(&*on_forge(kind, api, &name), Some(origin), options).await
    };

    read.await.map_err(
        |error| match error.downcast_ref::<Error>().and_then(Error::status) {
            Some(401 | 403 | 404) => anyhow!("{what}: {error}; {hint}"),
            _ => error.context(what),
        },
    )
}
