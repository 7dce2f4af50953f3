//! The web page, in Chromium. Each view is left as a picture in `target/tmp/screenshots`.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::json;
use weir_rig::{
    browser::{Browser, ENTER, ESCAPE, TAB},
    kafka::Record,
    plugins,
};

use super::{Host, access::USERS, dedup, total, totals};
use crate::job::{Job, KAFKA};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

/// Also checks that it fits a narrow screen, and that no script has failed and no text has become markup.
fn picture(browser: &Browser, name: &str) -> Result<()> {
    for (width, is_dark, look) in [(380, true, "narrow"), (1280, false, "wide")] {
        browser.emulate(width, is_dark)?;
        browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("screenshots/{name}-{look}.png")))?;
        assert_eq!(browser.value("document.documentElement.scrollWidth")?, width, "{name}");
    }
    assert_eq!(browser.value("document.querySelectorAll('main img, dialog img').length")?, 0);
    assert_eq!(json!(browser.errors()?), json!([]));
    Ok(())
}

fn confirm(browser: &Browser, verb: &str, outcome: &str) -> Result<()> {
    browser.click(verb)?;
    browser.sees(&["Done", outcome])?;
    browser.click("Close")
}

#[test]
fn a_pipeline_is_created_fails_is_swapped_and_is_rolled_back_in_the_page() -> Result<()> {
    let (job, browser) = (Job::new(2, json!([]))?, Browser::start()?);
    fs::create_dir(job.path("own"))?;
    for name in ["misbehave.wasm", "running-total.wasm"] {
        fs::copy(plugins::for_tests().join(name), job.path("own").join(name))?;
    }
    let (host, Job { name, input, output, .. }) = (Host::start(&job, &["--plugins=own"])?, &job);
    browser.open(&host.url)?;
    browser.sees(&["no pipelines yet"])?;

    let file = format!(
        "name: {name}\nsource:\n  topics: [{input}]\noperators:\n  - id: risky\n    plugin: misbehave\n  - id: total\n    \
         plugin: running-total\n    key: k\n    config: {{ttl: forever}}\nsinks:\n  - kafka: {{topic: {output}}}\n\
         checkpoint: {{interval: 50ms}}\n"
    );
    browser.click("New pipeline")?;
    browser.fill("//textarea", &file.replace("key: k", "kee: k"))?;
    browser.click("Review the plan")?;
    browser.sees(&["did you mean key"])?;
    assert_eq!(browser.value("document.querySelector('.wrong span').textContent")?, "    kee: k");
    picture(&browser, "mistake")?;
    browser.fill("//textarea", &file)?;
    browser.click("Review the plan")?;
    browser.sees(&["Add total: running-total"])?;
    picture(&browser, "plan")?;
    assert_eq!(host.get("/pipelines")?, json!([]));
    confirm(&browser, "Apply", "was created")?;
    browser.sees(&["Running", "No record has come"])?;

    let order = json!({"k": 1, "amount": 5});
    job.write(0, [order.clone(), json!({"do": "panic"}), order.clone()])?;
    browser.sees(&["It has failed", "asked to panic"])?;
    picture(&browser, "failed")?;
    browser.click("Pipelines")?;
    browser.sees(&["1 of 1 needs attention", "The plugin misbehave"])?;
    picture(&browser, "list")?;
    browser.click(name)?;
    browser.click("Skip that record")?;
    browser.sees(&[&format!("{input}:0@1")])?;
    confirm(&browser, "Skip and resume", "is running")?;
    host.catch_up(&job)?;

    fs::write(job.path("running-total.wasm"), fs::read(plugins::for_tests().join("running-total-v2.wasm"))?)?;
    browser.click("Plugins")?;
    browser.fill("//input[@type='file']", &job.path("running-total.wasm").to_string_lossy())?;
    confirm(&browser, "Upload", "is on the host")?;
    browser.sees(&["running-total@0.2.0"])?;
    picture(&browser, "plugins")?;
    browser.open(&format!("{}/ui/#/pipelines/{name}", host.url))?;
    browser.sees(&["another version of a plugin"])?;
    browser.click("Swap")?;
    browser.sees(&["migrated from version 1 to 2"])?;
    confirm(&browser, "Swap", "with a pause of")?;
    job.write(0, [&order])?;
    host.catch_up(&job)?;

    browser.click("Roll back")?;
    browser.sees(&["It was refused", "holds state"])?;
    picture(&browser, "refused")?;
    browser.click("Go back to that version's own state, and repeat the output since (--replay)")?;
    browser.sees(&["output since then is repeated"])?;
    confirm(&browser, "Roll back", "was restarted")?;
    job.write(0, [&order])?;
    host.catch_up(&job)?;
    assert_eq!(totals(&job)?, json!([5, 10, 15, 15, 20]));
    assert_eq!(
        Vec::from_iter(job.results()?.iter().map(|result| result.contains("v2"))),
        [false, false, true, false, false]
    );

    browser.click("Edit")?;
    browser.sees(&["Drop the state of total"])?;
    browser.fill("//textarea", &file.replace("50ms", "60ms"))?;
    browser.click("Review the plan")?;
    browser.sees(&["Change checkpoint"])?;
    confirm(&browser, "Apply", "was restarted")?;
    drop(host);
    browser.sees(&["The host does not answer"])
}

#[test]
fn every_view_shows_text_as_text_and_is_reached_by_keyboard_after_signing_in() -> Result<()> {
    let (job, browser) = (Job::new(2, json!([dedup("id"), total()]))?, Browser::start()?);
    fs::write(job.path("users.yaml"), USERS)?;
    let host = Host::of(&job, job.weir().env("WEIR_USERS", "users.yaml"))?;
    host.apply(&job, &["--token=token-of-deploy"])?;
    let sign_in = |name: &str, secret: &str| {
        browser.fill("//input[@name='name']", name)?;
        browser.fill("//input[@name='secret']", &format!("{secret}{ENTER}"))
    };
    browser.open(&format!("{}/ui/#/pipelines/{}/records", host.url, job.name))?;
    sign_in("ada", "a guess")?;
    browser.sees(&["These credentials are wrong"])?;
    picture(&browser, "sign-in")?;
    sign_in("ada", "pässword: of ada")?;
    browser.sees(&["Waiting for a record"])?;
    let order = |id: u32| Record {
        key: Some(MARKUP.into()),
        ..Record::new(0, json!({"id": id / 2, "k": MARKUP, "amount": 5}))
    };
    KAFKA.write(&job.input, (0..3).map(order).chain([Record::new(1, MARKUP)]))?;
    browser.sees(&[MARKUP, r#""total":10"#, "Removed", "Dead letter"])?;
    picture(&browser, "records")?;

    let reach = |label: &str| {
        let has_focus = || anyhow::Ok(browser.value("document.activeElement.textContent")? == label);
        assert!((0..40).any(|_| browser.press(TAB).and_then(|()| has_focus()).unwrap_or(false)), "{label}");
        browser.press(ENTER)
    };
    reach("Savepoint")?;
    browser.sees(&["Copy the last checkpoint"])?;
    reach("Take savepoint")?;
    browser.sees(&["Done"])?;
    browser.press(ESCAPE)?;
    for (tab, words) in [
        ("Partitions", &["Holds the watermark back", &format!("{}:1", job.input)][..]),
        ("Checkpoints", &["Savepoint in", "Of that, new"]),
        ("Dead letters", &["decode", MARKUP]),
        ("Log", &["deploy", "/savepoints from 127.0.0.1", "is running"]),
        ("Overview", &["unique", "Sinks", "Watermark delay", "Checkpoint time"]),
    ] {
        reach(tab)?;
        browser.sees(words)?;
        picture(&browser, &tab.to_lowercase().replace(' ', "-"))?;
    }
    browser.click("Dead letters")?;
    browser.click("Replay")?;
    confirm(&browser, "Replay", "1 dead-letter")?;
    browser.click("Pause")?;
    confirm(&browser, "Pause", "is paused")?;
    browser.click("Resume")?;
    browser.sees(&["Done", "is running"])?;
    browser.click("Close")?;
    let elsewhere = "performance.getEntriesByType('resource').filter((own) => !own.name.startsWith(origin)).length";
    assert_eq!(browser.value(elsewhere)?, 0);

    browser.click("Sign out")?;
    sign_in("", "token-of-scraper")?;
    browser.sees(&["scraper, read-only", "View file"])?;
    assert!(!browser.text()?.contains("Roll back"));
    Ok(())
}
