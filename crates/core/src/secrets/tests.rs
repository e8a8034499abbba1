use super::*;

mod inferred;
mod sources;

/// Returns random-looking text. It is generated so that secret scanners find no key in this file.
fn noise(length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(length as u64);
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}

#[track_caller]
fn check(secrets: &Secrets, text: &str, expected: &str) {
    assert_eq!(secrets.redact(text), expected);
    assert!(matches!(secrets.redact(expected), Cow::Borrowed(_)), "changed again: {expected}");
}

#[test]
fn the_longest_secret_wins_and_overlaps_leave_nothing() {
    let secrets =
        Secrets::default().with("A", "abcd-efgh").with("B", "abcd-efghij").with("C", "ghij-klmnop");
    check(&secrets, "é abcd-efghij é", "é [redacted:B] é");
    check(&secrets, "<abcd-efghij-klmnop>", "<[redacted:B]>");
    check(&secrets, "abcd-efghabcd-efgh", "[redacted:A][redacted:A]");
    check(&Secrets::default().with("A", "a1a1a1a1"), "a1a1a1a1a1!", "[redacted:A]!");
}

#[test]
fn a_value_that_is_part_of_a_placeholder_does_not_corrupt_it() {
    let secrets = Secrets::default().with("db_password", "db_password").with("R", "redacted:");
    check(&secrets, "db_password redacted:", "[redacted:db_password] [redacted:R]");
}

#[test]
fn a_secret_cannot_pass_as_a_placeholder() {
    let secrets = Secrets::default().with("A", "abcd-efgh");
    assert!(!secrets.redact("[redacted:abcd-efgh]").contains("abcd-efgh"));
}

#[test]
fn a_short_value_is_left_in_text_but_its_name_is_still_hidden() {
    let secrets = Secrets::default().with("PIN", " 1234567 ").with("EMPTY", "");
    check(&secrets, " 1234567 ", " 1234567 ");
    assert_eq!(secrets.names().collect::<Vec<_>>(), ["EMPTY", "PIN"]);
    assert_eq!(format!("{secrets:?}"), r#"{"EMPTY", "PIN"}"#);
}

#[test]
fn a_long_value_is_found_in_megabytes_of_near_misses() {
    let value = format!("{}\n{}", noise(3_000), noise(2_000));
    let hay = format!("{} sk-sk-sk- -----BEGIN ", &value[..999]).repeat(2_000);
    let redacted =
        Secrets::default().with("PEM", &value).redact(&(hay.clone() + &value)).into_owned();
    assert!(redacted == hay + "[redacted:PEM]");
}

#[test]
fn a_secret_added_after_first_use_is_found() {
    let secrets = Secrets::default();
    check(&secrets, "abcd-efgh", "abcd-efgh");
    check(&secrets.with("A", "abcd-efgh"), "abcd-efgh", "[redacted:A]");
}

#[test]
fn a_value_is_found_trimmed_escaped_and_encoded() {
    let secrets = Secrets::default().with("P", " p@ss \"w/ö&rd\r\n");
    for encoded in [
        "p@ss \"w/ö&rd",
        r#"p@ss \"w/ö&rd"#,
        r#"p@ss \"w\/ö&rd"#,
        r#"p@ss \"w/\u00f6&rd"#,
        r#"p@ss \"w/ö\u0026rd"#,
        "p%40ss%20%22w%2F%C3%B6%26rd",
        "p%40ss%20%22w/%C3%B6%26rd",
        "p%40ss+%22w%2f%c3%b6%26rd",
    ] {
        check(&secrets, &format!("={encoded};"), "=[redacted:P];");
    }
    assert_eq!(secrets.value("P"), Some(" p@ss \"w/ö&rd\r\n"));
}

#[test]
fn keys_are_found_by_shape_unless_that_is_switched_off() {
    for (key, label) in [
        (format!("sk-ant-api03-{}", noise(95)), "anthropic-key"),
        (format!("sk-proj-{}", noise(120)), "api-key"),
        (format!("sk-{}", "3f9a0c7e".repeat(4)), "api-key"),
        (format!("AKIA{}", "Q7ZW".repeat(4)), "aws-key-id"),
        (format!("ABSK{}+/{}==", noise(60), noise(70)), "aws-bedrock-key"),
        (format!("ghp_{}", noise(36)), "github-token"),
        (format!("ghs_{}", noise(36)), "github-token"),
        (
            format!("ghs_15368_{}.{}-_{}.{}", noise(36), noise(99), noise(9), noise(86)),
            "github-token",
        ),
        (format!("github_pat_{}_{}", noise(22), noise(59)), "github-token"),
        (format!("glpat-{}", noise(20)), "gitlab-token"),
        (format!("glpat-{}.01.{}", noise(38), noise(9)), "gitlab-token"),
        (format!("glcbt-{}.{}.{}", noise(90), noise(200), noise(342)), "gitlab-token"),
        (format!("glrt-t1_{}.{}", noise(27), noise(9)), "gitlab-token"),
        (format!("AIza{}", noise(35)), "google-key"),
        (format!("AQ.{}", noise(50)), "google-key"),
        (format!("ya29.c.{}", noise(150)), "google-key"),
        (format!("GOCSPX-{}", noise(28)), "google-key"),
        (format!("hf_{}", noise(34)), "hugging-face-token"),
        (format!("npm_{}", noise(36)), "npm-token"),
        (format!("pypi-AgE{}-{}", noise(70), noise(90)), "pypi-token"),
        (format!("sk_org_live_{}", noise(99)), "stripe-key"),
        (format!("whsec_{}", noise(32)), "webhook-secret"),
        (format!("xoxp-{0}-{0}-{0}-{1}", "123456789012", "3f9a0c7e".repeat(4)), "slack-token"),
        (format!("xapp-1-A0123456789-1234567890123-{}", "3f9a0c7e".repeat(8)), "slack-token"),
        (format!("xoxe.xoxb-1-{}", noise(160)), "slack-token"),
        (format!("hooks.slack.com/services/T0123/B0456/{}", noise(24)), "slack-webhook"),
        (format!("xoxb-123456789012-1234567890123-{}", noise(24)), "slack-token"),
    ] {
        for before in ["", "KEY=", "鍵", "\\n", "%3D", "\x1b[1;31m"] {
            let text = format!("{before}{key}\".");
            check(&Secrets::default(), &text, &format!("{before}[redacted:{label}]\"."));
            check(&Secrets::default().without_shapes(), &text, &text);
        }
        check(&Secrets::default().with("MINE", &key), &key, "[redacted:MINE]");
        check(&Secrets::default(), &format!("{key}. So"), &format!("[redacted:{label}]. So"));
        let expected = format!("[redacted:A][redacted:{label}]");
        check(&Secrets::default().with("A", "abcd-efgh"), &format!("abcd-efgh{key}"), &expected);
    }
}

#[test]
fn ordinary_code_is_not_mistaken_for_a_key() {
    for text in [
        "sk-learn-is-a-library-with-a-very-long-name-2024".to_owned(),
        format!("task-{}", noise(40)),
        format!("ghp_{}", "x".repeat(36)),
        format!("AKIA{}EXAMPLE", "IOSFODNN7"),
        "npm_config_registry hf_hub_download sk-ant-... ASIAN".to_owned(),
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", noise(64)),
        "s.starts_with(\"-----BEGIN PRIVATE KEY-----\") && é(\"-----END PRIVATE KEY-----\")".into(),
    ] {
        check(&Secrets::default(), &text, &text);
    }
}

#[test]
fn a_whole_private_key_is_redacted_however_its_lines_are_formatted() {
    let name = "RSA PRIVATE KEY-----";
    let lines =
        [format!("-----BEGIN {name}"), noise(64), noise(64), noise(9), format!("-----END {name}")];
    for separator in ["\n", "\r\n", "\\n", "\n    12\t", "\nkeys/é.pem:3:"] {
        let text = format!("a {} b", lines.join(separator));
        check(&Secrets::default(), &text, "a [redacted:private-key] b");
    }
    check(
        &Secrets::default(),
        &format!("{}\n$", lines[..3].join("\n")),
        "[redacted:private-key]\n$",
    );
}

#[test]
fn only_well_formed_placeholders_count() {
    let text = "[redacted:] [redacted: a] [redacted:{name}] [redacted:[redacted:A_1] [redacted:é";
    assert_eq!(Secrets::placeholders(text).collect::<Vec<_>>(), ["[redacted:A_1]"]);
    for name in ["", "the store's pässword]", &"N".repeat(999)] {
        let redacted = Secrets::default().with(name, "abcd-efgh").redact("abcd-efgh");
        assert_eq!(Secrets::placeholders(&redacted).collect::<Vec<_>>(), [&*redacted]);
    }
}
