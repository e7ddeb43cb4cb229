//! What a vendor's last reply says of the account, when that was no success.

use hyper::StatusCode;
use serde_json::Value;

use crate::agents::Class;

/// No vendor's error has a longer body.
const BODY_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Rejection {
    status: StatusCode,
    body: Vec<u8>,
}

impl Rejection {
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            body: Vec::new(),
        }
    }

    /// For a fault that no status tells of.
    pub fn saying(words: &str) -> Self {
        Self {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            body: serde_json::json!({ "error": { "message": words } })
                .to_string()
                .into(),
        }
    }

    pub fn words(&self) -> String {
        let body = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        format!(
            "the API answered {}: {}",
            self.status.as_u16(),
            body["error"]["message"]
                .as_str()
                .unwrap_or("it gave no cause")
        )
    }

    pub fn read(&mut self, chunk: &[u8]) {
        self.body
            .extend(chunk.iter().take(BODY_BYTES - self.body.len()));
    }

    /// Returns `None` if the fault lies with the request, and not with the account or the vendor.
    pub fn class(&self) -> Option<Class> {
        let body = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        let has = |field: &str, word: &str| {
            body["error"][field]
                .as_str()
                .is_some_and(|text| text.contains(word))
        };
        let is_out_of_money = ["billing", "insufficient_quota", "spend_limit"];
        Some(match self.status.as_u16() {
            402 => Class::OutOfCredits,
            _ if is_out_of_money
                .iter()
                .any(|word| has("code", word) || has("type", word)) =>
            {
                Class::OutOfCredits
            }
            401 => Class::BadCredential,
            400 if has("message", "API key") => Class::BadCredential,
            400 | 403 if has("message", "organization") && has("message", "disabled") => {
                Class::BadCredential
            }
            429 => Class::Transient { rate_limited: true },
            408 | 500.. => Class::Transient {
                rate_limited: false,
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_and_the_errors_code_tell_whose_trouble_it_is() {
        let cases = [
            (
                520,
                "<html>",
                Some(Class::Transient {
                    rate_limited: false,
                }),
            ),
            (
                429,
                r#"{"error": {"code": "rate_limit_exceeded"}}"#,
                Some(Class::Transient { rate_limited: true }),
            ),
            (
                429,
                r#"{"error": {"code": "organization_spend_limit_exceeded"}}"#,
                Some(Class::OutOfCredits),
            ),
            (402, "", Some(Class::OutOfCredits)),
            (
                400,
                r#"{"error": {"message": "This organization has been disabled."}}"#,
                Some(Class::BadCredential),
            ),
            (
                400,
                r#"{"error": {"message": "The billing tool has no schema."}}"#,
                None,
            ),
            (404, "[]", None),
        ];

        for (status, body, class) in cases {
            let mut rejection = Rejection::new(StatusCode::from_u16(status).unwrap());
            body.as_bytes()
                .chunks(5)
                .for_each(|chunk| rejection.read(chunk));
            assert_eq!(rejection.class(), class, "{status} {body}");
        }
    }
}
