//! Tests globs against a model, and bundles that are damaged or mean harm.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use laneway_proto::{BundledFile, Manifest};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use prost::Message;

use super::globs::Found;
use super::{Bundle, GlobKind, Globs};

fn tree(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for path in paths {
        let whole = root.path().join(&path);
        fs::create_dir_all(whole.parent().unwrap()).unwrap();
        fs::write(whole, path.as_ref().as_os_str().as_encoded_bytes()).unwrap();
    }
    root
}

fn find(root: &Path, globs: &str) -> Found {
    let globs = Globs::new(
        &globs.split(' ').map(String::from).collect::<Vec<_>>(),
        GlobKind::Outputs,
    )
    .unwrap();
    globs.find(root, &root.join("state")).unwrap()
}

fn holding(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Makes a bundle whose hashes are all right. Each item is a path, a content, and whether that
/// content is the target of a link.
fn forged(files: &[(&str, &str, bool)]) -> File {
    let list = |&(path, content, link): &(&str, &str, bool)| BundledFile {
        path: path.to_owned().into(),
        mode: 0o644,
        size: content.len() as u64,
        hash: blake3::hash(content.as_bytes()).as_bytes().to_vec().into(),
        link,
    };
    let manifest = Manifest {
        files: files.iter().map(list).collect(),
        ..Manifest::default()
    }
    .encode_to_vec();
    let contents: String = files.iter().map(|(_, content, _)| *content).collect();
    let length = (manifest.len() as u32).to_le_bytes();
    holding(
        &[
            contents.as_bytes(),
            &manifest,
            &length,
            blake3::hash(&manifest).as_bytes(),
        ]
        .concat(),
    )
}

#[test]
fn globs_find_what_a_shell_would_and_a_folder_stands_for_its_files() {
    let root = tree([
        "a.rs",
        ".env",
        "src/b.rs",
        "src/deep/c.rs",
        "src/deep/d.md",
        ".git/HEAD",
        "state/x",
    ]);
    for (globs, expected) in [
        ("*.rs", "a.rs"),
        ("**/*.rs", "a.rs src/b.rs src/deep/c.rs"),
        ("./src/ !**/*.md", "src/b.rs src/deep/c.rs"),
        ("src/*/*.{md,txt}", "src/deep/d.md"),
        ("** !src/**", ".env a.rs"),
    ] {
        assert_eq!(
            find(root.path(), globs).paths,
            expected.split(' ').map(PathBuf::from).collect(),
            "{globs}"
        );
    }
}

#[test]
fn a_bundle_with_any_byte_changed_or_cut_off_is_refused() {
    let root = tree(["a", "sub/b"]);
    let draft = tempfile::NamedTempFile::new().unwrap();
    Bundle::pack(
        root.path(),
        &find(root.path(), "**"),
        Manifest::default(),
        draft.reopen().unwrap(),
    )
    .unwrap();
    let whole = fs::read(&draft).unwrap();
    assert_eq!(Bundle::open(holding(&whole)).unwrap().paths().count(), 2);
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        assert!(
            Bundle::open(holding(&changed)).is_err()
                && Bundle::open(holding(&whole[..at])).is_err(),
            "{at}"
        );
    }
}

#[test]
fn a_bundle_cannot_name_or_link_to_anything_outside() {
    for path in [
        "../x",
        "/x",
        "a/../../x",
        "",
        ".",
        "a//b",
        ".git/hooks/x",
        "a/.GIT",
    ] {
        assert!(
            Bundle::open(forged(&[(path, "", false)])).is_err(),
            "{path}"
        );
    }
    for target in ["/etc", "../..", "here/..", "./../../x"] {
        assert!(
            Bundle::open(forged(&[("a/link", target, true)])).is_err(),
            "{target}"
        );
    }
    let root = tempfile::tempdir().unwrap();
    let through_its_own_link =
        Bundle::open(forged(&[("a/up", "..", true), ("a/up/out", "..", true)])).unwrap();
    let error = through_its_own_link.unpack(root.path(), true).unwrap_err();
    assert!(
        format!("{error:#}").contains("`up` is a link or a file"),
        "{error:#}"
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..Config::default() })]

    #[test]
    fn the_walk_finds_just_what_the_globs_cover_and_a_bundle_brings_it_back(
        paths in prop::collection::btree_set("([ab]/){0,3}[xy]\\.[cd]", 0..12),
        globs in prop::collection::vec("!?((a|b|\\*|\\*\\*)/){0,3}(a|x\\.c|\\*\\.d|\\*|\\*\\*)", 1..4),
    ) {
let root = tree(&paths);
let copy = tempfile::tempdir().unwrap();
let found = find(root.path(), &globs.join(" "));
let globs = Globs::new(&globs, GlobKind::Outputs).unwrap();
        prop_assert_eq!(&found.paths, &paths.iter().map(PathBuf::from).filter(|path| globs.covers(path)).collect());
        let packed = Bundle::pack(root.path(), &found, Manifest::default(), holding(b"")).unwrap();
        Bundle::open(packed.file).unwrap().unpack(copy.path(), true).unwrap();
        prop_assert_eq!(&find(copy.path(), "**").paths, &found.paths);
        prop_assert!(found.paths.iter().all(|path| fs::read_to_string(copy.path().join(path)).unwrap() == path.to_string_lossy()));
    }
}
