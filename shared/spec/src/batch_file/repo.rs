//! Reads the fields that tie a batch to a repository: `repo` and `drift`.

use std::path::Path;

use anyhow::Result;
use laneway_forge::{GITEA_TOKEN, GITHUB_TOKENS};
use laneway_model::lane::{Lane, Workspace};
use laneway_model::{repo, urls};
use laneway_proto::{Drift, Forge, ForgeKind, Land, Repo};
use schemars::JsonSchema;

use super::batch::parse_switch;
use crate::yaml::{Fault, Field, Text, Value, choose, or_empty, unknown};

pub const LAND: [(&str, Land); 4] = [
    ("none", Land::None),
    ("branch", Land::Branch),
    ("pr", Land::Pr),
    ("merge", Land::Merge),
];

const KINDS: [(&str, ForgeKind); 3] = [
    ("github", ForgeKind::Github),
    ("gitea", ForgeKind::Gitea),
    ("forgejo", ForgeKind::Gitea),
];

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes the schema")]
pub enum OrUrl<T> {
    Fields(T),
    Url(String),
}

#[derive(Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Repo")]
pub struct RepoFields {
    /// As `git clone` takes it. A path is relative to the batch file.
    #[schemars(required)]
    url: Option<Text>,
    /// The branch that lanes start from and land on. Default: the remote's own.
    base: Option<Text>,
    /// A branch, tag or commit. Every lane starts from the commit that it stands for when the run begins.
    r#ref: Option<Text>,
    /// Where pull requests go. Inferred for a URL on github.com, unless this is `none`.
    #[schemars(with = "Option<OrUrl<ForgeFields>>")]
    forge: Option<ForgeFields>,
}

#[derive(Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Forge")]
struct ForgeFields {
    /// Default: what `api_url` or the server tells.
    #[schemars(with = "Option<String>", extend("enum" = KINDS.map(|(word, _)| word)))]
    kind: Option<ForgeKind>,
    /// `OWNER/NAME`. Default: from the URL.
    repo: Option<Text>,
    /// Default: GitHub's; on another host, `/api/v3` for GitHub and `/api/v1` for Gitea.
    api_url: Option<Text>,
    /// The name of a secret, or else of a variable of the worker. Default `GH_TOKEN`, or `GITEA_TOKEN` for Gitea.
    token: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Drift")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct DriftFields {
    /// The most lines by which one file may grow.
    file_lines: Option<u32>,
    /// The same for a package.
    package_lines: Option<u32>,
    /// The most new imports from one package into another.
    pair_growth: Option<u32>,
    /// Park the lanes whose prompt names a package that has passed a limit. Default false.
    block: Option<bool>,
}

/// Reads a repository's URL. The error leaves the URL out, since it may hold a password.
fn url(field: Field<'_>) -> Result<Option<Text>, Fault> {
    let check = |url: Text| {
        repo::check_url(&url)
            .map(|()| url.clone())
            .map_err(|cause| url.span.fault(format!("`{}` {cause}", field.key)))
    };
    field.text()?.map(check).transpose()
}

pub fn read_repo(whole: Field<'_>, folder: &Path) -> Result<Option<Repo>, Fault> {
    let mut read = RepoFields::default();
    let mut is_bare = false;
    match whole.node.value {
        Value::Null => return Ok(None),
        Value::Text(_) => read.url = url(whole)?,
        Value::List(_) | Value::Map(_) => {
            for field in whole.fields()? {
                match &**field.key {
                    "url" => read.url = url(field)?,
                    "base" => read.base = field.checked(repo::check_branch)?,
                    "ref" => read.r#ref = field.checked(repo::check_branch)?,
                    "forge" if matches!(&field.node.value, Value::Text(word) if **word == *"none") => {
                        is_bare = true
                    }
                    "forge" if field.node.is_null() => {}
                    "forge" => read.forge = Some(read_forge(field)?),
                    _ => return Err(unknown::<RepoFields>(field.key, "`repo`")),
                }
            }
        }
    }

    let url = read
        .url
        .ok_or_else(|| whole.key.span.fault("`repo` has no `url`"))?;
    let (host, name) = repo::host_and_name(&url)
        .filter(|(host, _)| !host.is_empty())
        .unzip();
    let inferred = host
        .as_deref()
        .filter(|host| repo::is_github(host) && !is_bare)
        .map(|_| ForgeFields::default());
    let forge = |fields: ForgeFields| {
        let lacks = || {
            whole
                .key
                .span
                .fault("`forge` has no `repo`, and the URL does not tell")
                .hint("write `repo: OWNER/NAME`")
        };
        let api_url = fields.api_url.map(|it| it.trim_end_matches('/').to_owned());
        let is_elsewhere = host.as_deref().is_some_and(|host| !repo::is_github(host));
        let kind = fields.kind.unwrap_or(match &api_url {
            Some(api_url) if api_url.ends_with(repo::GITEA_API) => ForgeKind::Gitea,
            None if is_elsewhere => ForgeKind::Unknown,
            Some(_) | None => ForgeKind::Github,
        });

        let mut forge = Forge {
            repo: fields
                .repo
                .map(|name| name.text.to_string())
                .or(name)
                .ok_or_else(lacks)?,
            api_url: api_url.unwrap_or_default(),
            token: or_empty(fields.token),
            kind: kind.into(),
        };

        if kind == ForgeKind::Gitea && forge.api_url.is_empty() && repo::site(&url).is_none() {
            return Err(whole
                .key
                .span
                .fault("`forge` has no `api_url`, and the URL does not tell")
                .hint("write `api_url: https://HOST/api/v1`"));
        }

        complete_forge(&mut forge, kind, &url);

        Ok(forge)
    };

    Ok(Some(Repo {
        forge: read.forge.or(inferred).map(forge).transpose()?,
        url: if repo::is_path(&url) {
            super::resolve(folder, url.as_ref())
        } else {
            url.text.to_string()
        },
        base: or_empty(read.base),
        r#ref: or_empty(read.r#ref),
        pinned: String::new(),
    }))
}

/// Gives a forge its kind, and what that kind has by default. `url` is the repository's.
pub fn complete_forge(forge: &mut Forge, kind: ForgeKind, url: &str) {
    let is_gitea = kind == ForgeKind::Gitea;
    forge.set_kind(kind);

    if forge.token.is_empty() {
        forge.token = if is_gitea {
            GITEA_TOKEN
        } else {
            GITHUB_TOKENS[0]
        }
        .into();
    }

    if forge.api_url.is_empty() {
        let host = repo::host_and_name(url).map(|(host, _)| host);
        let host = host.filter(|host| !host.is_empty());

        forge.api_url = match repo::site(url).filter(|_| is_gitea) {
            Some(site) => site + repo::GITEA_API,
            None => repo::api_url(host.as_deref().unwrap_or("github.com")),
        };
    }
}

fn read_forge(forge: Field<'_>) -> Result<ForgeFields, Fault> {
    let mut read = ForgeFields::default();
    for field in forge
        .fields()
        .map_err(|fault| fault.hint("write `{ repo: OWNER/NAME }`, or `none`"))?
    {
        match &**field.key {
            "kind" => read.kind = field.parse(|word| choose(word, &KINDS))?,
            "repo" => read.repo = field.checked(repo::check_name)?,
            "api_url" => read.api_url = field.checked(urls::check_url)?,
            "token" => read.token = field.id()?,
            _ => return Err(unknown::<ForgeFields>(field.key, "`forge`")),
        }
    }

    match read.token.as_ref().filter(|name| repo::is_a_token(name)) {
        Some(token) => Err(token
            .span
            .fault("`token` is the name of a secret, and this looks like the token itself")),
        None => Ok(read),
    }
}

pub fn read_drift(whole: Field<'_>) -> Result<Option<Drift>, Fault> {
    if whole.node.is_null()
        || matches!(&whole.node.value, Value::Text(text) if parse_switch(text) == Ok(false))
    {
        return Ok(None);
    }

    let mut drift = Drift::default();
    let hint = "write `{ file_lines: 500, package_lines: 2000, pair_growth: 10 }`";
    for field in whole.fields().map_err(|fault| fault.hint(hint))? {
        match &**field.key {
            "file_lines" => drift.file_lines = field.whole_number(0, u32::MAX)?,
            "package_lines" => drift.package_lines = field.whole_number(0, u32::MAX)?,
            "pair_growth" => drift.pair_growth = field.whole_number(0, u32::MAX)?,
            "block" => drift.block = field.parse(parse_switch)?.unwrap_or_default(),
            _ => return Err(unknown::<DriftFields>(field.key, "`drift`")),
        }
    }

    if drift
        .file_lines
        .or(drift.package_lines)
        .or(drift.pair_growth)
        .is_none()
    {
        return Err(whole.key.span.fault("`drift` sets no limit").hint(hint));
    }
    Ok(Some(drift))
}

/// Refuses a `land` that the batch's repository cannot do, in words that follow the lane's name.
pub fn check_landing(lane: &Lane, repo: Option<&Repo>) -> Result<(), String> {
    let land = LAND[lane.landing.land as usize].0;
    match (lane.landing.land, repo) {
        (Land::None, _) => Ok(()),
        (_, None) => Err(format!("has `land: {land}`, and the batch has no `repo`")),
        (_, Some(_)) if !lane.has_a_worktree() => Err(format!(
            "has a `dir`, so it has no worktree to land; change `land: {land}` to `none`"
        )),
        (Land::Pr, Some(Repo { forge: None, .. })) => Err(
            "has `land: pr`, and `repo` has no `forge`; give it one, or use `branch` or `merge`"
                .into(),
        ),
        (Land::Branch | Land::Pr | Land::Merge, Some(_)) => Ok(()),
    }
}

/// Warns of dependencies between two bases, since a merge into one does not reach the other.
pub fn edges_across_bases(lanes: &[Lane], repo: Option<&Repo>) -> Vec<String> {
    const MOST_WARNINGS: usize = 20;
    let default_base = repo.map(|repo| &repo.base).filter(|base| !base.is_empty());
    let has_a_dir = |lane: &Lane| matches!(lane.landing.workspace, Workspace::Dir(_));
    let shown = |base: Option<&String>| {
        base.map_or("the default branch".into(), |base| format!("`{base}`"))
    };

    let mut warnings = Vec::new();
    for lane in lanes.iter().filter(|lane| !has_a_dir(lane)) {
        for need in lane.dependencies.iter().map(|need| &lanes[need.as_usize()]) {
            let [own, other] = [lane, need].map(|lane| lane.landing.base.as_ref().or(default_base));
            if own != other && !has_a_dir(need) && warnings.len() < MOST_WARNINGS {
                warnings.push(format!(
                    "`{}` on {} needs `{}`, which has another base, {}",
                    lane.id,
                    shown(own),
                    need.id,
                    shown(other)
                ));
            }
        }
    }
    warnings
}
