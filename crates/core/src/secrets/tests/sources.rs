//! A variable is treated the same, whether it is in a `.env` file or comes from elsewhere.

use super::{inferred::secrets_of, *};

fn from_each_source(name: &str, value: &str) -> [Secrets; 2] {
    [
        Secrets::default().without_shapes().with_inferred(name, value),
        secrets_of(".env", format!("{name}={value}")),
    ]
}

#[test]
fn a_weak_password_is_redacted_only_after_its_name() {
    for (name, password) in [
        ("A_TOKEN", "aiquohvaisha"),
        ("A_PASSWORD", "48151623420815"),
        ("A_PASSWORD", "MyAdminPassword"),
        ("A_PASSWORD", "supersecret"),
        ("A_PASSWORD", "hunter2"),
        ("A_PASSWORD", "red"),
        ("VAULT_KEY", "blue-otter-77"),
    ] {
        for secrets in from_each_source(name, password) {
            for form in ["#=@\n", "declare -x #=\"@\"", "#: @", r##"{"#":"@"}"##, "{'#': '@'}"] {
                let form = form.replace('#', name);
                let expected = form.replace('@', &format!("[redacted:{name}]"));
                check(&secrets, &form.replace('@', password), &expected);
            }
            check(&secrets, password, password);
        }
    }
    let line = "A_PASSWORD = `hunter2`";
    check(&secrets_of(".env", line), line, "A_PASSWORD = `[redacted:A_PASSWORD]`");
}

#[test]
fn a_known_urls_password_is_redacted_wherever_it_precedes_its_host() {
    for password in ["correcthorse", "x7{Kq9z}Lm2Vb", "4815"] {
        for secrets in from_each_source("URL", &format!("redis://:{password}@cache:6379")) {
            let text = format!("connecting to rediss://me:{password}@cache/0");
            check(&secrets, &text, "connecting to rediss://me:[redacted:URL]@cache/0");
            check(&secrets, password, password);
        }
    }
}

#[test]
fn a_password_that_contains_a_word_of_a_placeholder_is_redacted_anywhere() {
    for password in ["Winter-is-here-2024", "Climate-change-99", "mind-your-step-7"] {
        for secrets in from_each_source("A_PASSWORD", password) {
            check(&secrets, password, "[redacted:A_PASSWORD]");
        }
    }
}

#[test]
fn a_token_in_place_of_a_urls_user_name_is_redacted() {
    let token = "3f9a0c7e".repeat(4);
    for rest in ["@o1.x.test/1", ":@x.test", ":x-oauth-basic@x.test/a.git"] {
        for secrets in from_each_source("SENTRY_DSN", &format!("https://{token}{rest}")) {
            check(&secrets, &token, "[redacted:SENTRY_DSN]");
        }
    }
    for secrets in from_each_source("NEXT_PUBLIC_DSN", &format!("https://{token}@x.test/1")) {
        check(&secrets, &token, &token);
    }
}

#[test]
fn a_harmless_value_is_not_redacted_even_after_its_name() {
    for (name, value) in [
        ("POSTGRES_PASSWORD", "postgres"),
        ("A_SECRET", "development"),
        ("ADMIN_PASSWORD", "test1234"),
        ("DATABASE_URL", "postgres://postgres:postgres@db/app"),
        ("DATABASE_URL", "postgres://test:test123@localhost/app"),
        ("DATABASE_URL", "postgres://app:${DB_PASSWORD}@db/app"),
        ("REMOTE", "ssh://deployment-service-account@x.test/app"),
        ("CSRF_TOKEN", "X-CSRF-Token"),
        ("MAX_TOKEN", "4096"),
        ("PWD", "/home/me/app"),
        ("SORT_KEY", "created_at"),
        ("AUTH_PORT", "8080"),
        ("A_TOKEN", ""),
        ("A_TOKEN", "${OTHER}"),
    ] {
        let line = format!("{name}={value}");
        for secrets in from_each_source(name, value) {
            check(&secrets, &line, &line);
        }
    }
}
