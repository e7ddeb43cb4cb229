//! A lane's log, a piece at a time. A page that falls far behind skips to the end.

use axum::extract::Query;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use laneway_model::plain::{Decoder, plain_output};
use laneway_proto::{Ending, LogRequest};
use serde::Deserialize;

use super::visit::{Failure, Visitor};

const TAIL: u64 = 256 << 10;

#[derive(Deserialize)]
pub struct Asked {
    batch: String,
    lane: String,
    attempt: u32,
    offset: u64,
}

pub async fn piece(
    visitor: Visitor,
    Query(Asked {
        batch,
        lane,
        attempt,
        offset,
    }): Query<Asked>,
) -> Result<Response, Failure> {
    let request = LogRequest {
        batch,
        lane,
        attempt,
        offset,
        tail: 0,
        check: None,
    };
    let read = |request: LogRequest| visitor.call(async |mut ops| ops.read_log(request).await);
    let mut piece = read(request.clone()).await?;
    if piece.data.len() as u64 > TAIL {
        piece = Some(
            read(LogRequest {
                tail: TAIL,
                ..request
            })
            .await?,
        )
        .filter(|tail| tail.offset > offset)
        .unwrap_or(piece);
    }
    let attempt = piece.attempt.unwrap_or_default();
    let (has_ended, mut data) = (attempt.ending() != Ending::None, &piece.data[..]);
    let mut text = String::new();
    if piece.offset > offset {
        // It starts with a whole line, unless the rest of that first line is most of what there is.
        let newline = data[..data.len() / 2]
            .iter()
            .position(|byte| *byte == b'\n');
        let is_a_start = |byte: &u8| byte & 0xc0 != 0x80;
        let cut = newline.map_or_else(
            || data.iter().take(4).position(is_a_start).unwrap_or(0),
            |newline| newline + 1,
        );
        (data, piece.offset) = (&data[cut..], piece.offset + cut as u64);
        text = format!(
            "[{} bytes are not shown here; `laneway logs` prints them]\n",
            piece.offset - offset
        );
    }
    // An agent's event is held back until its line ends, and a character until its last byte.
    let lines = data
        .iter()
        .rposition(|byte| *byte == b'\n')
        .map(|newline| newline + 1);
    let lines = lines.unwrap_or(if has_ended || data.len() as u64 >= TAIL / 2 {
        data.len()
    } else {
        0
    });
    let (told, used) = match (visitor.web.narrate)(&attempt.agent, &data[..lines]) {
        Some(told) => (told, lines),
        None => {
            let mut decoder = Decoder::default();
            let told = decoder.push(data);
            if has_ended && told.is_empty() {
                (decoder.finish(), data.len())
            } else {
                (told, data.len() - decoder.pending())
            }
        }
    };
    text += &plain_output(&told);
    let answer = serde_json::json!({ "text": text, "offset": piece.offset + used as u64, "done": has_ended && piece.data.is_empty() });
    Ok(([(CONTENT_TYPE, "application/json")], answer.to_string()).into_response())
}
