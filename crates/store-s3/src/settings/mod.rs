//! The region, the endpoint and the credentials, by AWS's conventions.

mod credentials;
mod profile;

use std::{fmt::Display, fs};

use abide_store_api::{Result, StoreError};
use object_store::aws::AmazonS3Builder;
use reqwest::Certificate;
use url::Url;

pub use self::credentials::CredentialSources;
pub(crate) use self::credentials::Credentials;
use self::profile::{Environment, Profile};

/// Looks up an environment variable, such as `AWS_PROFILE` or `HOME`.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

pub(crate) struct Settings {
    region: String,
    /// `None` for AWS itself.
    endpoint: Option<String>,
    /// The labels between the bucket's and the region's in the name of AWS's host.
    service: String,
    pub(crate) credentials: Credentials,
    pub(crate) certificates: Vec<Certificate>,
}

impl Settings {
    pub(crate) fn read(variables: Variables<'_>) -> Result<Self> {
        let environment = Environment(variables);
        let config = Configuration { environment, profile: Profile::load(environment)? };
        let region = environment.get("AWS_REGION");
        let region = region.or_else(|| config.get("AWS_DEFAULT_REGION", "region"));
        let region = region.unwrap_or_else(|| "us-east-1".to_owned());
        if !region.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)) {
            return Err(invalid(
                "the AWS region must be a name such as eu-west-1: check AWS_REGION",
            ));
        }
        let mut service = "s3".to_owned();
        if config.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint") {
            service += "-fips";
        }
        if config.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint") {
            service += ".dualstack";
        }
        let bundle = config.get("AWS_CA_BUNDLE", "ca_bundle");
        Ok(Self {
            endpoint: config.endpoint("s3")?,
            credentials: Credentials::choose(&config, &region)?,
            certificates: bundle.as_deref().map_or(Ok(Vec::new()), certificates)?,
            region,
            service,
        })
    }

    pub(crate) fn builder(&self, bucket: &str) -> AmazonS3Builder {
        let builder = AmazonS3Builder::new().with_bucket_name(bucket).with_region(&self.region);
        // With this option, the endpoint is used as it is.
        let builder = builder.with_virtual_hosted_style_request(true);
        self.credentials.add_to(builder.with_endpoint(self.bucket_url(bucket)))
    }

    fn bucket_url(&self, bucket: &str) -> String {
        let host = format!("{}.{}.{}", self.service, self.region, domain(&self.region));
        let is_label = bucket.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        match &self.endpoint {
            Some(endpoint) => format!("{endpoint}/{bucket}"),
            None if is_label => format!("https://{bucket}.{host}"),
            None => format!("https://{host}/{bucket}"),
        }
    }
}

/// The variables, and the profile that they take precedence over.
struct Configuration<'a> {
    environment: Environment<'a>,
    profile: Profile,
}

impl Configuration<'_> {
    fn get(&self, variable: &str, key: &str) -> Option<String> {
        self.environment.get(variable).or_else(|| self.profile.get(key))
    }

    fn is_on(&self, variable: &str, key: &str) -> bool {
        self.get(variable, key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Returns the URL that is configured for `service`, without a final slash.
    fn endpoint(&self, service: &str) -> Result<Option<String>> {
        if self.is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls") {
            return Ok(None);
        }
        let variable = format!("AWS_ENDPOINT_URL_{}", service.to_ascii_uppercase());
        let in_profile = self.profile.endpoint_of(service).or(self.profile.get("endpoint_url"));
        let candidates = [
            (variable.as_str(), self.environment.get(&variable)),
            ("AWS_ENDPOINT_URL", self.environment.get("AWS_ENDPOINT_URL")),
            ("the AWS profile's endpoint_url", in_profile),
        ];
        let Some((name, Some(url))) = candidates.into_iter().find(|(_, url)| url.is_some()) else {
            return Ok(None);
        };
        Ok(Some(parse_url(name, &url)?.as_str().trim_end_matches('/').to_owned()))
    }
}

fn domain(region: &str) -> &'static str {
    if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
}

/// Parses the URL in the setting `name`. An error does not quote it, since it may have a password.
fn parse_url(name: &str, url: &str) -> Result<Url> {
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.fragment()) == ("", None, None)
    };
    Url::parse(url).ok().filter(is_usable).ok_or_else(|| {
        invalid(format_args!("{name} must be an http:// or https:// URL, with no user or password"))
    })
}

fn certificates(path: &str) -> Result<Vec<Certificate>> {
    let unusable = |problem: &dyn Display| invalid(format_args!("AWS_CA_BUNDLE {path}: {problem}"));
    let text = fs::read(path).map_err(|error| unusable(&error))?;
    let certificates = Certificate::from_pem_bundle(&text).ok().filter(|it| !it.is_empty());
    certificates.ok_or_else(|| unusable(&"it has no certificates in PEM format"))
}

fn invalid(problem: impl Display) -> StoreError {
    StoreError::Invalid(problem.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads settings, which sends no request.
    fn read(variables: &[(&str, &str)]) -> Settings {
        let get = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        Settings::read(&get).unwrap()
    }

    #[test]
    fn the_region_and_the_buckets_name_decide_the_url_on_aws() {
        let ignored = [
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true"),
        ];
        for (variables, bucket, url) in [
            (&[][..], "b", "https://b.s3.us-east-1.amazonaws.com"),
            (&ignored, "b", "https://b.s3.us-east-1.amazonaws.com"),
            (&[("AWS_REGION", "eu-west-1")], "a.b", "https://s3.eu-west-1.amazonaws.com/a.b"),
            (
                &[("AWS_DEFAULT_REGION", "cn-north-1")],
                "b",
                "https://b.s3.cn-north-1.amazonaws.com.cn",
            ),
            (
                &[("AWS_USE_FIPS_ENDPOINT", "true")],
                "b",
                "https://b.s3-fips.us-east-1.amazonaws.com",
            ),
        ] {
            assert_eq!(read(variables).bucket_url(bucket), url);
        }
    }

    #[test]
    fn a_tasks_role_comes_before_the_instances() {
        let task = read(&[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/id")]);
        assert!(matches!(task.credentials, Credentials::Task(path) if path == "/v2/id"));
        assert!(matches!(read(&[]).credentials, Credentials::Instance(_)));
    }
}
