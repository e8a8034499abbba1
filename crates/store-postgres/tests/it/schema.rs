//! Creating the schema, and sharing a database with an application.

use abide_store_postgres::{
    PoolOptions,
    deadpool_postgres::{Manager, Pool},
};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn sixteen_processes_can_start_on_a_store_that_does_not_exist() {
    if let Some(url) = child_url() {
        return create_tree(&open(&url).await, &fresh_name()).await;
    }
    let serializable = "&options=-c%20default_transaction_isolation=serializable";
    let url = Cluster::shared().fresh_url() + serializable;
    let test = "schema::sixteen_processes_can_start_on_a_store_that_does_not_exist";
    let children: Vec<_> = (0..16).map(|_| child(test, &url).spawn().unwrap()).collect();
    children.into_iter().for_each(assert_passes);
    assert_eq!(open(&url).await.trees(TreeQuery::default()).await.unwrap().items.len(), 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_killed_midway_leaves_nothing() {
    if let Some(url) = child_url() {
        return Store::migrate(&url).await.unwrap();
    }
    let cluster = Cluster::new("");
    cluster.sql(
        "CREATE FUNCTION stall() RETURNS event_trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(3600); END';
         CREATE EVENT TRIGGER stall ON ddl_command_end WHEN TAG IN ('CREATE PROCEDURE')
             EXECUTE FUNCTION stall()",
    );
    let url = url(cluster.port(), "abide");
    let test = "schema::a_migration_killed_midway_leaves_nothing";
    let mut migrator = child(test, &url).spawn().unwrap();
    let stalled =
        || cluster.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    wait_until("the tables are made but not the procedures", || stalled() == "1");
    migrator.kill().unwrap();
    migrator.wait().unwrap();
    cluster.end_backends();
    wait_until("its session has ended", || stalled() == "0");

    assert_eq!(cluster.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'abide'"), "0");
    cluster.sql("DROP EVENT TRIGGER stall");
    create_tree(&open(&url).await, "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_format_is_refused_untouched() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let url = url(cluster.port(), &schema);
    Store::migrate(&url).await.unwrap();
    cluster.sql(&format!("UPDATE {schema}.abide_store SET format = 2; DROP TABLE {schema}.blobs"));
    for result in [Store::migrate(&url).await, Store::connect(&url).await.map(drop)] {
        assert!(matches!(result, Err(StoreError::NewerFormat { found: 2, supported: 1, .. })));
    }
    let state = format!("SELECT format, to_regclass('{schema}.blobs') FROM {schema}.abide_store");
    assert_eq!(cluster.sql(&state), "2|");
}

/// Returns the SQL examples under one heading of the manual.
fn documented(heading: &str) -> Vec<&'static str> {
    let manual = include_str!("../../../../docs/reference/postgres.md");
    let section = manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```sql").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_without_ddl_rights_works_once_another_has_migrated() {
    let (cluster, name) = (Cluster::shared(), fresh_name());
    cluster.sql(&format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'"));
    let admin = url(cluster.port(), &name);
    let limited = format!("{admin}&user={name}");
    assert_contains(&refusal(&limited).await, "abide store migrate");
    Store::migrate(&admin).await.unwrap();
    assert_contains(&refusal(&limited).await, "grant");

    cluster.sql(&documented("Roles")[0].replace("abide", &name).replace("worker", &name));
    let store = open(&limited).await;
    let lease = own(&store, "t").await;
    store.commit(append(&lease, 0, "allowed").into()).await.unwrap();
    assert_eq!(texts(&store, "t").await, ["allowed"]);
    assert_eq!(store.check().await.unwrap(), []);
    store.reclaim().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_owner_of_an_empty_schema_needs_no_right_on_the_database() {
    let (cluster, name) = (Cluster::shared(), fresh_name());
    cluster.sql(&format!(
        "CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {name}"
    ));
    let store = open(&format!("{}&user={name}", url(cluster.port(), &name))).await;
    create_tree(&store, "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_applications_table_is_never_taken_over() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    cluster.sql(&format!("CREATE SCHEMA {schema} CREATE TABLE events (mine text)"));
    assert_contains(&refusal(&url(cluster.port(), &schema)).await, "its own schema");
    let tables = format!("SELECT tablename FROM pg_tables WHERE schemaname = '{schema}'");
    assert_eq!(cluster.sql(&tables), "events");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encoding_that_cannot_store_all_text_is_refused() {
    let cluster = Cluster::shared();
    assert_contains(&refusal(&cluster.fresh_database_url("ENCODING 'LATIN1'")).await, "'UTF8'");
    let ascii = cluster.fresh_database_url("ENCODING 'SQL_ASCII'");
    let store = open(&(ascii + "&schema=Größe-1")).await;
    let odd = "\0\x01é\u{2028}🦀";
    let lease = own(&store, odd).await;
    store.commit(append(&lease, 0, odd).into()).await.unwrap();
    store.commit(TreeCommit::new(odd.into()).with(event(odd, odd)).into()).await.unwrap();
    assert_eq!(texts(&store, odd).await, [odd, odd]);
    assert_eq!(store.check().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_shares_an_applications_pool_and_leaves_its_sessions_as_they_were() {
    let mut config = config(Cluster::shared().port());
    config.options("-c synchronous_commit=off");
    let manager = Manager::new(config, tokio_postgres::NoTls);
    let pool = Pool::builder(manager).max_size(1).build().unwrap();
    let settings = async || {
        let all = "SELECT string_agg(name || setting, ' ' ORDER BY name) FROM pg_settings
                   WHERE name NOT LIKE 'plpgsql%'";
        pool.get().await.unwrap().query_one(all, &[]).await.unwrap().get::<_, String>(0)
    };
    let before = settings().await;

    for prepare in [false, true] {
        let mut options = PoolOptions::default();
        options.schema = fresh_name();
        options.prepare = prepare;
        let store = Store::with_pool(pool.clone(), options).await.unwrap();
        let lease = own(&store, "t").await;
        store.commit(append(&lease, 0, "shared").into()).await.unwrap();
        assert_eq!(texts(&store, "t").await, ["shared"]);
    }
    assert_eq!(settings().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_queries_find_what_they_say() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let store = open(&url(cluster.port(), &schema)).await;
    let lease = own(&store, "my-tree").await;
    let queued = append(&lease, 0, "hello").with(Change::SetQueue(Some("default".into())));
    store.commit(queued.with(Change::SetDue(Some(Timestamp(1)))).into()).await.unwrap();
    let queries = documented("Queries");
    assert_eq!(queries.len(), 4);
    for query in queries {
        assert_contains(&cluster.sql(&query.replace("abide.", &format!("{schema}."))), "my-tree|");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manual_lists_every_column() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    Store::migrate(&url(cluster.port(), &schema)).await.unwrap();
    let tables = cluster.sql(&format!(
        "SELECT format('| `%s` | %s |', table_name,
                       string_agg(format('`%s`', column_name), ', ' ORDER BY ordinal_position))
         FROM information_schema.columns WHERE table_schema = '{schema}' GROUP BY table_name"
    ));
    assert_eq!(tables.lines().count(), 10);
    tables.lines().for_each(|row| {
        assert_contains(include_str!("../../../../docs/reference/postgres.md"), row)
    });
}
