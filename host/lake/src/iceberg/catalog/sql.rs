//! The catalog that pyiceberg and Java's `JdbcCatalog` keep in a database: a row for each table, which names its metadata
//! file.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use iceberg::{
    MetadataLocation, TableCreation, TableRequirement,
    spec::{TableMetadata, TableMetadataBuildResult, TableMetadataBuilder},
    table::Table,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{AnyConnection, Connection, Row, any::AnyQueryResult, any::AnyRow};
use weir_core::table::TableSink;
use weir_io::{OrFault, Result};

use super::{Catalog, settings::Database};
use crate::warehouse::{Sorted, Warehouse};

const TIMEOUT: Duration = Duration::from_secs(20);
/// The last is the one that is looked for.
const SET_UP: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (catalog_name VARCHAR(255) NOT NULL, \
     namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000), \
     PRIMARY KEY (catalog_name, namespace, property_key))",
    "CREATE TABLE IF NOT EXISTS iceberg_tables (catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, \
     table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), \
     iceberg_type VARCHAR(5), PRIMARY KEY (catalog_name, table_namespace, table_name))",
];
const FIND_IN_SQLITE: &str = "SELECT 1 FROM sqlite_master WHERE name = 'iceberg_tables'";
const FIND_IN_POSTGRES: &str = "SELECT 1 WHERE to_regclass('iceberg_tables') IS NOT NULL";
/// In each of these, `$1` is the catalog and `$2` the namespace.
const LOAD: &str =
    "SELECT metadata_location FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
const NAMESPACE_LOCATION: &str = "SELECT property_value FROM iceberg_namespace_properties \
    WHERE catalog_name = $1 AND namespace = $2 AND property_key = 'location'";
const ADD_NAMESPACE: &str = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) \
    VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
const ADD_TABLE: &str = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) \
    VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
const SWAP: &str = "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5 \
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5";

type Query = sqlx::query::Query<'static, sqlx::Any, sqlx::any::AnyArguments>;

pub struct Sql {
    sink: TableSink,
    url: String,
    /// SQLite's.
    file: Option<PathBuf>,
    /// For messages. It has no password.
    name: String,
    root: String,
    warehouse: Warehouse,
    /// So that metadata which has not changed is not read again.
    known: Option<Table>,
}

impl Sql {
    /// Nothing is written until a table is created.
    pub fn new(sink: &TableSink, database: Database, root: String, files: &Warehouse) -> Self {
        sqlx::any::install_default_drivers();
        let (url, name, file) = match database {
            Database::Sqlite(file) => {
                let name = file.display().to_string();
                (format!("sqlite:{}?mode=rwc", utf8_percent_encode(&name, NON_ALPHANUMERIC)), name, Some(file))
            }
            Database::Postgres(url) => {
                (url.to_string(), url[url::Position::BeforeHost..url::Position::AfterPath].into(), None)
            }
        };
        let (name, warehouse) = (format!("the catalog {name}"), files.with(&sink.catalog));
        Self { sink: sink.clone(), url, file, name, root, warehouse, known: None }
    }

    async fn is_set_up(&self) -> Result<bool> {
        let find = match &self.file {
            Some(file) if !file.try_exists().or_fatal(&self.name)? => return Ok(false),
            Some(_) => FIND_IN_SQLITE,
            None => FIND_IN_POSTGRES,
        };
        self.first_row(sqlx::query(find)).await.map(|row| row.is_some())
    }

    /// Only if that is needed, since a user who may write to its tables need not be allowed to create any.
    async fn set_up(&self) -> Result<()> {
        if self.is_set_up().await? {
            return Ok(());
        }
        self.file.iter().flat_map(|file| file.parent()).try_for_each(std::fs::create_dir_all).or_fatal(&self.name)?;
        for statement in SET_UP {
            // PostgreSQL fails one of two who create a table at once.
            if self.execute(sqlx::query(statement)).await.is_err() {
                self.execute(sqlx::query(statement)).await?;
            }
        }
        Ok(())
    }

    /// A new one each time: commits are far apart, and so none is ever found broken.
    async fn connection(&self) -> sqlx::Result<AnyConnection> {
        AnyConnection::connect(&self.url).await
    }

    fn query(&self, statement: &'static str, more: &[&str]) -> Query {
        let namespace = self.sink.namespace.join(".");
        let values = [self.sink.catalog_name(), &namespace].into_iter().chain(more.iter().copied());
        values.fold(sqlx::query(statement), |query, value| query.bind(value.to_owned()))
    }

    async fn select(&self, statement: &'static str, more: &[&str]) -> Result<Option<String>> {
        let row = self.first_row(self.query(statement, more)).await?;
        row.map_or(Ok(None), |row| row.try_get::<Option<String>, _>(0)).or_fatal(&self.name)
    }

    async fn first_row(&self, query: Query) -> Result<Option<AnyRow>> {
        let select = async {
            let mut connection = self.connection().await?;
            let row = query.fetch_optional(&mut connection).await;
            _ = connection.close().await;
            row
        };
        self.patiently(select).await
    }

    async fn execute(&self, query: Query) -> Result<AnyQueryResult> {
        let change = async {
            let mut connection = self.connection().await?;
            let changed = query.execute(&mut connection).await;
            _ = connection.close().await;
            changed
        };
        self.patiently(change).await
    }

    async fn patiently<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        match tokio::time::timeout(TIMEOUT, work).await.or_passing(&self.name)? {
            Err(sqlx::Error::Database(error)) if !may_pass(&error.code().unwrap_or_default()) => {
                Err(error).or_fatal(&self.name)
            }
            Err(error @ sqlx::Error::Configuration(_)) => Err(error).or_fatal(&self.name),
            outcome => outcome.or_passing(&self.name),
        }
    }

    fn remember(&mut self, metadata: TableMetadata, location: String) -> Result<Option<Table>> {
        self.known = Some(super::table(&self.sink, metadata, Some(location), &self.warehouse)?);
        Ok(self.known.clone())
    }
}

/// By PostgreSQL's five characters, or SQLite's number.
fn may_pass(code: &str) -> bool {
    const BUSY_LOCKED_IO_FULL: [u32; 4] = [5, 6, 10, 13];
    // A connection, a read-only standby, a conflict, resources, a lock, a shutdown.
    const CLASSES: [&str; 6] = ["08", "25", "40", "53", "55", "57"];
    match code.len() {
        5 => CLASSES.iter().any(|class| code.starts_with(class)),
        _ => code.parse().is_ok_and(|code: u32| BUSY_LOCKED_IO_FULL.contains(&(code & 0xff))),
    }
}

#[async_trait]
impl Catalog for Sql {
    async fn load(&mut self) -> Result<Option<Table>> {
        if !self.is_set_up().await? {
            return Ok(None);
        }
        let Some(location) = self.select(LOAD, &[&self.sink.name]).await? else { return Ok(None) };
        if self.known.as_ref().is_some_and(|known| known.metadata_location() == Some(&location)) {
            return Ok(self.known.clone());
        }
        let metadata = TableMetadata::read_from(&self.warehouse.io(), &location).await.sorted(&self.sink)?;
        self.remember(metadata, location)
    }

    async fn create(&mut self, mut table: TableCreation) -> Result<()> {
        self.set_up().await?;
        let sink = &self.sink;
        let folder = self.select(NAMESPACE_LOCATION, &[]).await?;
        let folder = folder.unwrap_or_else(|| format!("{}/{}", self.root, sink.namespace.join("/")));
        table.location = Some(format!("{}/{}", folder.trim_end_matches('/'), sink.name));
        let built = TableMetadataBuilder::from_table_creation(table).and_then(TableMetadataBuilder::build);
        let metadata = built.sorted(sink)?.metadata;
        let location = MetadataLocation::try_new_with_metadata(&metadata).sorted(sink)?;
        metadata.write_to(&self.warehouse.io(), &location).await.sorted(sink)?;
        self.execute(self.query(ADD_NAMESPACE, &[])).await?;
        self.execute(self.query(ADD_TABLE, &[&sink.name, &location.to_string()])).await.map(drop)
    }

    /// The swap holds only if nothing at all has changed, which is more than any requirement asks.
    async fn commit(
        &mut self,
        base: &Table,
        _: Vec<TableRequirement>,
        TableMetadataBuildResult { metadata, expired_metadata_logs, .. }: TableMetadataBuildResult,
    ) -> Result<Option<Table>> {
        let (sink, io, before) = (&self.sink, base.file_io(), base.metadata_location().unwrap_or_default());
        let next = |before: MetadataLocation| before.with_next_version().try_with_new_metadata(&metadata);
        // A table that was registered here can have a file of any name.
        let location = before.parse().map_or_else(|_| MetadataLocation::try_new_with_metadata(&metadata), next);
        let location = location.sorted(sink)?;
        metadata.write_to(io, &location).await.sorted(sink)?;
        let swap = self.query(SWAP, &[&sink.name, &location.to_string(), before]);
        if self.execute(swap).await?.rows_affected() == 0 {
            _ = io.delete(location.to_string()).await;
            return Ok(None);
        }
        if metadata.properties().get(crate::schema::DELETES_METADATA).is_some_and(|flag| flag == "true") {
            for expired in expired_metadata_logs {
                _ = io.delete(&expired.metadata_file).await;
            }
        }
        self.remember(metadata, location.to_string())
    }
}
