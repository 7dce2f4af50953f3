//! `weir plugin`, in an empty folder outside the checkout.

use std::fs;

use anyhow::Result;
use weir_rig::{plugins, root, tools};

use crate::{Desk, Outcome, outcome, pipeline};

impl Desk {
    /// The desk is the plugin folder. Builds share their dependencies.
    fn author(&self, line: &str) -> Result<Outcome> {
        let mut weir = self.weir(&Vec::from_iter(line.split(' ')));
        tools::outside_cargo(&mut weir).env("WEIR_PLUGINS", ".").env_remove("WEIR_URL");
        outcome(weir.env("CARGO_TARGET_DIR", root().join("target/templates")))
    }

    fn says(&self, line: &str) -> Result<String> {
        let Outcome { succeeded, out, err } = self.author(line)?;
        assert!(succeeded, "{line}: {err}");
        Ok(out)
    }

    /// Goes from nothing to the template's expected output.
    fn follow_template(&self, template: &str) -> Result<()> {
        let name = format!("my-{template}");
        self.says(&format!("plugin new {name} --template {template}"))?;
        let tested = self.says(&format!("plugin test {name}"))?;
        assert_eq!(tested, format!("built {name}/{name}.wasm\nok       {name}\n"));
        self.says(&format!("plugin install {name}/{name}.wasm")).map(drop)
    }
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_new_plugin_builds_and_runs_and_a_mistake_in_it_is_explained() -> Result<()> {
    let desk = Desk::with(&[])?;
    desk.follow_template("state")?;
    let inspected = desk.says("plugin inspect my-state")?;
    assert!(inspected.contains("ttl (required)\n      How long a total outlives its last order."), "{inspected}");

    // An example is this template's next version.
    let mut upgrade = desk.weir(&["plugin", "test", "--from", "my-state.wasm", "--plugin"]);
    upgrade.arg(plugins::for_tests().join("totals.wasm")).arg(root().join("examples/plugins/totals"));
    let upgraded = outcome(&mut upgrade)?;
    assert!(upgraded.succeeded && upgraded.out.matches("ok ").count() == 2, "{upgraded:?}");

    let [guide, example] =
        ["docs/plugins.md", "examples/plugins/totals/src/lib.rs"].map(|file| fs::read_to_string(root().join(file)));
    assert!(guide?.contains(example?.split_once("\n\n").unwrap_or_default().1), "the guide shows this example");

    let file = desk.0.path().join("my-state/src/lib.rs");
    let source = fs::read_to_string(&file)?;
    for (right, wrong, advice) in [
        ("weir_sdk::export!(RunningTotal);", "", "End src/lib.rs with weir_sdk::export!"),
        (", config.ttl)", ")", "Ttl` is missing"),
    ] {
        fs::write(&file, source.replace(right, wrong))?;
        desk.author("plugin build my-state")?.assert_failed_with(&[advice]);
    }
    fs::write(
        &file,
        source.replace("amount: Decimal", "amount: i64").replace("&order.amount", "&order.amount.into()"),
    )?;
    let advice = ["expected a whole number of 64 bits, found 12.50", "a `Decimal` takes any number"];
    desk.author("plugin test my-state")?.assert_reports(false, &advice);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn every_template_gives_its_expected_output_and_passes_its_unit_test() -> Result<()> {
    let desk = Desk::with(&[])?;
    // The other test has the name `my-state` in the shared target folder.
    desk.says("plugin new my-total")?;
    ["transform", "timers", "lookup"].into_iter().try_for_each(|template| desk.follow_template(template))?;
    for name in ["my-total", "my-transform", "my-timers", "my-lookup"] {
        let mut cargo = std::process::Command::new("cargo");
        cargo.current_dir(desk.0.path().join(name)).env("CARGO_TARGET_DIR", root().join("target/templates"));
        let said = tools::run(tools::outside_cargo(&mut cargo).arg("test"))?;
        assert!(said.contains("1 passed") && !said.contains("warning"), "{said}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_made_or_built_is_refused_with_the_way_on() -> Result<()> {
    let desk = Desk::with(&[("notes.wasm", "text")])?;
    assert!(desk.says("plugin inspect transform")?.contains("      select\n          The only fields to keep"));
    desk.says("plugin new mine")?;
    for (line, advice) in [
        ("plugin new mine", "already has files"),
        ("plugin new 2Fast", "small letters"),
        ("plugin new weir_sdk", "has that name"),
        ("plugin build", "weir plugin new NAME"),
        ("plugin install notes.wasm", "notes.wasm: it is not a WebAssembly file"),
        ("plugin install mine", "expected a file NAME.wasm"),
        ("plugin inspect dedupe", "`dedup`"),
    ] {
        desk.author(line)?.assert_failed_with(&[advice]);
    }
    let mut with_no_compiler = desk.weir(&["plugin", "build", "mine"]);
    outcome(with_no_compiler.env("PATH", desk.0.path()))?
        .assert_failed_with(&["rustup target add wasm32-unknown-unknown"]);
    Ok(())
}

#[test]
fn versions_stand_side_by_side_and_a_pipeline_gets_the_highest_that_it_allows() -> Result<()> {
    let desk = Desk::with(&[])?;
    fs::create_dir(desk.0.path().join("new"))?;
    for version in ["1.2.0", "1.2.7", "1.3.0", "2.0.0", "1.2.3"] {
        fs::write(desk.0.path().join("new/total.wasm"), plugins::with_version("running-total", version)?)?;
        desk.says("plugin install new/total.wasm")?;
    }
    let check = |reference: &str| {
        let operator = format!("{{id: a, plugin: {reference}, key: k, config: {{ttl: 1d}}}}");
        fs::write(desk.0.path().join("p.yaml"), pipeline(&operator))?;
        desk.author("check p.yaml")
    };
    for (reference, version) in
        [("total", "1.2.3"), ("total@1.2", "1.2.7"), ("total@1", "1.3.0"), ("total@1.2.0", "1.2.0")]
    {
        assert!(check(reference)?.out.contains(&format!("a: total {version},")), "{reference}");
    }
    check("total@1.20")?.assert_failed_with(&[
        "p.yaml:4:",
        "no version 1.20",
        "only 1.2.0, 1.2.3, 1.2.7, 1.3.0, 2.0.0",
    ]);
    check("total@../x")?.assert_failed_with(&["p.yaml:4:", "such as totals@1.2"]);
    check("totl@1")?.assert_failed_with(&["`total`"]);
    let listed = desk.says("plugin list")?;
    assert_eq!(listed.lines().filter(|line| line.starts_with("total")).count(), 6, "{listed}");
    Ok(())
}
