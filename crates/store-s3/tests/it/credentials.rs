use std::fs;

use abide_store_s3::CredentialSources;
use tempfile::TempDir;

use crate::{
    mock::{Mock, empty_listing},
    support::*,
};

const CONFIG: &str = "
[default]
region = eu-west-1
[profile team] # a comment
region = eu-north-1 ; another
aws_access_key_id = OVERRIDDEN
services = own
endpoint_url = MOCK/profile
s3 =
  region = nested
[services own]
s3 =
  endpoint_url = MOCK/services
[profile web]
role_arn = arn:web
web_identity_token_file = TOKEN_FILE
[profile sso]
sso_session = company
[profile assumed]
role_arn = arn:other
source_profile = team
";

const CREDENTIALS: &str = "[team]\r\naws_access_key_id=TEAM\r\naws_secret_access_key = hunter2\r\n";

type Given<'a> = &'a [(&'a str, &'a str)];

/// A home folder with AWS's files, and a mock of every service that they or the defaults lead to.
struct Account {
    home: TempDir,
    mock: Mock,
}

impl Account {
    fn new() -> Self {
        let mock = Mock::start(|request| {
            let role = |id| {
                let rest =
                    r#""SecretAccessKey":"s","Token":"t","Expiration":"2999-01-01T00:00:00Z""#;
                (200, format!(r#"{{"AccessKeyId":"{id}",{rest}}}"#))
            };
            match request.split(' ').nth(1).unwrap() {
                "/latest/api/token" => (200, "session".to_owned()),
                "/latest/meta-data/iam/security-credentials/" => (200, "role".to_owned()),
                "/latest/meta-data/iam/security-credentials/role" => role("INSTANCE"),
                "/container" if request.contains("authorization: the-token") => role("CONTAINER"),
                path if path.contains("WebIdentityToken=the-token") => (200, WEB_IDENTITY.into()),
                path if path.contains("list-type") => empty_listing(),
                _ => (403, request.to_owned()),
            }
        });
        let account = Self { home: tempfile::tempdir().unwrap(), mock };
        fs::create_dir(account.home.path().join(".aws")).unwrap();
        for (path, text) in [
            (".aws/config", CONFIG),
            (".aws/credentials", CREDENTIALS),
            ("token", "the-token"),
            ("token-wrong", "hunter2"),
        ] {
            fs::write(account.home.path().join(path), account.expand(text)).unwrap();
        }
        account
    }

    fn expand(&self, text: &str) -> String {
        let token_file = self.home.path().join("token").display().to_string();
        text.replace("MOCK", &self.mock.url).replace("TOKEN_FILE", &token_file)
    }

    async fn open(&self, given: &[(&str, &str)]) -> Result<S3BlobStore> {
        let mut variables = vec![("HOME", self.home.path().display().to_string())];
        let mocked = ["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"];
        variables.extend(mocked.map(|name| (name, self.mock.url.clone())));
        variables.extend(given.iter().map(|(name, value)| (*name, self.expand(value))));
        open_with("s3://bucket", &variables, &Memory::new()).await
    }
}

const WEB_IDENTITY: &str = "<Response><AssumeRoleWithWebIdentityResult><Credentials>\
    <AccessKeyId>WEB</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
    <SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
    </Credentials></AssumeRoleWithWebIdentityResult></Response>";

#[tokio::test]
async fn each_source_of_settings_is_used_in_the_usual_order() {
    let keys = [("AWS_ACCESS_KEY_ID", "ENV"), ("AWS_SECRET_ACCESS_KEY", "s")];
    let team = ("AWS_PROFILE", "team");
    let container = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "MOCK/container");
    let web = [("AWS_WEB_IDENTITY_TOKEN_FILE", "TOKEN_FILE"), ("AWS_ROLE_ARN", "arn:web")];
    let cases: [(Given<'_>, &[&str]); 10] = [
        (&[keys[0], keys[1], team, ("AWS_REGION", "auto")], &["Credential=ENV/", "/auto/s3/"]),
        (&[keys[0], keys[1], ("AWS_SESSION_TOKEN", "abc")], &["x-amz-security-token: abc"]),
        (&[team, container, ("AWS_ACCESS_KEY_ID", " ")], &["Credential=TEAM/", "/eu-north-1/"]),
        (&[team, ("AWS_ENDPOINT_URL_S3", "MOCK/own/")], &["GET /own/bucket?"]),
        (&[team, ("AWS_ENDPOINT_URL", "")], &["GET /services/bucket?"]),
        (&[web[0], web[1], team], &["Credential=WEB/"]),
        (&[("AWS_PROFILE", "web")], &["Credential=WEB/", "/us-east-1/"]),
        (&[container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "the-token")], &["=CONTAINER/"]),
        (&[container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "TOKEN_FILE")], &["=CONTAINER/"]),
        (&[], &["Credential=INSTANCE/", "/eu-west-1/", "x-amz-security-token: t"]),
    ];
    for (variables, parts) in cases {
        let account = Account::new();
        account.open(variables).await.unwrap();
        let request = account.mock.requests().pop().unwrap();
        assert!(parts.iter().all(|part| request.contains(part)), "{variables:?}: {request}");
    }
}

#[tokio::test]
async fn wrong_or_unsupported_settings_are_refused_by_name_and_no_secret_is_quoted() {
    let account = Account::new();
    let wrong_token = [("AWS_WEB_IDENTITY_TOKEN_FILE", "TOKEN_FILE-wrong"), ("AWS_ROLE_ARN", "a")];
    let cases: [(Given<'_>, &str); 13] = [
        (&[("AWS_PROFILE", "absent")], "no profile \"absent\""),
        (&[("AWS_PROFILE", "sso")], "uses sso_session"),
        (&[("AWS_PROFILE", "assumed")], "uses role_arn"),
        (&[("AWS_SECRET_ACCESS_KEY", "hunter2")], "set both"),
        (&[("AWS_SESSION_TOKEN", "hunter2\nmore")], "AWS_SESSION_TOKEN must be one line"),
        (&[("AWS_CONFIG_FILE", "TOKEN_FILE-wrong")], "token-wrong:1: expected"),
        (&[("AWS_ENDPOINT_URL_S3", "http://a:hunter2@127.0.0.1:1")], "AWS_ENDPOINT_URL_S3 must"),
        (&[("AWS_REGION", "a/b")], "check AWS_REGION"),
        (&[("AWS_CA_BUNDLE", "TOKEN_FILE")], "no certificates"),
        (&wrong_token[..1], "set AWS_ROLE_ARN"),
        (&wrong_token, "assuming the role"),
        (&[("AWS_EC2_METADATA_DISABLED", "true")], "there are no AWS credentials"),
        (&[("AWS_EC2_METADATA_SERVICE_ENDPOINT", "MOCK/absent")], "this machine has no role"),
    ];
    for (variables, part) in cases {
        assert!(!assert_invalid(account.open(variables).await, part).contains("hunter2"));
    }
}

#[test]
fn only_the_files_that_have_secrets_are_hidden() {
    let account = Account::new();
    let home = account.home.path();
    let found =
        CredentialSources::find(&|name| (name == "HOME").then(|| home.display().to_string()));
    assert_eq!(found.files, [home.join(".aws/credentials")]);
    assert_eq!(found.profile_values, [("aws_secret_access_key", "hunter2".to_owned())]);
}
