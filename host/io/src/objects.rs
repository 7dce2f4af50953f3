//! The object stores that state and tables can be in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::{
    ObjectStore, RetryConfig, StaticCredentialProvider,
    aws::{AmazonS3Builder, AwsCredential},
    azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
};

use crate::{Fault, OrFault, Result};

/// A store's URL, such as `s3://bucket`, and the path in it. None for a location on this machine.
pub fn remote(location: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = location.split_once("://").filter(|(scheme, _)| *scheme != "file")?;
    Some(location.split_at(scheme.len() + "://".len() + rest.find('/').unwrap_or(rest.len())))
}

/// `options` are under `object_store`'s keys, and win over its environment variables. It sends nothing yet.
pub fn connect(url: &str, options: &BTreeMap<&str, String>) -> Result<Arc<dyn ObjectStore>> {
    // The library's own three minutes would keep the reason for a wait from the pipeline's status.
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    macro_rules! configured {
        ($builder:expr) => {{
            // Plain HTTP is used only with an endpoint that asks for it.
            let all = [("allow_http", "true")].into_iter().chain(options.iter().map(|(key, value)| (*key, &**value)));
            let known = all.filter_map(|(key, value)| Some((key.parse().ok()?, value)));
            let builder = known.fold($builder, |builder, (key, value)| builder.with_config(key, value));
            Arc::new(builder.with_url(url).with_retry(retry).build().or_fatal(url)?)
        }};
    }
    Ok(match url.split_once("://").unwrap_or_default().0 {
        "s3" | "s3a" => configured!(s3(options)),
        "gs" => configured!(GoogleCloudStorageBuilder::from_env()),
        "az" | "abfs" | "abfss" => configured!(MicrosoftAzureBuilder::from_env()),
        "hdfs" | "viewfs" => Arc::new(HdfsObjectStoreBuilder::new().with_url(url).build().or_fatal(url)?),
        other => {
            return Err(Fault::fatal(format_args!(
                "Weir has no store for {other}://. It has folders, s3://, hdfs://, gs:// and abfss://"
            )));
        }
    })
}

/// Keys that are given must not be mixed with a session token from the environment.
fn s3(options: &BTreeMap<&str, String>) -> AmazonS3Builder {
    let (builder, option) = (AmazonS3Builder::from_env(), |key: &str| options.get(key).cloned());
    let Some((key_id, secret_key)) = option("aws_access_key_id").zip(option("aws_secret_access_key")) else {
        return builder;
    };
    let credential = AwsCredential { key_id, secret_key, token: option("aws_session_token") };
    builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
}
