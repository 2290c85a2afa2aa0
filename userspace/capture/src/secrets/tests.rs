//! Every secret here is made up. In the expected text, `#` stands for `[redacted]`.

use proptest::prelude::*;

use super::*;

fn expected(text: &str) -> String {
    text.replace('#', REDACTED)
}

/// The arguments are separated by `|`.
fn redacted_line(line: &str) -> String {
    redact_arguments(&line.split('|').map(String::from).collect::<Vec<_>>()).join("|")
}

#[test]
fn a_variable_is_secret_by_its_name() {
    let secret = "AWS_SECRET_ACCESS_KEY SLURM_JWT MYSQL_PWD SSHPASS PGPASSWORD PMI_SHARED_SECRET \
                  PMIX_SERVER_KEY FI_PSM2_UUID OMPI_MCA_orte_precondition_transports dbPass KEY2";
    for name in secret.split(' ') {
        assert_eq!(redact_variable(name, "abc"), REDACTED, "{name}");
    }
    for name in ["PWD", "KEYBOARD", "UCX_IB_PKEY", "LD_LIBRARY_PATH", "MPICH_BYPASS"] {
        assert_eq!(redact_variable(name, "abc"), "abc", "{name}");
    }
}

#[test]
fn secrets_in_text_are_hidden_whole_and_the_rest_is_kept() {
    for (text, hidden) in [
        ("ghp_0123456789abcdefghij", "#"),
        ("run-hf_abcdefghijklmnopqrstuvwxyzABCDEFGH,b", "run-#,b"),
        ("a eyJhbGciOiJIUzI1NiJ9.eyJzdW4iOiJhIn0.c2ln b", "a # b"),
        ("http://ann:p@ss@proxy:80/", "http://#@proxy:80/"),
        ("s3://id:a/b@bucket/", "s3://#@bucket/"),
        ("https://t0k@host/a@b", "https://#@host/a@b"),
        ("https://a:b@one/,https://c:d@two/", "https://#@one/,https://#@two/"),
        ("ann:pw@tcp(db)/jobs", "ann:#@tcp(db)/jobs"),
        ("https://host/a?n=1&token=a&b", "https://host/a?n=1&token=#"),
        ("https://host/a?sv=1&sig=abc", "https://host/a?sv=1&sig=#"),
        ("https://hooks.slack.com/services/T0/B0/x y", "https://hooks.slack.com/services/# y"),
        (r#"{"password": "a \" b", "steps": 9}"#, r##"{"password": "#", "steps": 9}"##),
        (r#"{"n":1,"apiKey":1234,"m":2}"#, r#"{"n":1,"apiKey":#,"m":2}"#),
        (r#"{"credentials": {"a": "b"}}"#, r#"{"credentials": #"#),
        (r#"{\"token\": \"a b\"}"#, r#"{\"token\": #"#),
        ("{'secret': 'a b', 'n': 1}", "{'secret': '#', 'n': 1}"),
        ("n: 1\npassword: a b\nm: 2", "n: 1\npassword: #\nm: 2"),
        ("Server=db;Pwd=a b", "Server=db;Pwd=#"),
        ("app --password hunter2 -n 4", "app --password # -n 4"),
        ("app --password 'a b' -n 4", "app --password # -n 4"),
        ("app --password=\"a b\" -n 4", "app --password=\"#\" -n 4"),
        (r"app --password='it'\''s' -n 4", "app --password=# -n 4"),
        (r"export DB_PASS=a\ b; app", "export DB_PASS=# app"),
        ("curl -H 'X-Api-Key: a b' host", "curl -H 'X-Api-Key: #' host"),
        ("-----BEGIN PRIVATE KEY-----\nabc", "#"),
    ] {
        assert_eq!(text::redact(text), expected(hidden));
        assert_eq!(text::redact(&expected(hidden)), expected(hidden));
    }
}

#[test]
fn secrets_in_command_lines_are_hidden_whole_and_the_rest_is_kept() {
    for (line, hidden) in [
        ("app|--api-key=a=b|--token|x y|-in|key.lmp", "app|--api-key=#|--token|#|-in|key.lmp"),
        ("app|--password=two words|-n|4", "app|--password=#|-n|4"),
        ("app|--password='a' b", "app|--password=#"),
        ("app|--password|-dash|--auth|-n|4", "app|--password|#|--auth|-n|4"),
        (
            "curl|-H|Authorization: Basic abc|-H|Cookie: a=b; c=d",
            "curl|-H|Authorization: #|-H|Cookie: #",
        ),
        (
            "app|--header=X-Api-Key: a b|Authorization:|Bearer|abc",
            "app|--header=X-Api-Key: #|Authorization:|Bearer|#",
        ),
        ("curl|-u|ann:pw|-uann:pw|--user=ann:a b", "curl|-u|ann:#|-uann:#|--user=ann:#"),
        ("srun|-p|gpu|/bin/mysql|-ppw|jobs", "srun|-p|gpu|/bin/mysql|-p#|jobs"),
        ("sh|-c|sshpass -p pw ssh host", "sh|-c|sshpass -p # ssh host"),
        ("aws|set|aws_secret_access_key|abc", "aws|set|aws_secret_access_key|#"),
        ("java|-Ddb.password=a b|Main", "java|-Ddb.password=#|Main"),
        ("srun|--export=N=1,TOKEN=abc|app", "srun|--export=N=1,TOKEN=#|app"),
    ] {
        assert_eq!(redacted_line(line), expected(hidden));
        assert_eq!(redacted_line(&expected(hidden)), expected(hidden));
    }
}

#[test]
fn ordinary_command_lines_and_paths_are_unchanged() {
    for line in [
        "mpirun|-n|4|--map-by|ppr:2:socket:pe=4|-x|OMP_PLACES={0,1},{2,3}|lmp|-in|key.lmp",
        "python3|-u|train.py|--tokenizer|gpt2|--no-auth|data|--sig=0.5|--passes|3",
        "passwd|ann",
        "srun|-p|gpu|apptainer|run|docker://host/image|image:tag@sha256:0123",
        "sh|-c|LD_LIBRARY_PATH=/opt/keys:/opt/mpi@4.1/lib app https://host:80/a?b=c",
    ] {
        assert_eq!(redacted_line(line), line);
    }
    for path in [
        "/opt/spack/openmpi@4.1.6/lib/libmpi.so.40",
        "/home/ann/keys/token.txt",
        "/scratch/hf_transformers_cache/sk-learn-runs/T=300/12:30:00.log",
        "/usr/lib/libkeyutils.so.1",
    ] {
        assert_eq!(text::redact_path(path), path);
    }
}

#[test]
fn a_secret_in_a_path_ends_with_its_component() {
    for (path, hidden) in [
        ("/data/token=a b/out.h5", "/data/token=#/out.h5"),
        ("/cache/https:/ann:pw@host/index", "/cache/https:/ann:#@host/index"),
        ("/tmp/ghp_0123456789abcdefghij/lib.so", "/tmp/#/lib.so"),
        ("/tmp/get?n=1&api_key=abc", "/tmp/get?n=1&api_key=#"),
    ] {
        assert_eq!(text::redact_path(path), expected(hidden));
    }
}

#[test]
fn the_name_of_a_range_or_a_kernel_loses_only_what_is_surely_a_secret() {
    for name in ["forward pass: layer 1", "embed tokens batch", "sort<cub::Key>(SortKey const*)"] {
        assert_eq!(text::redact_name(name), name);
    }
    assert_eq!(
        text::redact_name("get https://a:b@host token=c"),
        expected("get https://#@host token=#")
    );
}

#[test]
fn the_value_of_a_secret_variable_is_hidden_anywhere() {
    let known = KnownSecrets::of_variables([
        ("DB_PASSWORD", "hunter2"),
        ("USE_AUTH", "yes"),
        ("AUTH_USER", "annette"),
        ("SSH_KEY", "/home/annette"),
    ]);
    let mut text = "/home/annette/yes-hunter2".to_owned();
    known.hide_in(&mut text);
    assert_eq!(text, expected("/home/annette/yes-#"));
}

#[test]
fn only_variables_that_bear_on_performance_or_that_a_setting_names_are_kept() {
    let value = "runs/%env{CASE}%-$env{GRID}".into();
    let kept = variables::Kept::new(&[bprof_recording::Setting { value, ..Default::default() }]);
    for name in
        "OMP_PLACES UCX_TLS SLURM_JOB_ID LD_PRELOAD CUDA_VISIBLE_DEVICES CASE GRID".split(' ')
    {
        assert!(kept.has(name), "{name}");
    }
    for name in "HOME CONFIG LDAP_URL SLURM_EXPORT_ENV OMPI_MCA_mca_base_env_list".split(' ') {
        assert!(!kept.has(name), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_password_is_hidden_whatever_it_holds_and_whatever_is_before_it(
        text in r#"(token|-u|mysql|-p|://|ghp_|é|[ =:@/"'\\,;{\[a\n]){0,12}"#,
    ) {
        let arguments = [text.clone(), "x".into(), format!("--password={text}ZZ{text}")];
        prop_assert!(!redact_arguments(&arguments).concat().contains("ZZ"));
    }
}
