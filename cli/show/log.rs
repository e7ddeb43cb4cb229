//! Reads one attempt's log from the leader, a piece at a time.

use anyhow::Result;
use laneway_proto::{LogRequest, LogText};

use crate::client::Client;
use crate::out::plain_output;

const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 20;

pub struct Reader(pub LogRequest);

impl Reader {
    /// Attempt 0 is the latest.
    pub fn new(batch: &str, lane: &str, attempt: u32) -> Self {
        Self(LogRequest { batch: batch.into(), lane: lane.into(), attempt, ..Default::default() })
    }

    /// The next piece, whose data is empty at the end of what there is so far. A part that was cut out gets a line.
    pub async fn next(&mut self, client: &mut Client) -> Result<LogText> {
        let mut piece = client.log(&self.0).await?;
        let missed = if self.0.tail > 0 { 0 } else { piece.offset.saturating_sub(self.0.offset) };
        self.0.batch.clone_from(&piece.batch);
        self.0.attempt = piece.attempt.as_ref().map_or(self.0.attempt, |attempt| attempt.number);
        (self.0.offset, self.0.tail) = (piece.offset + piece.data.len() as u64, 0);
        if missed > 0 {
            let mark = format!("\n[laneway: {missed} bytes left out; a log keeps its first and last 128 MiB]\n");
            piece.data = [mark.as_bytes(), &piece.data].concat().into();
        }
        Ok(piece)
    }
}

/// The last lines of the lane's latest attempt.
pub async fn last_output(client: &mut Client, batch: &str, lane: &str) -> Result<String> {
    let (mut reader, mut bytes) = (Reader::new(batch, lane, 0), Vec::new());
    reader.0.tail = TAIL_BYTES;
    while (bytes.len() as u64) < TAIL_BYTES {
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

/// Each line with a mark before it, safe for a terminal.
pub fn marked(mark: &str, output: &str) -> String {
    plain_output(output).lines().map(|line| format!("{mark}{line}\n")).collect()
}
