//! The repository whose issues are imported.

use laneway_model::repo;
use serde_json::Value;

#[derive(Clone)]
pub struct Origin {
    /// The repository's `OWNER/NAME`.
    pub name: String,
    pub git_url: String,
    pub api_url: String,
}

impl Origin {
    pub fn named(name: &str, api_url: Option<&str>) -> Self {
        let api_url = api_url
            .unwrap_or(laneway_model::repo::GITHUB_API_URL)
            .trim_end_matches('/');
        let site = api_url
            .trim_end_matches("/api/v3")
            .trim_end_matches(repo::GITEA_API)
            .replacen("://api.", "://", 1);
        Self {
            name: name.into(),
            git_url: format!("{site}/{name}.git"),
            api_url: api_url.into(),
        }
    }

    /// Finds the repository from the address of an issue's page, or else from its address in the
    /// API.
    pub fn of(issue: &Value) -> Option<Self> {
        let urls = || {
            ["repository_url", "html_url", "url"]
                .into_iter()
                .filter_map(|key| issue[key].as_str())
        };
        let place = |url: &str| {
            url.rsplit_once("/issues/")
                .map_or(url, |(place, _)| place)
                .to_owned()
        };
        let of_api = urls().map(place).find_map(|place| {
            let (api_url, name) = place
                .rsplit_once("/repos/")
                .filter(|(_, name)| repo::check_name(name).is_ok())?;
            Some(Self::named(name, Some(api_url)))
        });
        let of_page = urls().map(place).find_map(|place| {
            let (host, name) = repo::host_and_name(&place)?;
            let api_url = of_api
                .as_ref()
                .map_or_else(|| repo::api_url(&host), |api| api.api_url.clone());
            Some(Self {
                name,
                git_url: format!("{place}.git"),
                api_url,
            })
        });
        of_page
            .or(of_api)
            .filter(|origin| laneway_model::urls::check_url(&origin.git_url).is_ok())
    }
}
