//! Asks the server which kind of forge it is, where the batch file does not say.

use laneway_forge::GITHUB_TOKENS;
use laneway_model::repo::{GITEA_API, site};
use laneway_proto::{ForgeKind, Repo};
use laneway_spec::batch_file::complete_forge;

/// A server that does not answer as Gitea does is taken for GitHub Enterprise.
pub async fn find_kind(repo: &mut Repo) {
    let is_unknown = |forge: &&mut laneway_proto::Forge| forge.kind() == ForgeKind::Unknown;
    let Some((forge, site)) = repo.forge.as_mut().filter(is_unknown).zip(site(&repo.url)) else {
        return;
    };

    if !laneway_forge::is_gitea_at(&(site + GITEA_API)).await {
        return forge.set_kind(ForgeKind::Github);
    }

    forge.api_url.clear();
    if forge.token == GITHUB_TOKENS[0] {
        forge.token.clear();
    }

    complete_forge(forge, ForgeKind::Gitea, &repo.url);
}
