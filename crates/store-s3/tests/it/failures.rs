use std::fs;

use abide_store_api::blob_store::BlobStore;
use abide_store_s3::S3Url;

use crate::{
    mock::{Mock, empty_listing},
    support::*,
};

async fn open_mock(mock: &Mock) -> Result<S3BlobStore> {
    let mut variables = vec![("AWS_ENDPOINT_URL", mock.url.clone())];
    let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    variables.extend(keys.map(|name| (name, "hunter2".to_owned())));
    open_with("s3://bucket", &variables, &Memory::new()).await
}

#[test]
fn a_wrong_url_is_refused_without_being_quoted() {
    for url in ["s3:hunter2", "s3://", "s3://a:hunter2@b", "s3://b?key=hunter2", "s3://host:9000/b"]
    {
        assert!(!assert_invalid(url.parse::<S3Url>(), "an S3 URL").contains("hunter2"));
    }
    for url in ["s3://b/../c", "s3://b/c//d", "s3://b/c\nd"] {
        assert_invalid(url.parse::<S3Url>(), "needs a prefix");
    }
    assert_eq!("s3://b/c/d/".parse::<S3Url>().unwrap().to_string(), "s3://b/c/d");
}

#[tokio::test]
async fn a_wrong_bucket_or_key_is_refused_on_opening() {
    let (mut variables, records) = (Minio::shared().variables().to_vec(), Memory::new());
    assert_invalid(open_with("s3://absent/a", &variables, &records).await, "NoSuchBucket");
    variables.push(("AWS_SECRET_ACCESS_KEY", "wrong".to_owned()));
    assert_invalid(open_with(&fresh_url(), &variables, &records).await, "SignatureDoesNotMatch");
}

#[tokio::test]
async fn a_refusal_gives_advice_and_none_of_the_replys_text() {
    for (status, code, advice) in [
        (400, "ExpiredToken", "renew"),
        (400, "AuthorizationHeaderMalformed", "set AWS_REGION to eu-west-1"),
        (403, "SignatureDoesNotMatch", "check the AWS credentials"),
    ] {
        let mock = Mock::start(move |request| {
            (status, format!("<Error><Code>{code}</Code><Region>eu-west-1</Region>{request}"))
        });
        assert!(!assert_invalid(open_mock(&mock).await, advice).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_key_that_may_only_read_claims_nothing_and_a_later_refusal_is_an_outage() {
    let mock = Mock::start(|request| match request.starts_with("GET") {
        true => empty_listing(),
        false => (403, "<Error><Code>AccessDenied</Code></Error>".to_owned()),
    });
    let store = compose(&Memory::new(), open_mock(&mock).await.unwrap());

    let claimed = store
        .claim(Claim::new(
            abide_store_api::ClaimTarget::Tree(tree()),
            "the test",
            std::time::Duration::ZERO,
        ))
        .await;
    assert_invalid(claimed, "cannot write to s3://bucket");
    assert!(matches!(store.commit(put("abc")).await, Err(StoreError::Unavailable { .. })));
}

#[tokio::test]
async fn an_outage_commits_nothing_and_the_same_commit_succeeds_after_it() {
    let (mut minio, records, url) = (Minio::start(), Memory::new(), fresh_url());
    let store = compose(&records, open_with(&url, &minio.variables(), &records).await.unwrap());
    store.commit(put("before")).await.unwrap();
    minio.stop();

    let store = compose(&records, open_with(&url, &minio.variables(), &records).await.unwrap());
    let commit = put("after");
    assert!(matches!(store.commit(commit.clone()).await, Err(StoreError::Unavailable { .. })));
    assert!(matches!(read(&store).await, Err(StoreError::Unavailable { .. })));

    minio.restart();
    assert_eq!(read(&store).await.unwrap(), "before");
    store.commit(commit).await.unwrap();
    assert_eq!(read(&store).await.unwrap(), "after");
}

#[tokio::test]
async fn a_missing_or_altered_object_is_reported_by_reads_and_by_check() {
    let pair = Pair::new();
    let store = pair.store().await;
    store.commit(put("abc")).await.unwrap();
    assert_eq!(store.check().await.unwrap(), []);

    Minio::shared().objects(&pair.url).iter().for_each(|it| fs::remove_dir_all(it).unwrap());
    for problem in ["are missing", "do not match their hash"] {
        assert!(matches!(read(&store).await, Err(StoreError::Corrupt { .. })));
        let [damage] = &store.check().await.unwrap()[..] else { panic!("expected one problem") };
        assert!(damage.problem.contains(problem), "{damage:?}");
        pair.blobs().await.upload(&tree(), [(ABC.into(), "abd".into())].into()).await.unwrap();
    }
}
