//! A sink's `catalog`.

use std::path::PathBuf;

use url::Url;
use weir_core::{pipeline::Mistake, spelling, table::TableSink};
use weir_io::{bounds::Bounds, objects, store::folder_of};

use crate::warehouse;

const KEYS: [&str; 9] =
    ["type", "name", "uri", "warehouse", "prefix", "token", "credential", "scope", "oauth2-server-uri"];
/// pyiceberg's and Java's keys that change nothing here, so that their settings can be pasted.
const IGNORED: [&str; 6] =
    ["py-io-impl", "io-impl", "s3.path-style-access", "init_catalog_tables", "echo", "pool_pre_ping"];
pub const DEFAULT_WAREHOUSE: &str = "weir-lake";

pub enum Settings {
    Rest(Url),
    Sql { database: Database, warehouse: String },
}

pub enum Database {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Settings {
    pub fn read(sink: &TableSink, bounds: &Bounds) -> Result<Self, Mistake> {
        let known = || KEYS.into_iter().chain(warehouse::KEYS.map(|(key, _)| key));
        let is_known = |key: &str| key.starts_with("header.") || known().chain(IGNORED).any(|own| own == key);
        if let Some(key) = sink.catalog.keys().find(|key| !is_known(key)) {
            return Err(Mistake::new([key], spelling::unknown("key", key, known().chain(["header.NAME"]))));
        }
        let get = |key: &str| sink.catalog.get(key).map(|text| text.trim());
        let is_rest = match get("type") {
            None => get("uri").is_some_and(|uri| uri.starts_with("http")),
            Some(kind) if spelling::same_word(kind, "rest") => true,
            Some(kind) if spelling::same_word(kind, "sql") => false,
            Some(kind) => return Err(Mistake::new(["type"], spelling::unknown("type", kind, ["sql", "rest"]))),
        };
        let expected = |what: &str| Mistake::new(["uri"], format!("expected {what}"));
        if is_rest {
            let url = get("uri").and_then(|uri| Url::parse(uri).ok()).filter(|url| url.scheme().starts_with("http"));
            return url
                .map(Self::Rest)
                .ok_or_else(|| expected("the catalog's URL, such as https://lake.example/catalog"));
        }

        let warehouse = get("warehouse").unwrap_or(DEFAULT_WAREHOUSE).trim_end_matches('/');
        let local = || {
            let folder = folder_of(warehouse).map_err(|fault| fault.to_string());
            let folder = folder.and_then(|folder| std::path::absolute(folder).map_err(|why| why.to_string()));
            folder.map_err(|why| Mistake::new(["warehouse"], why))
        };
        let folder = objects::remote(warehouse).is_none().then(local).transpose()?;
        // SQLAlchemy's URLs, which may name a driver after a `+`.
        let uri = get("uri").map(|uri| uri.split_once("://").unwrap_or_default());
        let database = match uri.map(|(scheme, rest)| (scheme.split('+').next().unwrap_or_default(), rest)) {
            None => folder.as_ref().map(|folder| Database::Sqlite(folder.join("catalog.db"))),
            Some(("sqlite", rest)) => {
                let path = rest.strip_prefix('/').filter(|path| !["", ":memory:"].contains(path));
                path.and_then(|path| std::path::absolute(path).ok()).map(Database::Sqlite)
            }
            Some(("postgresql" | "postgres", _)) if get("warehouse").is_none() => {
                return Err(Mistake::new(["warehouse"], "the key `warehouse` is missing: say where tables' files go"));
            }
            Some(("postgresql" | "postgres", rest)) => {
                Url::parse(&format!("postgres://{rest}")).ok().map(Database::Postgres)
            }
            Some(_) => None,
        };
        let allow = |key, location: &str| bounds.check(location).map_err(|why| Mistake::new([key], why));
        allow("warehouse", warehouse)?;
        match &database {
            Some(Database::Sqlite(file)) => allow("uri", &file.to_string_lossy())?,
            Some(Database::Postgres(url)) => {
                let mut files = url
                    .query_pairs()
                    .filter(|(key, _)| key.ends_with("cert") || key.ends_with("key") || key == "ssl-ca");
                files.try_for_each(|(_, file)| allow("uri", &file))?;
            }
            None => {}
        }
        let examples = "the catalog's database, such as sqlite:///catalog.db or postgresql://USER:PASSWORD@HOST/NAME";
        Ok(Self::Sql {
            database: database.ok_or_else(|| expected(examples))?,
            warehouse: folder.map_or_else(|| warehouse.to_owned(), |folder| format!("file://{}", folder.display())),
        })
    }
}
