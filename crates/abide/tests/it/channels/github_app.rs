//! A GitHub channel that authenticates as an app.

use super::{
    github::{SETTINGS, comment, hook},
    *,
};

const FAR_FUTURE: &str = "2999-01-01T00:00:00Z";

/// Returns a fixture whose app has the key pair `key.pem` and `public.pem`, beside the project.
fn fixture() -> Fixture {
    let (mut fixture, _) = github::fixture(Store::Sqlite, "", |_| say("Done"));
    let app = "app_id = 42\nprivate_key_env = 'APP_KEY'";
    assert_contains(SETTINGS, "token_env = 'HOOK_TOKEN'");
    let settings = fixture.sandbox.read("abide.toml").replace("token_env = 'HOOK_TOKEN'", app);
    fixture.sandbox.write("abide.toml", settings);
    // GitHub issues keys in the format of PKCS #1.
    let script = "cd ..; openssl genrsa -traditional -out key.pem 2048
        openssl rsa -in key.pem -pubout -out public.pem; cat key.pem";
    let key = fixture.sandbox.sh(script).succeeds().stdout;
    fixture.sandbox.set("APP_KEY", key);
    fixture.service.app(|app| app.expires_at = FAR_FUTURE);
    fixture.service.answer("/app", 200, json!({"slug": "helper"}));
    fixture.service.answer("/repos/acme/app/installation", 200, json!({"id": 5}));
    fixture
}

/// Verifies a JWT's signature with OpenSSL, and returns its header and its claims.
fn verified(fixture: &Fixture, jwt: &str) -> Vec<Value> {
    const SCRIPT: &str = "import base64, subprocess, sys
parts = [base64.urlsafe_b64decode(part + '==') for part in sys.argv[1].split('.')]
open('../signature', 'wb').write(parts[2])
verify = 'openssl dgst -sha256 -verify ../public.pem -signature ../signature'.split()
subprocess.run(verify, input=sys.argv[1].rsplit('.', 1)[0].encode(), check=True, stdout=sys.stderr)
print(parts[0].decode(), parts[1].decode(), sep='\\n')";
    fixture.sandbox.program("python3", ["-ISc", SCRIPT, jwt]).succeeds().json()
}

#[test]
fn a_token_is_created_for_one_repository_and_renewed_when_it_is_revoked_or_expires() {
    let (fixture, began) = (fixture(), now());
    let mut server = fixture.serve();
    let requests = || fixture.service.app(|app| app.requests.clone());
    let own = with(comment(9, "@helper look"), "/sender/login", "helper[bot]");
    server.ignores(&hook(own), "the bot's own");
    let mut ask = |id: u64| {
        server.queues(&hook(comment(id, "@helper look")));
        fixture.wait_for_posts(&mut server, id as usize);
    };
    ask(1);
    let [(jwt, scope)] = &requests()[..] else { panic!("{:?}", requests()) };
    assert_eq!(*scope, json!({"repositories": ["app"]}));
    let [header, claims] = &verified(&fixture, jwt)[..] else { panic!("{jwt}") };
    assert_eq!([&header["alg"], &claims["iss"]], ["RS256", "42"]);
    let [issued, expires] = ["iat", "exp"].map(|name| claims[name].as_u64().unwrap());
    assert!(issued < now() && began < expires && expires < now() + 600, "{claims}");

    fixture.service.app(|app| app.revoked = 1);
    ask(2);
    assert_eq!(requests().len(), 2);

    // The mock keeps accepting these tokens, so only their expiry time can cause a renewal.
    fixture.service.app(|app| (app.revoked, app.expires_at) = (2, "2020-01-01T00:00:00Z"));
    ask(3);
    let created = fixture.service.app(|app| {
        app.expires_at = FAR_FUTURE;
        app.requests.len()
    });
    ask(4);
    assert_eq!(requests().len(), created + 1);
}

#[test]
fn a_key_is_read_in_each_usual_form_and_anything_else_is_refused() {
    let fixture = fixture();
    let key = fixture.sandbox.var("APP_KEY");
    let pkcs8 = fixture.sandbox.sh("openssl pkey -in ../key.pem").succeeds().stdout;
    for form in [pkcs8, key.replace('\n', "\\n"), format!("\u{feff}{}", key.replace('\n', "\r\n"))]
    {
        let printed = fixture.sandbox.abide(["validate"]).env("APP_KEY", form).succeeds().printed();
        assert!(!printed.contains("APP_KEY"), "{printed}");
    }
    let serve = fixture.sandbox.abide(["serve", "--listen=127.0.0.1:0"]);
    serve.env("APP_KEY", "/etc/abide/app.pem").is_refused("APP_KEY does not contain a private key");
}
