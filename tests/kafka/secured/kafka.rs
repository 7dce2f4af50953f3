use std::{thread, time::Duration};

use anyhow::Result;
use serde_json::json;
use weir_rig::{
    secured::{Login, TOKEN_SECONDS},
    weir::Weir,
};

use super::{documented, survives};
use crate::job::{Job, KAFKA, Ledger, SECURED, assert_mentions};

pub fn least_acls(job: &Job) -> Vec<String> {
    documented("on TransactionalId", job)
}

pub fn acls_to_create(job: &Job) -> Vec<String> {
    documented("Create on Topic", job)
}

fn start(job: &Job, login: Login, more: &[&str]) -> Result<Weir> {
    Weir::start(job.command(more)?.args(SECURED.flags(login)?))
}

#[test]
fn output_is_exactly_once_over_sasl_and_tls_with_the_least_acls() -> Result<()> {
    let mut ledger = Ledger::new()?;
    KAFKA.allow(Login::Scram, [least_acls(&ledger.job), acls_to_create(&ledger.job)].concat())?;
    survives(&mut ledger, &SECURED.flags(Login::Scram)?, |_, _| Ok(()))
}

#[test]
fn a_password_a_certificate_or_a_token_logs_in_and_a_token_is_renewed() -> Result<()> {
    for login in [Login::Plain, Login::Certificate, Login::OAuth] {
        let job = Job::new(1, json!([]))?;
        KAFKA.allow(login, [least_acls(&job), acls_to_create(&job)].concat())?;
        let mut weir = start(&job, login, &[])?;
        job.write(0, [1])?;
        job.catch_up(&mut weir)?;
        if login == Login::OAuth {
            thread::sleep(Duration::from_secs(TOKEN_SECONDS as u64 + 1));
        }
        job.write(0, [2])?;
        job.catch_up(&mut weir)?;
        let log = weir.stop()?;
        assert_eq!(job.results()?, ["1", "2"], "{login:?}");
        assert!(!log.contains("open-sesame"), "{log}");
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn topics_that_exist_need_no_right_to_create_and_each_missing_acl_is_named() -> Result<()> {
    let model = Job::new(1, json!([]))?;
    let (least, all) = (least_acls(&model).len(), least_acls(&model).len() + acls_to_create(&model).len());
    for left_out in 0..=all {
        let job = Job::new(1, json!([]))?;
        job.write(0, [1])?;
        let mut acls = least_acls(&job);
        if (least..all).contains(&left_out) {
            acls.extend(acls_to_create(&job));
        } else {
            KAFKA.create_topic(&job.output, 1, &[])?;
            KAFKA.create_topic(&format!("{}.dlq", job.name), 1, &[])?;
            KAFKA.create_topic(&format!("weir.{}.commits", job.name), 1, &[("cleanup.policy", "compact")])?;
        }
        let missing = (left_out < all).then(|| acls.remove(left_out));
        KAFKA.allow(Login::Plain, acls)?;
        let doctor = Weir::start(
            job.weir().args(["doctor", "pipeline.yaml"]).args(job.command(&[]).and(SECURED.flags(Login::Plain))?),
        )?;
        let Some(missing) = missing else {
            doctor.succeeds()?;
            start(&job, Login::Plain, &["--until-end"])?.succeeds()?;
            assert_eq!(job.results()?, ["1"]);
            continue;
        };
        let named = format!("lacks the ACL {}", missing.trim_end_matches('*'));
        // Read and Write include Describe, and without that Weir gets no further.
        let is_hidden = missing.contains("Topic") && !missing.contains("commits");
        let named = if is_hidden { named.replace("Read", "Describe").replace("Write", "Describe") } else { named };
        assert_mentions(&doctor.fails()?, &[&named, "To mend it"]);
        // The commit topic is first read at the second start.
        let mut weir = start(&job, Login::Plain, &["--until-end"])?;
        if weir.wait()?.success() {
            weir = start(&job, Login::Plain, &["--until-end"])?;
        }
        assert_mentions(&weir.fails()?, &[&named]);
    }
    Ok(())
}
