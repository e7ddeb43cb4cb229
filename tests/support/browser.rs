//! A real Chromium, driven through WebDriver. It can resolve no name, so it reaches only loopback.

use serde_json::{Value, json};

use super::process::Process;
use super::site::Site;
use super::{ROOT, http, until};

pub const TAB: &str = "\u{e004}";
pub const RIGHT: &str = "\u{e014}";
pub const END: &str = "\u{e010}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    client: reqwest::blocking::Client,
    session: String,
    _driver: Process,
    site: Site,
}

impl Browser {
    pub fn start() -> Self {
        let site = Site::new();
        let driver = Process::start(site.program("chromedriver").arg("--port=0"));
        driver.until_it_says("started successfully on port");
        let said = driver.stdout();
        let port = said
            .rsplit_once("on port ")
            .unwrap()
            .1
            .split('.')
            .next()
            .unwrap();
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";
        let as_root = rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox");
        let args: Vec<_> = quiet
            .split_whitespace()
            .chain(as_root)
            .chain(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"])
            .collect();
        let mut browser = Self {
            client: http::client(),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            site,
        };
        let wanted =
            json!({ "goog:chromeOptions": { "args": args }, "unhandledPromptBehavior": "ignore" });
        let started = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn try_call(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let reply = self
            .client
            .post(format!("{}{path}", self.session))
            .body(body.to_string())
            .send()
            .unwrap();
        let is_ok = reply.status().is_success();
        let value = serde_json::from_str::<Value>(&reply.text().unwrap()).unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    pub fn call(&self, path: &str, body: Value) -> Value {
        self.try_call(path, &body)
            .unwrap_or_else(|error| panic!("{path} {body}: {}", error["message"]))
    }

    pub fn go(&self, url: &str) {
        self.call("/url", json!({ "url": url }));
    }

    /// A promise is waited for.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.call(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// Of all that match. It is empty while the browser is between two pages.
    pub fn text(&self, selector: &str) -> String {
        let script = "return [...document.querySelectorAll(arguments[0])].map(it => it.innerText ?? it.textContent).join('\\n')";
        let found = self.try_call(
            "/execute/sync",
            &json!({ "script": script, "args": [selector] }),
        );
        found
            .ok()
            .and_then(|text| text.as_str().map(String::from))
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn until_shown(&self, selector: &str, words: &str) {
        until(&format!("`{selector}` shows `{words}`"), || {
            self.text(selector).contains(words)
        });
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let find = || {
            self.try_call(
                "/element",
                &json!({ "using": "css selector", "value": selector }),
            )
        };
        until(&format!("the page has `{selector}`"), || find().is_ok());
        find()
            .unwrap()
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_str()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.call(
            &format!("/element/{}/click", self.element(selector)),
            json!({}),
        );
    }

    #[track_caller]
    pub fn write(&self, selector: &str, text: &str) {
        self.call(
            &format!("/element/{}/value", self.element(selector)),
            json!({ "text": text }),
        );
    }

    pub fn press(&self, key: &str) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        self.call(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": actions }] }),
        );
    }

    /// Two clicks on one spot, with time between them for the page to change.
    pub fn double_click(&self, selector: &str) {
        self.element(selector);
        let spot = self.eval(&format!("(({{ x, y }}) => ({{ x: x + 9, y: y + 9 }}))(document.querySelector('{selector}').getBoundingClientRect())"));
        for count in [1, 2] {
            for kind in ["mousePressed", "mouseReleased"] {
                let params = json!({ "type": kind, "x": spot["x"], "y": spot["y"], "button": "left", "clickCount": count });
                self.call(
                    "/goog/cdp/execute",
                    json!({ "cmd": "Input.dispatchMouseEvent", "params": params }),
                );
            }
            self.until_shown("#done", ".");
        }
    }

    pub fn be_a_phone(&self) {
        self.emulate(
            "setDeviceMetricsOverride",
            json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": true }),
        );
    }

    /// `scheme` is `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        self.emulate(
            "setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    /// The serious and critical faults that axe-core finds in the page.
    pub fn accessibility_faults(&self) -> Value {
        let axe = std::fs::read_to_string(format!(
            "{ROOT}/target/axe/node_modules/axe-core/axe.min.js"
        ))
        .expect("tests/run installs axe-core");
        let faults = "it.violations.filter(it => ['serious', 'critical'].includes(it.impact)).map(it => `${it.id}: ${it.nodes[0].html}`)";
        let script = format!("{axe}; return axe.run().then(it => {faults})");
        self.call("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Saves a picture of the whole page, if `LANEWAY_SCREENSHOTS` names a folder for it.
    pub fn screenshot(&self, name: &str) {
        let Ok(folder) = std::env::var("LANEWAY_SCREENSHOTS") else {
            return;
        };
        let clip = self.eval("{ x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1 }");
        let params = json!({ "captureBeyondViewport": true, "clip": clip });
        let shot = self.call(
            "/goog/cdp/execute",
            json!({ "cmd": "Page.captureScreenshot", "params": params }),
        );
        self.site.write("shot", shot["data"].as_str().unwrap());
        self.site
            .shell(&format!("base64 -d shot > {folder}/{name}.png"))
            .exits(0);
    }

    pub fn emulate(&self, what: &str, params: Value) {
        self.call(
            "/goog/cdp/execute",
            json!({ "cmd": format!("Emulation.{what}"), "params": params }),
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the page\n{}",
                laneway_model::text::clip(&self.text("body"), 3000)
            );
        }
        _ = self.client.delete(&self.session).send();
    }
}
