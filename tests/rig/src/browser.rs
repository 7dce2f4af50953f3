//! Headless Chromium, through WebDriver.

use std::{fs, os::unix::fs::MetadataExt, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    http,
    server::{Server, free_port},
    tools, wait_for,
};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    session: String,
    _driver: Server,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let ((chromium, driver), port, folder) = (tools::chromium()?, free_port()?, tempfile::tempdir()?.keep());
        // Through a pipe, the browser ends when its driver does.
        let flags = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update --disable-dev-shm-usage --hide-scrollbars";
        let mut flags: Vec<_> = flags.split(' ').map(str::to_owned).collect();
        flags.push(format!("--user-data-dir={}", folder.join("profile").display()));
        flags.extend((fs::metadata(&folder)?.uid() == 0).then(|| "--no-sandbox".into()));
        let _driver = Server::start(Command::new(driver).arg(format!("--port={port}")), &folder, port)?;
        let wanted = json!({
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), _driver };
        let opened = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session += &format!("/{}", opened["sessionId"].as_str().context("no session")?);
        browser.emulate(1280, false)?;
        Ok(browser)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        let mut reply = http::call(&self.session, &format!("POST {path}"), &body)?;
        ensure!(reply.status == 200, "{path}: {}", reply.body["value"]["message"]);
        Ok(reply.body["value"].take())
    }

    fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn emulate(&self, width: u32, is_dark: bool) -> Result<()> {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen)?;
        let scheme = json!({"name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" }});
        self.devtools("Emulation.setEmulatedMedia", json!({"features": [scheme]})).map(drop)
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).map(drop)
    }

    /// Of a JavaScript expression.
    pub fn value(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a person can read.
    pub fn text(&self) -> Result<String> {
        Ok(self.value("document.body.innerText")?.as_str().unwrap_or_default().to_owned())
    }

    pub fn sees(&self, words: &[&str]) -> Result<()> {
        let seen = wait_for(&format!("{words:?}"), || {
            self.text().map(|text| words.iter().all(|own| text.contains(own)).then_some(()))
        });
        seen.with_context(|| self.text().unwrap_or_default())
    }

    /// Tries until the element is there and can be used.
    fn on(&self, xpath: &str, action: &str, body: Value) -> Result<()> {
        let act = || {
            let found = self.post("/element", json!({"using": "xpath", "value": xpath}))?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).context("no element")?;
            self.post(&format!("/element/{id}/{action}"), body.clone())
        };
        wait_for(xpath, || Ok(act().ok())).map(drop).with_context(|| format!("{:?}\n{:?}", act(), self.text()))
    }

    /// A button, a link or a label by its text: in the dialog, while one is open.
    pub fn click(&self, label: &str) -> Result<()> {
        let kind = "self::button or self::a or self::label";
        let xpath = format!(
            "//*[{kind}][normalize-space()=\"{label}\"][ancestor::dialog[@open] or not(//dialog[@open] or ancestor::dialog)]"
        );
        self.on(&xpath, "click", json!({}))
    }

    /// Types in place of what a field has. For a file's field, the text is the path.
    pub fn fill(&self, xpath: &str, text: &str) -> Result<()> {
        const SELECT_ALL: &str = "\u{e009}a\u{e000}";
        self.on(
            xpath,
            "value",
            json!({"text": format!("{}{text}", if xpath.contains("'file'") { "" } else { SELECT_ALL })}),
        )
    }

    pub fn press(&self, key: &str) -> Result<()> {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})).map(drop)
    }

    /// Of the whole page, as PNG.
    pub fn screenshot(&self, file: &Path) -> Result<()> {
        let clip =
            self.value("{x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.scrollHeight}")?;
        let shot = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}))?;
        file.parent().into_iter().try_for_each(fs::create_dir_all)?;
        Ok(fs::write(file, BASE64_STANDARD.decode(shot["data"].as_str().context("no picture")?)?)?)
    }

    /// The errors of scripts and of the content security policy, since the last call.
    pub fn errors(&self) -> Result<Vec<Value>> {
        let log = self.post("/se/log", json!({"type": "browser"}))?;
        let is_error = |line: &&Value| line["level"] == "SEVERE" && line["source"] != "network";
        Ok(log.as_array().into_iter().flatten().filter(is_error).cloned().collect())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = http::call(&self.session, "DELETE ", &Value::Null);
    }
}
