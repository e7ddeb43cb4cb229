//! Reads one attempt's log from the leader, a piece at a time.

use anyhow::Result;
use laneway_proto::{Ending, LogRequest, LogText};
use laneway_worker::agents::Narrator;

use crate::client::Client;
use crate::out::plain_output;

const TAIL_BYTES: u64 = 4096;
/// More is read of an agent's log, since much of its stream is not shown.
const AGENT_TAIL_BYTES: u64 = 64 * 1024;
const TAIL_LINES: usize = 20;

pub struct LogReader {
    pub request: LogRequest,
    /// True to give an agent's stream as it is, and not as an account of what the agent did.
    pub raw: bool,
    narrator: Option<Narrator>,
}

impl LogReader {
    /// A reader of one attempt's log. Attempt 0 stands for the latest.
    pub fn new(batch: &str, lane: &str, attempt: u32) -> Self {
        let request = LogRequest {
            batch: batch.into(),
            lane: lane.into(),
            attempt,
            ..Default::default()
        };
        Self {
            request,
            raw: false,
            narrator: None,
        }
    }

    /// The next piece, whose data is empty at the end of what there is so far.
    pub async fn next(&mut self, client: &mut Client) -> Result<LogText> {
        loop {
            let starts_in_mid_line = self.request.tail > 0;
            let mut piece = self.next_raw(client).await?;
            if self.raw {
                return Ok(piece);
            }

            let Some(attempt) = &piece.attempt else {
                return Ok(piece);
            };
            self.narrator = self
                .narrator
                .take()
                .or_else(|| Narrator::of(&attempt.agent));
            let Some(narrator) = &mut self.narrator else {
                return Ok(piece);
            };
            let is_cut = starts_in_mid_line && piece.offset > 0;
            let cut = if is_cut {
                piece.data.iter().position(|byte| *byte == b'\n')
            } else {
                None
            };
            let narration = if piece.data.is_empty() && attempt.ending() != Ending::None {
                narrator.finish()
            } else {
                narrator.push(&piece.data[cut.map_or(0, |newline| newline + 1)..])
            };
            if piece.data.is_empty() || !narration.is_empty() {
                piece.data = narration.into();
                return Ok(piece);
            }
        }
    }

    /// Reads the next piece as it is stored, with a line in place of any part that was cut out.
    async fn next_raw(&mut self, client: &mut Client) -> Result<LogText> {
        let request = &mut self.request;
        let mut piece = client.log(request).await?;
        let missed = if request.tail > 0 {
            0
        } else {
            piece.offset.saturating_sub(request.offset)
        };
        request.batch.clone_from(&piece.batch);
        request.attempt = piece
            .attempt
            .as_ref()
            .map_or(request.attempt, |attempt| attempt.number);
        request.offset = piece.offset + piece.data.len() as u64;
        request.tail = 0;
        if missed > 0 {
            let mark = format!(
                "\n[laneway: {missed} bytes left out; a log keeps its first and last 128 MiB]\n"
            );
            piece.data = [mark.as_bytes(), &piece.data].concat().into();
        }
        Ok(piece)
    }
}

/// The last lines of the lane's latest attempt.
pub async fn last_output(
    client: &mut Client,
    batch: &str,
    lane: &laneway_proto::LaneView,
) -> Result<String> {
    let mut reader = LogReader::new(batch, &lane.id, 0);
    let mut bytes = Vec::new();
    let tail = if lane
        .attempts
        .last()
        .is_some_and(|last| !last.agent.is_empty())
    {
        AGENT_TAIL_BYTES
    } else {
        TAIL_BYTES
    };
    reader.request.tail = tail;

    while (bytes.len() as u64) < tail {
        let piece = reader.next(client).await?;
        if piece.data.is_empty() {
            break;
        }
        bytes.extend(piece.data);
    }

    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].concat())
}

/// Puts `mark` before each line of the output, and makes it safe for a terminal.
pub fn marked(mark: &str, output: &str) -> String {
    plain_output(output)
        .lines()
        .map(|line| format!("{mark}{line}\n"))
        .collect()
}
