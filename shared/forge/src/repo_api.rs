//! The requests about one repository that GitHub and Gitea answer alike.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::Method;
use crate::types::PullReply;
use crate::{Api, Pull, Result};

pub struct RepoApi {
    pub api: Api,
    /// `OWNER/NAME`.
    pub name: String,
}

impl RepoApi {
    pub fn path(&self, rest: &str) -> String {
        format!("/repos/{}{rest}", self.name)
    }

    pub fn owner(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub async fn list(&self, rest: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        self.api.list(&self.path(rest), query, None).await
    }

    pub async fn pull(&self, number: u64) -> Result<Pull> {
        let path = self.path(&format!("/pulls/{number}"));
        Ok(self.api.get::<PullReply>(&path).await?.into())
    }

    pub async fn pulls(&self, query: &[(&str, &str)]) -> Result<Vec<Pull>> {
        let listed: Vec<PullReply> = self.api.list(&self.path("/pulls"), query, None).await?;
        Ok(listed.into_iter().map(Pull::from).collect())
    }

    pub async fn create_pull(&self, wanted: Value) -> Result<Pull> {
        let path = self.path("/pulls");
        let made: PullReply = self.api.change(Method::POST, &path, wanted).await?;
        Ok(made.into())
    }

    pub async fn edit_pull(&self, number: u64, base: &str, body: Option<&str>) -> Result<Pull> {
        let wanted = match body {
            Some(body) => json!({ "base": base, "body": body }),
            None => json!({ "base": base }),
        };

        let path = self.path(&format!("/pulls/{number}"));
        let edited: PullReply = self.api.change(Method::PATCH, &path, wanted).await?;
        Ok(edited.into())
    }

    pub async fn add_labels<T: DeserializeOwned>(
        &self,
        number: u64,
        names: &[String],
    ) -> Result<T> {
        let path = self.path(&format!("/issues/{number}/labels"));
        let wanted = json!({ "labels": names });
        self.api.change(Method::POST, &path, wanted).await
    }

    /// A reviewer that is written `ORGANISATION/TEAM` is a team.
    pub async fn ask_for_reviews(&self, number: u64, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }

        let people: Vec<_> = names.iter().filter(|name| !name.contains('/')).collect();
        let teams = names.iter().filter_map(|it| Some(it.split_once('/')?.1));
        let wanted = json!({ "reviewers": people, "team_reviewers": Vec::from_iter(teams) });

        let path = self.path(&format!("/pulls/{number}/requested_reviewers"));
        self.api
            .change::<Value>(Method::POST, &path, wanted)
            .await?;
        Ok(())
    }
}
