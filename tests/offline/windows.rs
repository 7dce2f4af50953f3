//! Every kind of window and aggregate on seeded random streams, beside DuckDB's SQL for the same.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::tools;

use crate::Desk;

const HOUR: i64 = 3_600_000;
/// Each result's name, and how Weir and DuckDB are asked for it.
const AGGREGATES: [(&str, &str, &str); 12] = [
    ("n", "count", "count(*)"),
    ("amounts", "count(amount)", "count(amount)"),
    ("total", "sum(amount)", "sum(amount)"),
    ("least", "min(amount)", "min(amount)"),
    ("mean", "avg(amount)", "avg(amount)"),
    ("names", "count(distinct name)", "count(distinct name)"),
    ("about", "approx_count_distinct(name)", "count(distinct name)"),
    ("earliest", "first(name)", "arg_min(name, t)"),
    ("latest", "last(amount)", "arg_max(amount, t)"),
    ("middle", "median(amount)", "quantile_cont(amount::double, 0.5)"),
    ("high", "percentile(amount, 0.93)", "quantile_cont(amount::double, 0.93)"),
    (
        "some",
        "max(amount) where name in ('n1', 'n2') or amount < 0",
        "max(amount) filter (name in ('n1', 'n2') or amount < 0)",
    ),
];

/// Each window's config, and a query that gives each record of `r` with the bounds `s` and `e` of each of its windows.
fn windows() -> Vec<(Value, String)> {
    let floor = |size: i64| format!("(floor(t / {size})::bigint * {size})");
    let local = |part: &str, length: &str, zone: &str| {
        let start = format!("date_trunc('{part}', timezone('{zone}', to_timestamp(t / 1000)))");
        let millis = |time: &str| format!("epoch_ms(timezone('{zone}', ({time})::timestamp))");
        format!("select *, {} s, {} e from r", millis(&start), millis(&format!("{start} + interval {length}")))
    };
    let (gap, day, step) = (30 * HOUR, 24 * HOUR, 6 * HOUR);
    vec![
        (json!({"tumbling": "1d"}), format!("select *, {} s, s + {day} e from r", floor(day))),
        (
            json!({"hopping": {"size": "1d", "every": "6h"}}),
            format!("select r.*, {} - back * {step} s, s + {day} e from r, range(4) b(back)", floor(step)),
        ),
        (
            json!({"cumulating": {"size": "1d", "every": "6h"}}),
            format!(
                "from (select r.*, {} s, s + steps * {step} e from r, range(1, 5) b(steps)) where t < e",
                floor(day)
            ),
        ),
        (
            json!({"cumulating": {"size": "1d", "every": "12h"}, "timezone": "Europe/Paris"}),
            format!(
                "{} union all from ({}) where t < e",
                local("day", "1 day", "Europe/Paris"),
                local("day", "12 hours", "Europe/Paris")
            ),
        ),
        (json!({"calendar": "week", "timezone": "America/New_York"}), local("week", "7 days", "America/New_York")),
        (
            json!({"calendar": "Month", "timezone": "Australia/Lord_Howe"}),
            local("month", "1 month", "Australia/Lord_Howe"),
        ),
        (json!({"calendar": "quarter"}), local("quarter", "3 months", "UTC")),
        (json!({"calendar": "year", "timezone": "Asia/Tokyo"}), local("year", "1 year", "Asia/Tokyo")),
        (
            json!({"session": "30h"}),
            format!(
                "select *, min(t) over same s, max(t) over same + {gap} e from (
                   select *, sum(opens) over (partition by k order by t) island from (
                     select *, coalesce(t - lag(t) over (partition by k order by t) >= {gap}, true)::int opens from r))
                 window same as (partition by k, island)"
            ),
        ),
    ]
}

/// About a year of records, up to two days out of order, at times that all differ.
fn stream(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let record = |index: i64| {
        let time = 1_730_000_000_000 + (index * 3 * HOUR + random.i64(0..48 * HOUR)) / 10_000 * 10_000 + index;
        let amount = (random.u8(..10) > 0).then(|| f64::from(random.i32(-500..5000)) / 100.0);
        let name = (random.u8(..10) > 0).then(|| format!("n{}", random.u8(..40)));
        format!(
            "{}\n",
            json!({"k": random.choice([Some("a"), Some("b"), Some("c"), None]), "t": time, "amount": amount, "name": name})
        )
    };
    (0..3000).map(record).collect()
}

fn sorted(lines: &str) -> Result<Vec<Value>> {
    let mut rows = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    rows.sort_by_key(|row| ["k", "window_start", "window_end"].map(|name| row[name].to_string()));
    Ok(rows)
}

#[test]
fn windows_and_aggregates_are_those_of_sql() -> Result<()> {
    let (desk, python) = (Desk::with(&[])?, tools::python_with("duckdb==2.0.1")?);
    let cases = windows().into_iter().flat_map(|window| [(window.clone(), Some("k")), (window, None)]);
    for (seed, ((mut config, placed), key)) in (1..).zip(cases) {
        config["aggregates"] = AGGREGATES.iter().map(|&(name, weir, _)| (name, weir)).collect();
        let pipeline = json!({
            "name": "p",
            "source": {"topics": "in", "time": {"field": "t", "delay": "3d"}},
            "operators": [{"id": "w", "plugin": "window", "key": key, "config": config}],
            "sinks": {"kafka": {"topic": "out"}},
            "shards": 2,
        });
        desk.write("p.yaml", &pipeline.to_string())?;
        desk.write("in.jsonl", &stream(seed))?;
        let ran = desk.run("try p.yaml in.jsonl --restore-every 97")?;
        assert!(ran.err.contains(" 0 dead letters"), "{config}: {}", ran.err);

        let results = AGGREGATES.map(|(name, _, sql)| format!("{sql} as \"{name}\"")).join(", ");
        let text =
            |time: &str| format!("rtrim(rtrim(strftime(epoch_ms({time}), '%Y-%m-%dT%H:%M:%S.%g'), '0'), '.') || 'Z'");
        let (group, start, end) = (key.unwrap_or("null"), text("s"), text("e"));
        let query = format!(
            "copy (with r as (select {group} k, t, amount, name from
                read_json('in.jsonl', columns = {{k: 'text', t: 'bigint', amount: 'decimal(9, 2)', name: 'text'}}))
             select k, {start} window_start, {end} window_end, {results} from ({placed}) group by k, s, e) to 'sql.json'"
        );
        let run = "import duckdb, sys; duckdb.connect(config={'autoinstall_known_extensions': False}).sql(sys.argv[1])";
        tools::run(Command::new(&python).current_dir(&desk.0).args(["-c", run, &query]))?;

        let (own, expected) = (sorted(&ran.out)?, sorted(&desk.read("sql.json")?)?);
        assert!(
            own.len() == expected.len() && !own.is_empty(),
            "{config}: {} results, not {}",
            own.len(),
            expected.len()
        );
        for (own, expected) in own.iter().zip(&expected) {
            for (name, wanted) in expected.as_object().into_iter().flatten() {
                let is_near = own[name].as_f64().zip(wanted.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-9);
                assert!(is_near || own[name] == *wanted, "{name} of {config}:\n{own}\n{expected}");
            }
        }
    }
    Ok(())
}
