//! `--blobs s3://…`, on a real MinIO.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use abide_test_minio::{Minio, SECRET_KEY, fresh_url};

use crate::support::*;

fn with_s3(
    store: Store,
    minio: &Minio,
    model: impl Fn(&Request) -> Action + Send + Sync + 'static,
) -> Sandbox {
    let mut sandbox = Sandbox::new(store, model);
    for (name, value) in minio.variables() {
        sandbox.set(name, value);
    }
    sandbox.set("ABIDE_BLOBS", fresh_url());
    sandbox
}

/// A model that writes a file, prints more than fits in an event, and reads part of it back.
fn large_output(request: &Request) -> Action {
    match request.turns {
        0 => shell("echo saved > file; seq 99999"),
        1 => {
            let id = request.results[0].output.split('"').nth_back(1).unwrap();
            call("read_output", json!({"id": id, "offset": 288_888}))
        }
        _ => say(outputs(request)[1].lines().next().unwrap()),
    }
}

#[test]
fn a_tree_is_restored_forked_copied_and_deleted_with_its_blobs() {
    for store in [Store::Postgres, Store::Jsonl] {
        let minio = Minio::shared();
        let mut sandbox = with_s3(store, minio, large_output);
        let [records, blobs] = ["ABIDE_STORE", "ABIDE_BLOBS"].map(|it| sandbox.var(it).to_owned());
        sandbox.write("abide.toml", "name = \"app\"\n");
        sandbox.git_init();
        sandbox.abide(["run", "Count", "--max-steps", "1"]).exits(75);
        let id = sandbox.root_id();
        assert_ne!(minio.objects(&blobs).len(), 0);

        sandbox.sh("git clone -q . ../clone").succeeds();
        let clone = sandbox.root.join("clone");
        let resume = || sandbox.abide(["resume", &id, "--max-steps", "9"]).in_dir(&clone);
        resume().env("ABIDE_BLOBS", "").is_refused("--blobs");
        assert_eq!(resume().succeeds().stdout, "50000\n");
        assert_eq!(fs::read_to_string(clone.join("file")).unwrap(), "saved\n");
        sandbox.abide(["fork", &id]).succeeds();

        // Copy out of S3, and then into the same prefix again.
        let [whole, second] = ["whole", "second"].map(|it| sandbox.store_url(Store::Sqlite, it));
        sandbox.abide(["store", "copy", &records, &whole]).succeeds();
        sandbox.abide(["store", "check", "--store", &whole]).env("ABIDE_BLOBS", "").succeeds();
        sandbox.abide(["store", "copy", &whole, &second, "--to-blobs", &blobs]).succeeds();

        sandbox.abide(["rm", &id]).env("ABIDE_BLOBS", "").is_refused("--blobs");
        sandbox.abide(["rm", &id]).env("ABIDE_BLOBS", fresh_url()).is_refused("none of the blobs");
        sandbox.abide(["store", "check"]).env("ABIDE_BLOBS", "").is_refused("--blobs");
        let prune = sandbox.abide(["store", "prune", "--older-than", "0s"]).env("ABIDE_BLOBS", "");
        assert_contains(&prune.exits(1).stderr, "--blobs");
        sandbox.abide(["rm", &id]).succeeds();
        sandbox.abide(["store", "check"]).succeeds();
        for store in [records, second] {
            sandbox.set("ABIDE_STORE", store).abide(["store", "check"]).succeeds();
            sandbox.abide(["store", "prune", "--older-than", "0s"]).succeeds();
        }
        assert_eq!(minio.objects(&blobs), Vec::<std::path::PathBuf>::new());
    }
}

#[test]
fn wrong_settings_are_refused_before_any_work() {
    let sandbox = with_s3(Store::Sqlite, Minio::shared(), large_output);
    let run = || sandbox.abide(["run", "Count"]);

    run().env("ABIDE_BLOBS", "s3://absent/a").is_refused("NoSuchBucket");
    run().env("AWS_SECRET_ACCESS_KEY", "wrong").is_refused("check the AWS credentials");
    run().env("ABIDE_STORE", fresh_url()).is_refused("only blobs");
    sandbox.abide(["worker"]).env("ABIDE_BLOBS", "s3://absent/a").is_refused("NoSuchBucket");

    assert_eq!((sandbox.requests().len(), sandbox.agents().len()), (0, 0));
}

#[test]
fn an_outage_suspends_a_run_and_the_model_never_sees_it() {
    let minio = Arc::new(Mutex::new(Minio::start()));
    let stopped = minio.clone();
    let sandbox = with_s3(Store::Sqlite, &minio.lock().unwrap(), move |request| {
        if request.turns == 1 {
            stopped.lock().unwrap().stop();
        }
        large_output(request)
    });

    let run = sandbox.abide(["run", "Count"]).exits(75);
    assert_contains(&run.stderr, "s3://bucket/");
    assert_eq!(sandbox.agents().len(), 1);

    minio.lock().unwrap().restart();
    assert_eq!(sandbox.abide(["resume"]).succeeds().stdout, "50000\n");
    assert_eq!(sandbox.requests().len(), 3);
}

#[test]
fn keys_do_not_reach_tools_or_the_model() {
    let in_profile = "Zr8Kq2Wm5Xv1Nb7Ty4Lc9Hd3";
    let sandbox = with_s3(Store::Sqlite, Minio::shared(), |request| match request.turns {
        0 => shell("echo \"[$AWS_SECRET_ACCESS_KEY]\"; cut -d= -f2 ~/.aws/credentials; cat key"),
        _ => report(request),
    });
    sandbox.write("key", SECRET_KEY);
    sandbox.write("../home/.aws/credentials", format!("[a]\naws_secret_access_key={in_profile}\n"));

    let answer = sandbox.abide(["run", "Look"]).succeeds().stdout;

    assert!(answer.contains("[]") && answer.matches("[redacted:").count() == 2, "{answer}");
    assert!(!answer.contains(SECRET_KEY) && !answer.contains(in_profile), "{answer}");
}
