//! The report in GitHub's Markdown.

use super::content::{LINK, Report};
use super::plain_headline;
use crate::out::{plain, plain_output};

pub fn render(report: &Report) -> String {
    let mut blocks = vec![
        format!("# {}", text(&report.batch.batch)),
        text(&plain_headline(&report.batch)),
    ];
    let action_items = report.action_items();
    if !action_items.is_empty() {
        blocks.push("## Needs a person".into());
    }

    for item in action_items {
        blocks.push(format!("### {}", text(&item.subject)));
        if !item.why.is_empty() {
            blocks.push(text(&item.why));
        }
        if let Some(output) = item.output {
            blocks.extend([
                format!("It printed last (all of it: `{}`):", output.whole),
                fenced("text", output.last),
            ]);
        }
        blocks.extend(item.work.iter().map(|words| text(words)));
        if let Some(command) = &item.command {
            blocks.extend(["To go on:".into(), fenced("sh", command)]);
        }
    }

    for table in report.tables() {
        let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
        let cell = |(cell, name): (&String, &&str)| {
            if *name == LINK && !cell.is_empty() {
                format!("<{cell}>")
            } else {
                text(cell)
            }
        };
        let header = [
            table.header.iter().map(|name| text(name)).collect(),
            vec!["---".into(); table.header.len()],
        ];
        let rows = table
            .rows
            .iter()
            .map(|row| row.iter().zip(&table.header).map(cell).collect());
        let lines: Vec<String> = header.into_iter().chain(rows).map(line).collect();
        blocks.extend([format!("## {}", table.title), lines.join("\n")]);
    }

    blocks.join("\n\n") + "\n"
}

/// Escapes a line so that it is nothing but text in a cell, a heading or a paragraph of its own.
fn text(text: &str) -> String {
    let mut line = String::new();
    for c in plain(text).trim().chars() {
        let may_start_a_block =
            line.bytes().all(|byte| byte.is_ascii_digit()) && "-+.)".contains(c);
        let may_make_a_link =
            c == '/' && line.ends_with(':') || c == '.' && line.ends_with(['w', 'W']);
        if may_start_a_block || may_make_a_link || "\\`*_[]<>|&~#$".contains(c) {
            line.push('\\');
        }
        line.push(c);
    }
    line
}

/// Puts the text in a code block, whose fence is longer than any fence in the text.
fn fenced(language: &str, text: &str) -> String {
    let text = plain_output(text);
    let fence = "`".repeat(
        text.split(|c| c != '`')
            .map(str::len)
            .max()
            .unwrap_or(0)
            .max(2)
            + 1,
    );
    format!(
        "{fence}{language}\n{}\n{fence}",
        text.trim_end_matches('\n')
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use pulldown_cmark::{Event, Options, Parser};

    use super::*;

    /// Renders the Markdown, and returns its text and how many elements it has.
    fn read(markdown: &str) -> (String, usize) {
        let mut text = String::new();
        let mut elements = 0;
        for event in Parser::new_ext(
            markdown,
            Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH,
        ) {
            match event {
                Event::Text(piece) => text.push_str(&piece),
                Event::End(_) => {}
                _ => elements += 1,
            }
        }
        (text, elements)
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_text_reads_back_as_it_was(words in "[!-~]([ -/:-@\\[-`{-~a1]{0,8}[!-~])?") {
            prop_assert_eq!(read(&text(&words)), (words.clone(), 1));
            prop_assert_eq!(read(&format!("### {}", text(&words))), (words.clone(), 1));
            prop_assert_eq!(read(&format!("| {} |\n| --- |", text(&words))), (words, 3));
        }

        #[test]
        fn no_output_leaves_its_fence(output in "[`~ \na]{0,20}a") {
            prop_assert_eq!(read(&fenced("text", &output)), (output + "\n", 1));
        }
    }
}
