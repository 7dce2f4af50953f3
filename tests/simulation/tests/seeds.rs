use weir_simulation::{Plugins, simulate, simulate_all};

#[test]
fn hundreds_of_seeds_keep_every_promise() {
    let (report, errors) = simulate_all(0..300, 2, &Plugins::build().unwrap());
    assert!(errors.is_empty(), "{errors:#?}\nSee one with `./x simulate --replay SEED`");
    for kind in [
        "a host is killed with a request under way",
        "a host freezes before a request",
        "a reply is lost",
        "a request arrives after its sender gave up",
        "Redis loses its last writes",
        "a replaced host stops",
        "a plugin is swapped",
        "an upgrade fails its trial and falls back",
        "a host starts from a restore point",
        "a change of offsets commits",
        "the table commits",
        "a task's checkpoint commits",
        "a task moves to another host",
        "tasks swap a plugin",
        "the number of tasks is chosen anew",
    ] {
        assert!(report.counts.contains_key(kind), "in no run does this happen: {kind}");
    }
}

#[test]
fn a_seed_gives_the_same_run_again() {
    let plugins = Plugins::build().unwrap();
    for seed in 1000..1020 {
        assert_eq!(simulate(seed, &plugins).unwrap(), simulate(seed, &plugins).unwrap(), "seed {seed}");
    }
}
