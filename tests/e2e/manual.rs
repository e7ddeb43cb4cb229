//! The tutorial's commands print what it says, and the manual's links lead somewhere.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::support::site::Site;
use crate::support::{LANEWAY, ROOT};

/// The fenced blocks of a page, each with its language.
fn blocks(page: &str) -> Vec<(String, String)> {
    let (mut blocks, mut is_inside) = (Vec::<(String, String)>::new(), false);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                blocks.push((language.to_string(), String::new()));
                is_inside = true;
            }
            Event::End(TagEnd::CodeBlock) => is_inside = false,
            Event::Text(text) if is_inside => blocks.last_mut().unwrap().1 += &text,
            _ => {}
        }
    }
    blocks
}

/// The words of each line, with `_` for those that differ from run to run: times, hashes and paths.
fn comparable(text: &str) -> Vec<String> {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ':', ';', ')']);
        let is_a_time = bare.starts_with(|c: char| c.is_ascii_digit()) && bare.ends_with('s');
        let is_a_hash = bare.len() >= 7 && bare.chars().all(|c| c.is_ascii_hexdigit() || c == '.');
        let is_a_path = word.starts_with('/') && word != "/dev/null" || word.contains("/saved/");
        if is_a_time || is_a_hash || is_a_path {
            "_".into()
        } else {
            word.to_owned()
        }
    };
    text.trim()
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace().map(word)).join(" "))
        .collect()
}

/// Each `sh` block is run, and a `text` block is what the block before it prints on standard output.
#[test]
fn the_tutorial_leads_to_a_merged_change_and_prints_what_it_shows() {
    let mut site = Site::new();
    site.shell(&format!(
        "mkdir bin && ln -s {LANEWAY} bin/laneway && pwd > here"
    ))
    .exits(0);
    site.put_first_on_the_path("bin");
    site.configure_git(&["user.name Reader", "user.email reader@example.com"]);

    let mut printed = None;
    for (language, text) in
        blocks(&std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap())
    {
        if language == "sh" {
            let ran = site.shell(&format!("cd \"$(cat here)\"\n{text}\npwd > $SITE/here"));
            eprintln!("{text}{}{}", ran.stdout, ran.stderr);
            printed = Some(ran.stdout);
        } else if language == "text" {
            assert_eq!(comparable(&printed.take().unwrap()), comparable(&text));
        }
    }
    site.shell("git -C tutorial/shop.git show main:prices.txt")
        .exits(0)
        .says("EUR");
}

fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let headings = text
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| line.trim_start_matches(['#', ' ']));
    let anchor = |heading: &str| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading_that_exist() {
    let pages = std::fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = pages.chain(
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| PathBuf::from(ROOT).join(name)),
    );

    let mut broken = Vec::new();
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        for event in Parser::new(&std::fs::read_to_string(&page).unwrap()) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_sound = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            if !is_sound && !file.contains("://") {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
