//! Tests applying a change and verifying a commit, on real git and with no fleet.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use laneway_proto::Verifier;
use tempfile::TempDir;

use super::apply::{Change, apply, replay};
use super::check::{Check, CheckStep, Runner};
use super::commits::Committer;
use super::{Clones, Confinement, Layout, Remote, WorkspaceError};

/// `commit NAME` commits all, and makes a branch of that name there.
const COMMIT: &str =
    "commit() { git add -A; git -c user.name=P -c user.email=p@b commit -qm $1; git branch $1; }";

fn shell(folder: &Path, script: &str) -> bool {
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &format!("{COMMIT}; {script}")])
        .current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null");
    shell.status().unwrap().success()
}

async fn remote_after(script: &str) -> (TempDir, Remote) {
    let folder = tempfile::tempdir().unwrap();
    assert!(shell(
        folder.path(),
        &format!("git init -q -b main remote; cd remote; {script}")
    ));
    let clone = Clones::new(folder.path().join("repos"))
        .of(&folder.path().join("remote").to_string_lossy());
    (
        folder,
        Remote::open(clone, "uid", None, None).await.unwrap(),
    )
}

async fn tips<const N: usize>(remote: &Remote, branches: [&str; N]) -> [String; N] {
    let mut tips = Vec::new();
    for branch in branches {
        tips.push(remote.clone.tip(branch).await.unwrap().unwrap());
    }
    tips.try_into().unwrap()
}

#[tokio::test]
async fn a_change_is_applied_by_its_own_start_and_the_bases_merge_rules() {
    let history = "echo 'log merge=union' > .gitattributes; echo 0 | tee log > file; commit root
        touch leak; commit start; echo mine >> log; commit one; echo mine > mine; commit head
        git reset -q --hard root; echo theirs >> log; commit base; echo theirs > mine; commit clash";
    let (_folder, remote) = remote_after(history).await;
    let git = remote.clone.git();
    let [start, head, base, clash] = tips(&remote, ["start", "head", "base", "clash"]).await;

    let tree = apply(&git, &start, &head, &base)
        .await
        .unwrap()
        .if_clean()
        .unwrap();
    assert_eq!(
        git.lines(&["ls-tree", "--name-only", &tree]).await.unwrap(),
        [".gitattributes", "file", "log", "mine"]
    );
    assert_eq!(
        git.run(&["show", &format!("{tree}:log")]).await.unwrap(),
        "0\ntheirs\nmine"
    );
    assert_eq!(
        apply(&git, &start, &head, &clash)
            .await
            .unwrap()
            .conflict_names(),
        ["mine"]
    );

    let committer = Committer {
        signs: false,
        ..Committer::new(git.clone()).await.unwrap()
    };
    let tip = replay(&committer, &Change { start, head }, &base)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        git.lines(&["log", "--format=%s", &tip]).await.unwrap(),
        ["head", "one", "base", "root"]
    );
    assert_eq!(git.tree_of(&tip).await.unwrap(), tree);
}

struct Shell(PathBuf);

impl Runner for Shell {
    type Error = WorkspaceError;

    fn enter(&mut self, folder: &Path, _: &Path) -> Result<Confinement> {
        self.0 = folder.into();
        Ok(Confinement::default())
    }

    async fn add_files(&mut self, folder: &Path) -> Result<()> {
        Ok(std::fs::write(folder.join("output"), "")?)
    }

    async fn run(&mut self, step: CheckStep, verifier: &Verifier) -> Result<(), WorkspaceError> {
        let script = if step == CheckStep::Setup {
            &verifier.setup
        } else {
            &verifier.verify
        };
        if shell(&self.0, &script[0]) {
            Ok(())
        } else {
            Err(WorkspaceError::Failed(script[0].clone()))
        }
    }
}

#[tokio::test]
async fn a_commit_is_verified_in_a_checkout_that_has_nothing_else() {
    let (folder, remote) =
        remote_after("touch lock config; commit good; rm config; commit bad").await;
    let [good, bad] = tips(&remote, ["good", "bad"]).await;
    let committer = Committer::new(remote.clone.git()).await.unwrap();
    let verifier = Verifier {
        setup: vec!["test -e output -a ! -e left; test ! -e config || echo set > config".into()],
        verify: vec!["touch left; echo new > lock; grep -qs set config".into()],
        ..Verifier::default()
    };

    for (commit, passes) in [(&good, true), (&bad, false), (&good, true)] {
        let layout = Layout {
            branch: "check".into(),
            commit: commit.clone(),
            base: "main".into(),
            base_tip: good.clone(),
        };
        let remote = remote.clone();
        let committer = committer.clone();
        let folder = folder.path().join("check");
        let check = Check {
            remote,
            committer,
            layout,
            folder,
            keep: Vec::new(),
            scope: String::new(),
        };
        let passed = check.run(&verifier, &mut Shell(PathBuf::new())).await.ok();
        let edits = passed.map(|passed| {
            [passed.edits, passed.edits_of_setup]
                .map(|edits| edits.iter().map(|edit| edit.name()).collect::<String>())
        });
        assert_eq!(edits, passes.then(|| ["lock", "config"].map(String::from)));
    }
}
