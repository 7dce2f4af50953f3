//! Shares a cluster's tasks among its hosts: evenly, and moving as few as that takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// By their URLs, sorted.
    pub hosts: Vec<String>,
    /// By pipeline, the host of each task. That of the first also leads the pipeline.
    pub tasks: BTreeMap<String, Vec<String>>,
}

/// What one pipeline needs.
pub struct Demand<'a> {
    pub pipeline: &'a str,
    /// At least one.
    pub tasks: usize,
    /// Where its first task is, if it has not been assigned yet.
    pub home: &'a str,
}

impl Assignment {
    /// How many tasks a host has.
    pub fn load(&self, host: &str) -> usize {
        self.tasks.values().flatten().filter(|own| *own == host).count()
    }

    /// The next, for these hosts, of which there is at least one.
    pub fn next(&self, mut hosts: Vec<String>, demands: &[Demand]) -> Self {
        hosts.sort();
        hosts.dedup();
        let index = |host: &str| hosts.iter().position(|own| own == host);
        let kept = |demand: &Demand| -> Vec<Option<usize>> {
            let before = self.tasks.get(demand.pipeline);
            let of = |task: usize| {
                before.map_or((task == 0).then_some(demand.home), |all| all.get(task).map(String::as_str))
            };
            (0..demand.tasks).map(|task| of(task).and_then(index)).collect()
        };
        let (mut places, mut loads) = (Vec::from_iter(demands.iter().map(kept)), vec![0_usize; hosts.len()]);
        places.iter().flatten().flatten().for_each(|&host| loads[host] += 1);
        let count = |tasks: &[Option<usize>], host| tasks.iter().filter(|&&own| own == Some(host)).count();

        for tasks in &mut places {
            while let Some(homeless) = tasks.iter().position(Option::is_none) {
                let host =
                    (0..hosts.len()).min_by_key(|&host| (loads[host], count(tasks, host))).expect("there is a host");
                (tasks[homeless], loads[host]) = (Some(host), loads[host] + 1);
            }
        }
        while let Some((from, to)) = (0..hosts.len())
            .max_by_key(|&host| loads[host])
            .zip((0..hosts.len()).min_by_key(|&host| loads[host]))
            .filter(|&(from, to)| loads[from] > loads[to] + 1)
        {
            // That which is then best spread, and of its tasks the last, since the first leads.
            let movable = places.iter_mut().filter(|tasks| count(tasks, from) > 0);
            let tasks = movable.max_by_key(|tasks| count(tasks, from) as isize - count(tasks, to) as isize);
            let task = tasks.and_then(|tasks| tasks.iter_mut().rfind(|own| **own == Some(from)));
            *task.expect("it has the most") = Some(to);
            (loads[from], loads[to]) = (loads[from] - 1, loads[to] + 1);
        }
        let named = |tasks: Vec<Option<usize>>| tasks.into_iter().flatten().map(|host| hosts[host].clone()).collect();
        let tasks =
            demands.iter().map(|demand| demand.pipeline.to_owned()).zip(places.into_iter().map(named)).collect();
        Self { hosts, tasks }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

        /// A step is a host that comes, or goes if it is there.
        #[test]
        fn loads_stay_even_and_only_what_must_move_does(sizes in vec(1_usize..9, 1..6), steps in vec(1..7, 1..20)) {
            let names = Vec::from_iter((0..sizes.len()).map(|index| format!("pipeline-{index}")));
            let demands =
                Vec::from_iter(names.iter().zip(&sizes).map(|(pipeline, &tasks)| Demand { pipeline, tasks, home: "0" }));
            let mut before = Assignment::default().next(vec!["0".into()], &demands);
            for host in steps.iter().map(i32::to_string) {
                let mut hosts = before.hosts.clone();
                if hosts.extract_if(.., |own| *own == host).count() == 0 {
                    hosts.push(host.clone());
                }
                let after = before.next(hosts.clone(), &demands);
                let all = sizes.iter().sum::<usize>();
                let loads = Vec::from_iter(hosts.iter().map(|host| after.load(host)));
                prop_assert_eq!(loads.iter().sum::<usize>(), all);
                prop_assert!(loads.iter().all(|load| (all / hosts.len()..=all.div_ceil(hosts.len())).contains(load)));

                let places = before.tasks.values().flatten().zip(after.tasks.values().flatten());
                let least = if hosts.contains(&host) { all / hosts.len() } else { before.load(&host) };
                prop_assert_eq!(places.filter(|(old, new)| old != new).count(), least);
                prop_assert_eq!(&after.next(hosts, &demands), &after);
                before = after;
            }
        }
    }
}
