//! The folders and stores that a pipeline may use.

use std::{
    path::{Component, PathBuf},
    sync::Arc,
};

use crate::{Fault, OrFault, Result, objects, store::folder_of};

/// By default, any.
#[derive(Clone, Default)]
pub struct Bounds(Option<Arc<Allowed>>);

struct Allowed {
    places: Vec<Place>,
    /// The flag that allows more.
    flag: &'static str,
}

enum Place {
    Local(PathBuf),
    /// A store's URL, and the path in it.
    Remote(String, PathBuf),
}

impl Bounds {
    /// These paths and URLs, and all below them.
    pub fn within(locations: impl IntoIterator<Item: AsRef<str>>, flag: &'static str) -> Result<Self> {
        let places = locations.into_iter().map(|own| Place::of(own.as_ref()).or_fatal(flag)).collect::<Result<_>>()?;
        Ok(Self(Some(Arc::new(Allowed { places, flag }))))
    }

    /// The refusal is the same whether or not something is there.
    pub fn check(&self, location: &str) -> Result<()> {
        let Some(Allowed { places, flag }) = self.0.as_deref() else { return Ok(()) };
        let is_allowed = Place::of(location).is_ok_and(|place| places.iter().any(|allowed| allowed.holds(&place)));
        let refusal =
            || Fault::fatal(format_args!("the host does not allow {location}: start it with {flag} for that"));
        is_allowed.then_some(()).ok_or_else(refusal)
    }
}

impl Place {
    fn of(location: &str) -> Result<Self> {
        let (url, path) = match objects::remote(location) {
            Some((url, path)) => (Some(url.to_lowercase().replacen("s3a:", "s3:", 1)), path.into()),
            None => (None, std::path::absolute(folder_of(location)?).or_fatal(location)?),
        };
        // Links are followed as far as the path exists.
        let existing = path.ancestors().filter(|_| url.is_none()).find(|part| part.symlink_metadata().is_ok());
        let rest = path.strip_prefix(existing.unwrap_or("".as_ref())).expect("it is an ancestor");
        if rest.components().any(|part| part == Component::ParentDir) {
            return Err(Fault::fatal(format_args!("{location} has a `..` in it")));
        }
        Ok(match (url, existing) {
            (None, Some(existing)) => Self::Local(existing.canonicalize().or_fatal(location)?.join(rest)),
            (url, _) => Self::Remote(url.unwrap_or_default(), path),
        })
    }

    fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local(own), Self::Local(path)) => path.starts_with(own),
            (Self::Remote(own_url, own), Self::Remote(url, path)) => url == own_url && path.starts_with(own),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_and_no_link_leads_outside() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| format!("{}/{path}", top.path().display());
        std::fs::create_dir(at("lake")).unwrap();
        std::os::unix::fs::symlink(top.path(), at("lake/out")).unwrap();
        std::os::unix::fs::symlink(at("not-yet"), at("lake/dangling")).unwrap();
        let bounds = Bounds::within([&at("lake/"), "s3://bucket/lake", "s3://whole"], "--allow").unwrap();
        let url = format!("file://{}", at("lake/a"));
        for inside in [&at("lake"), &at("lake/./a/b"), &url, "s3a://bucket/lake/a", "s3://whole/a", "s3://whole"] {
            assert_eq!(bounds.check(inside), Ok(()));
        }
        let local = ["lake2", "lake/..", "lake/new/../../a", "lake/out/a", "lake/dangling"].map(at);
        let remote = ["s3://bucket/lake2", "s3://bucket", "s3://bucket/lake/../a", "s3://whole2/a", "gs://bucket/lake"];
        let escaped = format!("file://{}", at("lake/%2e%2e/a"));
        for outside in local.iter().map(|own| &**own).chain(remote).chain([&*escaped]) {
            assert!(bounds.check(outside).unwrap_err().to_string().contains("--allow"), "{outside}");
        }
    }
}
