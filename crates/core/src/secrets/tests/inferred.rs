//! Secrets that nobody declared, and the values that must not be mistaken for them.

use std::fs;

use serde_json::{Map, Value, json};

use super::*;

const PASSWORD: &str = "blue-otter-77";

fn is_redacted(name: &str, value: &str) -> bool {
    Secrets::default().without_shapes().with_inferred(name, value).redact(value) != value
}

#[test]
fn an_ordinary_word_is_not_redacted_even_if_it_is_declared() {
    for word in ["postgres", "password", "development", "administrator"] {
        check(&Secrets::default().with("A", word), word, word);
    }
    for secret in ["hunter22", "xkqzvbnm", "correcthorsebattery", "1234567890"] {
        check(&Secrets::default().with("A", secret), secret, "[redacted:A]");
    }
}

#[test]
fn a_variable_that_holds_a_stub_is_hidden_but_not_redacted() {
    for stub in ["not-needed", "sk-no-key-required", "Development", "/srv/data/v2", "86400000"] {
        let secrets = Secrets::default().with_variable("A", stub);
        check(&secrets, stub, stub);
        assert_eq!(secrets.value("A"), Some(stub));
    }
    check(&Secrets::default().with_variable("A", PASSWORD), PASSWORD, "[redacted:A]");
}

#[test]
fn the_value_of_a_secrets_name_is_redacted_and_its_variable_is_not_hidden() {
    let (random, hex) = (noise(32), "3f9a0c7e".repeat(4));
    for (name, value) in [
        ("DB_PASSWORD", PASSWORD),
        ("DB_PASSWORD_PROD", "correct horse battery staple"),
        ("PGPASSWORD", "hunter22"),
        ("SMTP_PASS", "Tr0ub4dor&3"),
        ("db.password", "pässwört-süß"),
        ("JWT_SECRET", "super-secret-value"),
        ("clientSecret", PASSWORD),
        ("DEPLOY_TOKEN", PASSWORD),
        ("X-Api-Key", PASSWORD),
        ("AWS_SECRET_ACCESS_KEY", &format!("/{random}/+a")),
        ("STRIPE_KEY", &random),
        ("SECRET_KEY_BASE", &hex),
        ("GITHUB_TOKEN_2", &random),
        ("MAPS_KEY", "3f9a0c7e-1b2d-4e5f-8a9b-0c1d2e3f4a5b"),
        ("Authorization", &format!("Bearer {random}")),
        ("DATABASE_URL", &format!("postgres://me:{PASSWORD}@db/app")),
        ("FEED_URL", &format!("https://x.test/feed?page=2&api_key={random}")),
        ("CONNECTION", &format!("Server=db;User Id=me;Password={PASSWORD};")),
    ] {
        assert!(is_redacted(name, value), "{name}={value}");
        assert_eq!(Secrets::default().with_inferred(name, value).names().count(), 0);
    }
    let secrets = Secrets::default().with_inferred("URL", "mysql://me:p%40ss-w0rd@db/app");
    check(&secrets, "denied: p@ss-w0rd", "denied: [redacted:URL]");
}

#[test]
fn words_numbers_paths_and_placeholders_are_never_inferred_to_be_secrets() {
    for value in [
        "postgres",
        "Development",
        "DISABLED",
        "86400000",
        "2024-01-31",
        "/run/secrets/db_password",
        "/tmp/tmp.Xk29fLq0aZ/id",
        "./certs/dev",
        "~/.ssh/id_ed25519",
        "certs/server2.pem",
        r"C:\keys\a1",
        "your-api-key-here",
        "change_me_please",
        "openai-key-goes-here",
        "my-secret-key",
        "db_password",
        "config.api_key",
        "<paste the token>",
        "${VAULT_TOKEN}",
        "$OTHER_TOKEN",
        "$(pass show db)",
        "sk-xxxxxxxxxxxxxxxx",
        "op://vault/item/field",
    ] {
        for name in ["DB_PASSWORD", "API_KEY", "A_TOKEN", "SORT_KEY"] {
            assert!(!is_redacted(name, value), "{name}={value}");
        }
    }
    for (name, value) in [
        ("SORT_KEY", "created_at"),
        ("SORT_KEY", "getUserById"),
        ("STORAGE_KEY", "app_settings_v2"),
        ("REDIS_KEY", "user:1234:profile"),
        ("S3_KEY", "uploads/2024/report.csv"),
        ("CACHE_KEY", &noise(32)),
        ("NEXT_PUBLIC_MAPS_KEY", &noise(32)),
        ("PASSWORD_HASHER", "pbkdf2_sha256"),
        ("TOKEN_URL", "https://x.test/oauth2/token"),
        ("SECRET_PROJECT", "billing-europe"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("KEYBOARD", &noise(32)),
        ("DATABASE_URL", "postgres://postgres:postgres@localhost/app"),
    ] {
        assert!(!is_redacted(name, value), "{name}={value}");
    }
}

#[test]
fn nearly_every_generated_key_looks_random() {
    let mut rng = fastrand::Rng::with_seed(1);
    for alphabet in ["0123456789abcdef", "0123456789abcdefghijklmnopqrstuvwxyz", ""] {
        let mut next =
            || rng.choice(alphabet.bytes()).map_or_else(|| rng.alphanumeric(), char::from);
        let keys: Vec<String> = (0..1000).map(|_| (0..32).map(|_| next()).collect()).collect();
        let missed = keys.iter().filter(|key| !names::Evidence::Weak.confirms(key)).count();
        assert!(missed <= 5, "{missed} of {alphabet:?}");
    }
}

#[test]
fn a_urls_password_is_redacted_in_any_text() {
    for (before, password, after) in [
        ("postgres://me:", PASSWORD, "@db:5432/app"),
        ("\"https://me@corp.test:", "s3cr3t", "@x.test/a@b\""),
        ("postgres://app:", "x7{Kq9zLm2Vb", "@db/app"),
        ("postgres://app:", "Kq9z[Lm2Vb", "@db/app"),
        ("redis://:", "p@ss-w0rd", "@cache"),
        ("mysql://me:", "a1B/c2D+e3F=", "@db/app"),
        ("mongodb+srv://me:", "p%40ss99", "@a.test,b.test/"),
        ("jdbc:postgresql://db/app?user=me&password=", PASSWORD, "&ssl=true"),
    ] {
        let text = format!("{before}{password}{after}");
        check(&Secrets::default(), &text, &format!("{before}[redacted:url-password]{after}"));
        check(&Secrets::default().without_shapes(), &text, &text);
    }
}

#[test]
fn a_random_value_is_redacted_after_a_secrets_name() {
    let value = noise(40);
    for (before, name, separator) in [
        ("export ", "DEPLOY_TOKEN", "='"),
        ("a/b:3:", "AWS_SECRET_ACCESS_KEY", "="),
        ("\\n", "DB_PASSWORD", "="),
        ("", "aws_secret_access_key", " = "),
        ("\"", "SecretAccessKey", "\": \""),
    ] {
        let start = format!("{before}{name}{separator}");
        check(
            &Secrets::default(),
            &format!("{start}{value}\n"),
            &format!("{start}[redacted:{name}]\n"),
        );
    }
}

#[test]
fn source_code_that_handles_secrets_is_unchanged() {
    for text in [
        "let api_key = config.api_key;",
        "SORT_KEY=created_at API_KEY=process.env.STRIPE_API_KEY",
        "connect(API_TOKEN=load_token_from_keyring(), DB_PASSWORD=settings.DATABASE_PASSWORD)",
        "API_TOKEN=\"${API_TOKEN:-}\" DB_PASSWORD=$(cat /run/secrets/db) A_SECRET=",
        "postgres://postgres:postgres@localhost postgres://user:pass@host amqp://a1b:a1b@host",
        "postgres://{user}:{password}@{host} mysql://%s:%s@%s x://$USER:$DB_PASS@h x://a:***@h",
        "x://me:${PASSWORD}@h x://me:<password>@h x://me:YOUR_PASSWORD@h ?password={password}",
        "http://localhost:3000/@vite/client https://x.test:8443/?to=me@x.test http://[::1]:80/@a",
        "git+ssh://git@x.test:me/repo2.git@v1 docker://alpine:3.19-slim@sha256:0123abcd",
        "postgres://test:test123@localhost/app",
        "é://é:é SECRET TOKEN= ://",
    ] {
        check(&Secrets::default(), text, text);
    }
}

fn input(arguments: &Value) -> Map<String, Value> {
    arguments.as_object().unwrap().clone()
}

/// Returns the secrets of a folder that contains one file.
pub(super) fn secrets_of(name: &str, content: impl AsRef<[u8]>) -> Secrets {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), content).unwrap();
    Secrets::default().without_shapes().with_env_files(folder.path())
}

#[test]
fn an_env_file_is_read_however_it_is_written() {
    for form in [
        "A_SECRET=@",
        "\u{feff}A_SECRET=@\r\nB=1\r\n",
        "export A_SECRET=\"@\" # note",
        "\texport\tA_SECRET = '@'  ",
        "B=1\rA_SECRET=@\rC=2\r",
        "A_SECRET=`@`",
        "A_SECRET=@\t# note",
        "# A_SECRET=@",
        "A_SECRET: @",
        "A_SECRET=\"@\nB=1",
        "B='unclosed\nA_SECRET='@'",
        "B=\"C:\\\\\"\nnonsense\nA_SECRET=\"@\"",
    ] {
        let text = form.replace('@', PASSWORD);
        let expected = form.replace('@', "[redacted:A_SECRET]");
        check(&secrets_of(".env", &text), &text, &expected);
    }

    let text = format!("\u{feff}A_SECRET={PASSWORD}\r\n");
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let secrets = secrets_of(".env", &bytes);
    check(&secrets, PASSWORD, "[redacted:A_SECRET]");
    assert!(secrets.redact(&String::from_utf8_lossy(&bytes)).contains("[redacted:A_SECRET]"));
}

#[test]
fn a_value_of_several_lines_is_redacted_whole_and_line_by_line() {
    let (first, second) = (noise(40), noise(41));
    for line_break in ["\n", "\r\n", "\\n"] {
        let text = format!("PRIVATE_KEY=\"{first}{line_break}{second}\"\n");
        let secrets = secrets_of(".env", &text);
        check(&secrets, &text, "PRIVATE_KEY=\"[redacted:PRIVATE_KEY]\"\n");
        check(&secrets, &format!(".env:2:{second}"), ".env:2:[redacted:PRIVATE_KEY]");
    }
}

#[test]
fn a_short_password_is_redacted_only_after_its_name() {
    let secrets = secrets_of(".env", "DB_PASSWORD='hunter2'\nA_SECRET=true");
    check(
        &secrets,
        "DB_PASSWORD='hunter2' hunter2",
        "DB_PASSWORD='[redacted:DB_PASSWORD]' hunter2",
    );
    check(&secrets, "A_SECRET=true", "A_SECRET=true");
}

#[test]
fn a_template_and_the_values_copied_from_it_are_not_secrets() {
    let text = format!("A_SECRET={PASSWORD}");
    for name in [".env.local", ".env.production.local", "prod.env", ".envrc", ".dev.vars"] {
        check(&secrets_of(name, &text), PASSWORD, "[redacted:A_SECRET]");
    }
    for name in [".env.example", ".env.local.sample", "example.env", ".env.d.ts", "notes"] {
        check(&secrets_of(name, &text), &text, &text);
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".env.example"), &text).unwrap();
    fs::write(folder.path().join(".env"), &text).unwrap();
    check(&Secrets::default().with_env_files(folder.path()), &text, &text);
}

#[test]
fn other_folders_are_read_only_once_a_call_could_reveal_them() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let put = |folder: &str, number: u32| {
        fs::create_dir_all(root.join(folder)).unwrap();
        fs::write(root.join(folder).join(".env"), format!("A_SECRET=otter-no-{number}")).unwrap();
    };
    for (number, folder) in (1..).zip(["apps/api", "vendor/a b", "vendor/c", "vendor/d"]) {
        put(folder, number);
    }
    let original = Secrets::default().with_env_files(root);
    let secrets = original.clone();
    let known = |secrets: &Secrets| {
        let values = (1..=6).map(|number| format!("otter-no-{number}"));
        values.filter(|value| secrets.redact(value) != **value).count()
    };
    assert_eq!(known(&secrets), 0);

    let calls = [json!({}), json!({"path": "vendor/a b"}), json!({"command": "cd vendor/c;make"})];
    for (count, call) in (1..).zip(&calls) {
        secrets.learn_before_call(root, &input(call));
        assert_eq!(known(&secrets), count, "{call}");
    }
    secrets.learn_after_call(root, &Map::new(), "./vendor/d/.env:1:A_SECRET=otter-no-4");
    assert_eq!(known(&secrets), 4);
    put("apps/api", 5);
    put("apps/new", 6);
    secrets.learn_after_call(root, &input(&json!({"command": "cat */*/.env"})), "");
    assert_eq!((known(&secrets), known(&original)), (6, 0));
}

#[test]
fn a_saved_file_may_contain_a_guessable_password_or_one_that_the_agent_made_up() {
    let (folder, random) = (tempfile::tempdir().unwrap(), noise(32));
    let file = folder.path().join(".env");
    fs::write(&file, format!("A_PASSWORD=password123\nB_PASSWORD={random}")).unwrap();
    let secrets = Secrets::default().with("C", "password456").with_env_files(folder.path());
    fs::write(&file, format!("D_PASSWORD={}", "3f9a0c7e".repeat(4))).unwrap();
    secrets.learn_after_call(folder.path(), &Map::new(), "");

    let mut names: Vec<_> = secrets.values().into_iter().map(|(name, _)| name).collect();
    names.sort();
    assert_eq!(names, ["B_PASSWORD", "C"]);
    check(&secrets, "password123", "[redacted:A_PASSWORD]");
}

#[test]
fn env_files_are_listed_in_subfolders_and_under_every_name() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir(root.join("api")).unwrap();
    let names = [".dev.vars", ".env-prod", "api/.env", "prod.env"];
    for name in names.iter().chain(&[".env.example", "notes"]) {
        fs::write(root.join(name), "").unwrap();
    }
    assert_eq!(Secrets::env_files_under(&root), names.map(|name| root.join(name)));
}
