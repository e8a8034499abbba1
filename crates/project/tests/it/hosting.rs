//! Tests of the `[hosting]` table.

use std::fs;

use abide_project::{Hosting, Problems, Settings};

fn read(text: &str) -> Result<Hosting, Problems> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("abide.toml"), text).unwrap();
    Settings::load(folder.path()).map(|settings| settings.hosting)
}

#[test]
fn an_empty_list_of_domains_differs_from_none() {
    assert_eq!(read("[hosting]").unwrap().egress_domains, None);
    assert_eq!(read("[hosting]\negress_domains = []").unwrap().egress_domains, Some(Vec::new()));
}

#[test]
fn each_wrong_domain_is_reported_on_its_line() {
    let text = "[hosting]\negress_domains = [\n'*.x.test',\n'X.test',\n'https://a:QQQQ@y.test',\n]";
    let problems = read(text).unwrap_err().to_string();
    assert_eq!(
        problems.lines().collect::<Vec<_>>(),
        [
            "abide.toml:4: error: `X.test` is not a domain; write it in lower case",
            "abide.toml:5: error: `y.test` is not a domain; \
             write the host's name alone, with no scheme, user or path",
        ]
    );
    assert!(read("egress_domains = []").unwrap_err().to_string().contains("under [hosting]"));
}
