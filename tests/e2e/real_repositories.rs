//! Other people's packages land a change, and pass their own tests from a fresh clone.
//! `tests/run --all` downloads them to `$LANEWAY_PACKAGES`.

use crate::support::remote::ended;
use crate::support::site::Site;

fn site_of(package: &str) -> Site {
    let packages = std::env::var("LANEWAY_PACKAGES")
        .expect("LANEWAY_PACKAGES names the folder that holds the packages");
    let mut site = Site::with_remote();
    site.set("PACKAGES", &packages);
    site.use_cargo();
    site.push(
        "main",
        &format!("git rm -q shared.txt && tar -xzf $PACKAGES/{package} --strip-components=1"),
    );
    site
}

/// Lands `run`, and gives the files that the base has changed in. A second lane, `breaks`, must
/// fail the same tests.
fn land(site: &Site, [setup, verify, run, breaks]: [&str; 4], keep: &str) -> String {
    let lanes =
        serde_json::json!({ "good": { "run": run }, "bad": { "run": breaks, "needs": "good" } });
    let defaults =
        serde_json::json!({ "land": "merge", "setup": setup, "verify": verify, "keep": [keep] });
    let lanes = site.land(&format!("defaults: {defaults}\nlanes: {lanes}"));
    ended(&lanes["good"], "succeeded", "");
    ended(&lanes["bad"], "failed", "`verify`");
    assert!(!lanes["bad"]["detail"].to_string().contains("fails it too"));
    site.shell(&format!(
        "set -e; git clone -q file://$SITE/remote.git fresh; cd fresh; {setup}; {verify}"
    ))
    .exits(0);
    site.git("diff --name-only main~ main | xargs")
}

#[test]
#[ignore = "needs the packages"]
fn a_python_package_from_its_source_archive() {
    let site = site_of("idna.tar.gz");
    site.push("main", "echo __pycache__ >> .gitignore");
    let test = "python3 -m unittest -q tests.test_idna tests.test_intranges tests.test_answer";
    let run = format!(
        "echo 'ANSWER = 42' >> idna/core.py; echo 'from idna.core import ANSWER' > tests/test_answer.py; {test}"
    );
    let steps = [
        "python3 -m venv --without-pip .venv",
        test,
        &run,
        "sed -i 's/> 63/> 64/' idna/core.py",
    ];
    assert_eq!(
        land(&site, steps, "none"),
        "idna/core.py tests/test_answer.py"
    );
}

#[test]
#[ignore = "needs the packages"]
fn an_npm_package() {
    let site = site_of("minimist.tgz");
    let run = "echo 'module.exports.answer = 42;' >> index.js; git add -A; git commit -qm 'Add the answer'";
    let steps = [
        "cp -rn $PACKAGES/node_modules .",
        "npx --offline tape 'test/*.js' | tail -5",
        run,
        "sed -i 's/= true/= false/' index.js",
    ];
    assert_eq!(land(&site, steps, "none"), "index.js");
}

#[test]
#[ignore = "needs the packages"]
fn a_cargo_crate() {
    let site = site_of("strsim.crate");
    site.push("main", "echo target >> .gitignore && cargo generate-lockfile -q --offline && git add -f Cargo.lock");
    let run = "sed -i '0,/^version = .*/s//version = \"0.12.0\"/' Cargo.toml";
    let steps = [
        "true",
        "cargo test -q --offline --tests",
        run,
        "sed -i 's/count += 1/count += 2/' src/lib.rs",
    ];
    assert_eq!(land(&site, steps, "target"), "Cargo.lock Cargo.toml");
    site.shell("cd fresh && cargo check -q --offline --locked")
        .exits(0);
}

#[test]
#[ignore = "needs the packages"]
fn a_package_with_lfs_and_a_submodule() {
    let site = site_of("minimist.tgz");
    site.configure_git(&[
        "user.name Dev",
        "user.email dev@example.test",
        "protocol.file.allow always",
    ]);
    let lib = "git init -q -b main idna && cd idna && tar -xzf $PACKAGES/idna.tar.gz --strip-components=1 && git add . && git commit -qm Import";
    site.shell(&format!("git lfs install --skip-repo && {lib}"))
        .exits(0);
    site.push("main", "git lfs install --local && git lfs track 'vendor/*' && mkdir vendor && cp $PACKAGES/idna.tar.gz vendor/ && git submodule -q add ../idna idna");
    let verify = "tar -tzf vendor/idna.tar.gz >/dev/null; tar -tzf vendor/strsim.crate >/dev/null; $PACKAGES/node_modules/.bin/tape 'test/*.js' >/dev/null; cd idna; python3 -B -m unittest -q tests.test_idna";
    let setup = "git submodule -q update --init; ln -s $PACKAGES/node_modules .";
    let steps = [
        setup,
        verify,
        "cp $PACKAGES/strsim.crate vendor/",
        "echo junk > vendor/idna.tar.gz",
    ];
    assert_eq!(land(&site, steps, "none"), "vendor/strsim.crate");
    assert!(
        site.git("show main:vendor/strsim.crate")
            .contains("oid sha256:")
    );
}
