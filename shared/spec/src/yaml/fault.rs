//! What is wrong with a file, and where.

use std::fmt;

use laneway_model::plain::plain;
use miette::{
    Diagnostic, GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteError,
    MietteSpanContents, SourceCode, SourceSpan, SpanContents,
};

/// A range of bytes in the decoded text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: u32,
    pub length: u32,
}

#[derive(Debug)]
pub struct Fault {
    pub message: String,
    pub hint: Option<String>,
    pub span: Span,
}

impl Span {
    pub fn fault(self, message: impl Into<String>) -> Fault {
        Fault {
            message: message.into(),
            hint: None,
            span: self,
        }
    }
}

impl Fault {
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    /// Hints at the nearest of the known words, if one is near.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let nearest = laneway_model::text::nearest(word, known);
        Self {
            hint: nearest
                .map(|word| format!("did you mean `{word}`?"))
                .or(self.hint),
            ..self
        }
    }

    pub fn locate(self, file: &str, text: &str) -> FileError {
        /// The most bytes shown on each side of the fault, since a JSON file may be one huge line.
        const AROUND: usize = 70;
        let at = text.floor_char_boundary(self.span.start as usize);
        let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[at..]
            .find('\n')
            .map_or(text.len(), |newline| at + newline);
        let within = |offset: usize| text.floor_char_boundary(offset.clamp(line_start, line_end));
        let end = within(at + AROUND.min(self.span.length as usize));
        let [before, marked, after] = [
            within(at.saturating_sub(AROUND))..at,
            at..end,
            end..within(end + AROUND),
        ]
        .map(|part| plain(&text[part].replace('\t', "→")).into_owned());
        FileError {
            message: self.message,
            hint: self.hint,
            file: file.into(),
            line: 1 + text[..at].bytes().filter(|&byte| byte == b'\n').count(),
            column: 1 + text[line_start..at].chars().count(),
            marked: (before.len(), marked.len()).into(),
            excerpt: [before, marked, after].concat(),
        }
    }
}

#[derive(Debug)]
pub struct FileError {
    message: String,
    hint: Option<String>,
    pub file: String,
    pub line: usize,
    pub column: usize,
    excerpt: String,
    marked: SourceSpan,
}

impl FileError {
    /// An error with no excerpt, for a fault that has no text to point at.
    pub fn bare(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self {
            line,
            ..Span::default().fault(message).locate(file, "")
        }
    }

    /// An error of `serde_json`, with its place moved out of the message. `what` goes before the
    /// cause.
    pub fn of_json(file: &str, what: &str, error: &serde_json::Error) -> Self {
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        Self {
            column: error.column().max(1),
            ..Self::bare(file, error.line().max(1), format!("{what}: {cause}"))
        }
    }

    pub fn without_excerpt(self) -> Self {
        Self {
            excerpt: String::new(),
            ..self
        }
    }

    /// The message and its hint, without the file and the line.
    pub fn cause(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {hint}", self.message),
            None => self.message.clone(),
        }
    }

    pub fn draw(&self, colour: bool) -> String {
        let mut drawn = String::new();
        let theme = if colour {
            GraphicalTheme::unicode()
        } else {
            GraphicalTheme::unicode_nocolor()
        };
        let handler = GraphicalReportHandler::new_themed(theme)
            .with_context_lines(0)
            .with_wrap_lines(false);
        if self.excerpt.trim().is_empty()
            || handler.render_report(&mut drawn, &Drawn(self)).is_err()
        {
            return format!("× {}", plain(&self.to_string()));
        }
        drawn.trim().into()
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}:{}: {}",
            self.file,
            self.line,
            self.column,
            self.cause()
        )
    }
}

impl std::error::Error for FileError {}

#[derive(Debug)]
struct Drawn<'a>(&'a FileError);

impl fmt::Display for Drawn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&plain(&self.0.message))
    }
}

impl std::error::Error for Drawn<'_> {}

impl Diagnostic for Drawn<'_> {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let hint = self.0.hint.as_deref().map(|hint| plain(hint).into_owned());
        Some(Box::new(
            [LabeledSpan::new_primary_with_span(hint, self.0.marked)].into_iter(),
        ))
    }
}

impl SourceCode for Drawn<'_> {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let FileError {
            file,
            line,
            column,
            excerpt,
            ..
        } = self.0;
        let whole = (0, excerpt.len()).into();
        Ok(Box::new(MietteSpanContents::new_named(
            plain(file).into(),
            excerpt.as_bytes(),
            whole,
            line - 1,
            column - 1,
            1,
        )))
    }
}
