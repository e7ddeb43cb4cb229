//! As much of HTTP/1.1 as the stand-ins need.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use serde_json::Value;

/// The first line, and then the headers with their names in lower case.
pub type Head = Vec<(String, String)>;

pub fn read_message(stream: &mut impl BufRead) -> Option<(Head, Vec<u8>)> {
    let lines = stream
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let head: Vec<_> = lines
        .map(|line| {
            line.split_once(": ")
                .map_or((line.clone(), String::new()), |(name, value)| {
                    (name.to_lowercase(), value.into())
                })
        })
        .collect();
    let mut body = vec![
        0;
        head.iter()
            .find(|(name, _)| name == "content-length")
            .map_or(0, |(_, length)| length.parse().unwrap())
    ];
    stream
        .read_exact(&mut body)
        .ok()
        .filter(|()| !head.is_empty())?;
    while head
        .iter()
        .any(|(name, value)| name == "transfer-encoding" && value == "chunked")
    {
        let size = usize::from_str_radix(stream.lines().next()?.ok()?.trim(), 16).ok()?;
        let mut chunk = vec![0; size + 2];
        stream.read_exact(&mut chunk).ok()?;
        body.extend(&chunk[..size]);
        if size == 0 {
            break;
        }
    }
    Some((head, body))
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub head: Head,
    pub body: Vec<u8>,
}

impl Request {
    /// As in `GET /repos`.
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    pub fn header(&self, name: &str) -> &str {
        self.head
            .iter()
            .find(|(known, _)| known == name)
            .map_or("", |(_, value)| value)
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        url::form_urlencoded::parse(self.query.as_bytes())
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.into())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub struct Reply {
    /// With 0, the connection is closed instead.
    pub status: u16,
    /// Each with its line's end.
    pub headers: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json(status: u16, body: Value) -> Self {
        let body = if status == 204 {
            Vec::new()
        } else {
            body.to_string().into()
        };
        Self {
            status,
            headers: "content-type: application/json\r\n".into(),
            body,
        }
    }

    pub fn lost() -> Self {
        Self::json(0, Value::Null)
    }

    pub fn with(self, name: &str, value: impl std::fmt::Display) -> Self {
        Self {
            headers: format!("{}{name}: {value}\r\n", self.headers),
            ..self
        }
    }
}

/// Gives its URL.
pub fn serve(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (answer, mut reader) =
                (answer.clone(), BufReader::new(stream.try_clone().unwrap()));
            std::thread::spawn(move || {
                while let Some((head, body)) = read_message(&mut reader) {
                    let [method, target] =
                        [0, 1].map(|word| head[0].0.split(' ').nth(word).unwrap_or("").to_owned());
                    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
                    let Reply {
                        status,
                        headers,
                        body,
                    } = answer(&Request {
                        method,
                        path: path.into(),
                        query: query.into(),
                        head,
                        body,
                    });
                    let head = format!(
                        "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n",
                        body.len()
                    );
                    if status == 0
                        || stream
                            .write_all(&[head.as_bytes(), &body].concat())
                            .is_err()
                    {
                        return;
                    }
                }
            });
        }
    });
    url
}

pub fn client() -> reqwest::blocking::Client {
    laneway_runtime::http::use_ring();
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(super::DEADLINE)
        .build()
        .unwrap()
}

/// The status and the body, or 0 and the cause. With a `form`, it is a POST.
pub fn fetch(url: &str, token: &str, form: Option<&str>) -> (u16, String) {
    let request = match form {
        Some(form) => client()
            .post(url)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.to_owned()),
        None => client().get(url),
    };
    match if token.is_empty() {
        request
    } else {
        request.bearer_auth(token)
    }
    .send()
    {
        Ok(reply) => (reply.status().as_u16(), reply.text().unwrap()),
        Err(error) => (0, error.to_string()),
    }
}

/// A request to a forge's API, which must succeed.
#[track_caller]
pub fn call(method: &str, url: &str, token: &str, body: Value) -> Value {
    try_to_call(method, url, token, body).unwrap()
}

pub fn try_to_call(method: &str, url: &str, token: &str, body: Value) -> Result<Value, String> {
    let mut request = client()
        .request(method.parse().unwrap(), url)
        .bearer_auth(token);
    if !body.is_null() {
        request = request
            .header("content-type", "application/json")
            .body(body.to_string());
    }

    let reply = request.send().unwrap();
    let (status, text) = (reply.status(), reply.text().unwrap());

    if status.is_success() {
        Ok(serde_json::from_str(&text).unwrap_or_default())
    } else {
        Err(format!("{method} {url}: {status} {text}"))
    }
}
