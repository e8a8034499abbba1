//! A sandbox with a clean environment cannot read the credentials in git's configuration.

use crate::support::*;

#[test]
fn a_workers_tools_see_gits_settings_without_their_credentials() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => shell(format!(
            "git config --list; cat {0}/.git/config {0}/.git/modules/lib/a/config; \
             git -C {0} branch planted",
            request.prompt()
        )),
        _ => report(request),
    });
    sandbox.write("notes.txt", "");
    sandbox.git_init();
    sandbox.write(".git/modules/lib/a/config", "[remote \"o\"]\nurl = https://one@a.test/a");
    let configure = "git remote add origin https://bot:two@x.test/shop.git
        git config http.extraHeader 'Authorization: three'
        git config --global url.https://four@y.test/.insteadOf https://y.test/";
    sandbox.sh(configure).succeeds();

    let id = sandbox.abide(["submit"]).args([&sandbox.project]).succeeds().stdout;
    sandbox.abide(["worker", "--drain", "--allow-secrets", ""]).succeeds();

    let seen = sandbox.abide(["show", id.trim(), "--markdown"]).succeeds().stdout;
    for setting in ["url=https://x.test/shop.git", "url = https://a.test/a", "url.https://y.test"] {
        assert_contains(&seen, setting);
    }
    for credential in ["one@", "two", "three", "four", "redacted"] {
        assert!(!seen.contains(credential), "{credential} is in {seen}");
    }
    assert_eq!(sandbox.sh("git branch --list planted").succeeds().stdout, "");
}
