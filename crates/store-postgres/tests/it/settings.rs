//! URLs, variables and passwords.

use std::{fs, os::unix::fs::PermissionsExt};

use abide_store_postgres::{display_url, local_paths, password};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn wrong_settings_get_one_line_that_says_what_to_do() {
    let cluster = Cluster::shared();
    let pooler = PgBouncer::new(cluster, 2);
    for url in [cluster.fresh_url(), pooler.fresh_url()] {
        for (setting, advice) in [
            (format!("password=not-{PASSWORD}"), "check the user and password"),
            ("user=nobody".into(), "check the user and password"),
            ("dbname=nothing".into(), "create the database"),
            ("options=-c%20nonsense=1".into(), "correct the URL"),
            ("sslmode=require".into(), "check sslmode"),
            ("sslmode=yes".into(), "sslmode (or PGSSLMODE) must be one of disable, allow"),
            ("sslmod=require".into(), "\"sslmod\" is not a parameter"),
            ("schema=a'b".into(), "is not a valid Postgres schema name"),
            ("pool_size=0".into(), "pool_size must be"),
            ("connect_timeout=soon".into(), "connect_timeout"),
        ] {
            assert_contains(&refusal(&format!("{url}&{setting}")).await, advice);
        }
    }
    let without = cluster.fresh_url().replace(&format!(":{PASSWORD}"), "") + "&passfile=/dev/null";
    assert_contains(&refusal(&without).await, "check the user and password");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_part_of_a_mistyped_password_is_shown() {
    let port = Cluster::shared().port();
    for url in [
        format!("postgres://me:zig/zag@127.0.0.1:{port}/db"),
        format!("postgres://me:zig?zag=1@127.0.0.1:{port}/db"),
        format!("postgres://127.0.0.1:{port}?zig=zag@127.0.0.1:{port}/db"),
        format!("postgres://me:z@zig/zag@127.0.0.1:{port}/db"),
        format!("postgres://me:zig%ffzag@127.0.0.1:{port}/db"),
        format!("postgres://127.0.0.1:{port}/db?password=zig&zag=1"),
        "postgres://me:zigzag/db".to_owned(),
        format!("host=127.0.0.1 port={port} password=zigzag"),
    ] {
        let shown = refusal(&url).await + &display_url(&url);
        assert!(!shown.contains("zig") && !shown.contains("zag"), "{shown}");
    }
}

#[test]
fn a_url_is_shown_without_its_password() {
    for (url, shown) in [
        ("postgresql://me:p%40ss@db:6432/app?schema=s&sslmode=require", "me@db:6432/app?schema=s"),
        ("postgres://me:p@ss@[::1]:1,other/app", "me@[::1]:1,other/app"),
        (" postgres:///app?host=/run/db&password=p%40ss\n", "%2Frun%2Fdb/app"),
    ] {
        assert_eq!(display_url(url), format!("postgres://{shown}"));
        assert_eq!(password(url).as_deref(), Some("p@ss"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn variables_and_the_password_file_fill_in_what_the_url_leaves_out() {
    if let Some(url) = child_url() {
        assert_eq!(password(&url).as_deref(), Some(PASSWORD));
        return create_tree(&open(&url).await, &fresh_name()).await;
    }
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let port = cluster.port().to_string();
    let home = tempfile::tempdir().unwrap();
    let run = |url: &str, variables: &[(&str, &str)]| {
        let test = "settings::variables_and_the_password_file_fill_in_what_the_url_leaves_out";
        let mut child = child(test, url);
        child.env("HOME", home.path()).envs([("PGHOST", "127.0.0.1"), ("PGPORT", &port)]);
        child.envs([("PGUSER", USER), ("PGDATABASE", "postgres")]).envs(variables.iter().copied());
        assert_passes(child.spawn().unwrap());
    };
    let (bare, full) = (format!("postgres://?schema={schema}"), url(cluster.port(), &schema));
    run(&bare, &[("PGPASSWORD", PASSWORD)]);
    run(&full, &[("PGPASSWORD", "wrong"), ("PGDATABASE", "wrong"), ("PGUSER", "wrong")]);

    let file = home.path().join(".pgpass");
    let lines =
        format!("# mine\r\n*:*:other:*:wrong\r\n127.0.0.1:{port}:*:{USER}:\\{PASSWORD}\r\n");
    fs::write(&file, lines).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    run(&bare, &[]);
    assert_eq!(cluster.sql(&format!("SELECT count(*) FROM {schema}.trees")), "3");

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    let passfile = file.display();
    assert_eq!(password(&format!("postgres://{USER}@127.0.0.1:{port}?passfile={passfile}")), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_connects_by_unix_socket_and_to_the_first_host_that_answers() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let (port, dir) = (cluster.port(), cluster.socket_dir().display().to_string());
    let encoded = dir.replace('/', "%2F");
    for (tree, url) in [
        ("a", format!("postgres://{USER}:{PASSWORD}@{encoded}:{port}/postgres?schema={schema}")),
        ("b", format!("{}&host={dir}&sslmode=verify-full", url(port, &schema))),
        ("c", format!("{}&host={dir}/missing,127.0.0.1", url(port, &schema))),
    ] {
        create_tree(&open(&url).await, tree).await;
    }
    assert_eq!(cluster.sql(&format!("SELECT count(*) FROM {schema}.trees")), "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn urls_that_psql_accepts_are_accepted() {
    let (cluster, name) = (Cluster::shared(), format!("{}@example.com", fresh_name()));
    let parameters = [
        "target_session_attrs=primary&load_balance_hosts=random&connect_timeout=0",
        "keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3",
        "tcp_user_timeout=60000&gssencmode=disable&client_encoding=UTF8&sslcompression=0",
        "sslsni=0&sslcertmode=disable&requirepeer=postgres&max_protocol_version=latest",
        &format!("fallback_application_name={name}"),
    ];
    let _store = open(&format!("{}&{}", cluster.fresh_url(), parameters.join("&"))).await;
    let query =
        format!("SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = '{name}'");
    assert_eq!(cluster.sql(&query), "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_overrides_variables_and_the_url_overrides_the_service() {
    if let Some(url) = child_url() {
        assert_eq!(password(&url).as_deref(), Some(PASSWORD));
        assert!(local_paths(&url).iter().any(|path| path.ends_with(".pg_service.conf")));
        return create_tree(&open(&url).await, &fresh_name()).await;
    }
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let home = tempfile::tempdir().unwrap();
    let (file, port) = (home.path().join(".pg_service.conf"), cluster.port());
    let services = format!(
        "\u{feff}[other]\r\nnonsense\r\n\r\n[agents]\r\n# The team's.\r\n  host=127.0.0.1\r\n\
         port={port}\r\ndbname=postgres\r\nuser=wrong\r\npassword={PASSWORD}\r\n\
         [strict]\r\nsslmode=require\r\n[nested]\r\nservice=agents\r\n"
    );
    fs::write(&file, services).unwrap();
    let test = "settings::a_service_overrides_variables_and_the_url_overrides_the_service";
    let mut child = child(test, &format!("postgres://{USER}@?schema={schema}"));
    child.env("HOME", home.path()).envs([("PGSERVICE", "agents"), ("PGDATABASE", "wrong")]);
    assert_passes(child.spawn().unwrap());
    assert_eq!(cluster.sql(&format!("SELECT count(*) FROM {schema}.trees")), "1");

    for (service, problem) in [
        ("strict", "does not support TLS"),
        ("other", ".pg_service.conf:2 is not"),
        ("nested", ".pg_service.conf:14 is not"),
        ("missing", "no service file defines"),
        ("agents&servicefile=/missing", "cannot read /missing"),
    ] {
        let url =
            format!("{}&servicefile={}&service={service}", cluster.fresh_url(), file.display());
        assert_contains(&refusal(&url).await, problem);
    }
}
