//! `ZKLOCK_` variables over a file.

use super::*;
use crate::config::environment::KEYS;

const FILE: &str = "[clients.default]\nconnect = 'zk/prod'\nnamespace = 'from-file'\nacl = 'auth::cdrwa'\n";
const EU: &str = "[clients.eu]\nconnect = 'zk'\nacl = 'auth::cdrwa'\n";

fn read(file: Option<&str>, variables: &[(&str, &str)]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let mut all: Vec<_> = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    if let Some(text) = file {
        std::fs::write(dir.path().join("zklock.toml"), text).unwrap();
        all.push(("ZKLOCK_CONFIG".into(), dir.path().join("zklock.toml").into()));
    }
    Variables::new(all).into_config(None, None).map_err(|error| error.to_string())
}

fn default_client(config: &Config) -> &ClientConfig {
    config.client("default").unwrap().0
}

fn password(config: &Config) -> Result<String, String> {
    default_client(config).security().digest.unwrap().password().map_err(|error| error.to_string())
}

#[test]
fn a_variable_sets_its_key_of_the_default_client_over_the_file() {
    let variables = [
        ("ZKLOCK_NAMESPACE", "my team"),
        ("ZKLOCK_IDENTITY", "007\r"),
        ("ZKLOCK_SESSION_TIMEOUT", "30s"),
        ("ZKLOCK_MAX_SESSIONS", "3"),
        ("ZKLOCK_ACL", "auth::r,sasl:ops:cdrwa"),
        ("ZKLOCK_DIGEST_USERNAME", "42"),
        ("ZKLOCK_DIGEST_PASSWORD", " 007 "),
    ];
    let config = read(Some(&format!("{FILE}[clients.eu]\nconnect = 'zk'")), &variables).unwrap();
    let (settings, security) = (default_client(&config).settings(), default_client(&config).security());
    assert_eq!((&*settings.root, &*settings.identity), ("/prod/my team", "007"));
    assert_eq!((settings.tuning.session_timeout.as_secs(), settings.tuning.max_sessions), (30, 3));
    assert_eq!((security.acl.len(), password(&config).unwrap()), (2, " 007 ".into()));
    assert_eq!(config.client("eu").unwrap().0.settings().root, "");
}

#[test]
fn the_root_is_the_same_however_the_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("locks.toml");
    let namespace = || ("ZKLOCK_NAMESPACE".into(), "eu".into());
    for (text, given) in [(FILE, None), (FILE, Some(("default", "zk2/prod"))), ("", Some(("default", "zk2/prod")))] {
        std::fs::write(&file, text).unwrap();
        let by_variable = Variables::new([namespace(), ("ZKLOCK_CONFIG".into(), file.clone().into())]);
        let by_argument = Variables::new([namespace(), ("ZKLOCK_CONFIG".into(), "not-this-one.toml".into())]);
        for config in [by_variable.into_config(None, given), by_argument.into_config(Some(&file), given)] {
            assert_eq!(default_client(&config.unwrap()).settings().root, "/prod/eu");
        }
    }
}

#[test]
fn a_parsed_configuration_is_refused_if_a_variable_names_another_root_or_other_servers() {
    let variables = |name: &str, value: &str| Variables::new([(name.into(), value.into())]);
    let parsed: Config = FILE.parse().unwrap();
    for (name, value, root) in [
        ("ZKLOCK_NAMESPACE", "eu", "/prod/eu"),
        ("ZKLOCK_NAMESPACE", "/", "/prod"),
        ("ZKLOCK_CONNECT", "zk", "/from-file"),
        ("ZKLOCK_CONNECT", "zk/test", "/test/from-file"),
    ] {
        let message = variables(name, value).check(&parsed).unwrap_err().to_string();
        let expected = format!("root \"/prod/from-file\", but the environment ({name}) makes it {root:?}");
        assert!(message.contains(&expected), "{message}");
    }
    let other_servers = variables("ZKLOCK_CONNECT", "zk2/prod").check(&parsed).unwrap_err().to_string();
    assert!(other_servers.contains("ZKLOCK_CONNECT has no effect"), "{other_servers}");
    let malformed = variables("ZKLOCK_NAMESPACE", "${ENV}").check(&parsed).unwrap_err().to_string();
    assert!(malformed.ends_with("(from ZKLOCK_NAMESPACE)"), "{malformed}");

    for (name, value) in
        [("ZKLOCK_NAMESPACE", "/from-file/\r"), ("ZKLOCK_CONNECT", "zk:2181/prod"), ("ZKLOCK_VERSION", "1")]
    {
        variables(name, value).check(&parsed).unwrap();
    }
    // A program's own `--connect` outranks the variable.
    let with_option = variables("ZKLOCK_CONNECT", "zk/prod").into_config(None, Some(("default", "zk/test"))).unwrap();
    variables("ZKLOCK_CONNECT", "zk/prod").check(&with_option).unwrap();
}

#[test]
fn a_parsed_configuration_is_refused_if_it_would_ignore_a_variable() {
    let check = |text: &str, name: &str| {
        Variables::new([(name.into(), "5s".into())]).check(&text.parse().unwrap()).map_err(|error| error.to_string())
    };
    assert!(check(FILE, "ZKLOCK_NAMESPCE").unwrap_err().contains("the nearest key is `namespace`"));
    assert!(check(FILE, "ZKLOCK_LOCK_DELAY").unwrap_err().starts_with("ZKLOCK_LOCK_DELAY has no effect"));
    assert!(check(EU, "ZKLOCK_NAMESPACE").unwrap_err().contains("the client `default`, and there is none"));
    check(&format!("{EU}digest = {{ username = 'u', password_env = 'ZKLOCK_EU' }}"), "ZKLOCK_EU").unwrap();
}

#[test]
fn the_service_links_of_kubernetes_are_exempt() {
    for service in ["ZKLOCK", "ZKLOCK_ZOOKEEPER", "ZKLOCK_CONNECT", "ZKLOCK_KERBEROS", "ZKLOCK_PORT_2"] {
        let links = [
            ("SERVICE_HOST", "10.0.0.11"),
            ("SERVICE_PORT", "2181"),
            ("SERVICE_PORT_TCP_CLIENT", "2181"),
            ("PORT", "tcp://10.0.0.11:2181"),
            ("PORT_2181_TCP", "tcp://10.0.0.11:2181"),
            ("PORT_2181_TCP_PROTO", "tcp"),
            ("PORT_2181_TCP_PORT", "2181"),
            ("PORT_2181_TCP_ADDR", "10.0.0.11"),
            ("PORT_53_UDP_ADDR", "10.0.0.11"),
        ]
        .map(|(suffix, value)| (format!("{service}_{suffix}"), value));
        let config = read(Some(FILE), &links.each_ref().map(|(name, value)| (name.as_str(), *value))).unwrap();
        assert_eq!(default_client(&config).settings().root, "/prod/from-file");
    }
    for attempt in [("ZKLOCK_PORT", "2182"), ("ZKLOCK_HOST", "zk"), ("ZKLOCK_KERBEROS_SERVICE_NAME", "zookeeper")] {
        assert!(read(Some(FILE), &[attempt]).unwrap_err().contains("is unknown"), "{attempt:?}");
    }
}

#[test]
fn an_empty_variable_is_unset() {
    for blank in ["", " ", "\r"] {
        let config = read(Some(FILE), &[("ZKLOCK_NAMESPACE", blank), ("ZKLOCK_TYPO", blank)]).unwrap();
        assert_eq!(default_client(&config).settings().root, "/prod/from-file");
    }
}

#[test]
fn a_variable_completes_or_replaces_the_files_password() {
    for login in ["username = 'u'", "username = 'u', password_file = 'gone'", "username = 'u', password = 'old'"] {
        let file = format!("{FILE}digest = {{ {login} }}");
        assert_eq!(password(&read(Some(&file), &[("ZKLOCK_DIGEST_PASSWORD", "new")]).unwrap()).unwrap(), "new");
        let relative = read(Some(&file), &[("ZKLOCK_DIGEST_PASSWORD_FILE", "no-such-file")]).unwrap();
        let in_working_directory = std::path::absolute("no-such-file").unwrap().display().to_string();
        assert!(password(&relative).unwrap_err().contains(&in_working_directory));
    }
}

#[test]
fn a_login_without_an_acl_blames_only_the_login() {
    let others = [("ZKLOCK_CONNECT", "zk"), ("ZKLOCK_NAMESPACE", "billing")];
    let login = [("ZKLOCK_DIGEST_USERNAME", "u"), ("ZKLOCK_DIGEST_PASSWORD", SECRET)];
    let in_variables = read(None, &[others, login].concat()).unwrap_err();
    assert!(in_variables.starts_with("this client has a login but no `acl`"), "{in_variables}");
    assert!(in_variables.ends_with("(from ZKLOCK_DIGEST_PASSWORD, ZKLOCK_DIGEST_USERNAME)"), "{in_variables}");

    let in_file = read(Some("[clients.default]\ndigest = { username = 'u', password = 'p' }"), &others).unwrap_err();
    assert!(in_file.contains("line 1: this client has a login") && !in_file.contains("(from"), "{in_file}");
}

#[test]
fn a_bad_duration_in_a_variable_is_not_told_to_take_quotes() {
    let error = read(Some(FILE), &[("ZKLOCK_SESSION_TIMEOUT", "20")]).unwrap_err();
    assert!(error.contains("such as 500ms") && !error.contains("quotes"), "{error}");
}

#[test]
fn a_mistake_names_its_variables_and_only_those() {
    let error = |file, variables: &[_]| read(Some(file), variables).unwrap_err();
    let bad_value = error(FILE, &[("ZKLOCK_IDENTITY", "a"), ("ZKLOCK_SESSION_TIMEOUT", "20")]);
    assert!(bad_value.ends_with("(from ZKLOCK_SESSION_TIMEOUT)") && !bad_value.contains("line"), "{bad_value}");

    let incomplete = error(FILE, &[("ZKLOCK_DIGEST_PASSWORD", SECRET)]);
    assert_eq!(incomplete, "a login needs a `username` (from ZKLOCK_DIGEST_PASSWORD)");

    let with_login = format!("{FILE}digest = {{ username = 'u' }}");
    let both = error(&with_login, &[("ZKLOCK_DIGEST_PASSWORD", SECRET), ("ZKLOCK_DIGEST_PASSWORD_FILE", "f")]);
    assert!(both.contains("line 5: give exactly one") && !both.contains(SECRET), "{both}");
    assert!(both.ends_with("(from ZKLOCK_DIGEST_PASSWORD, ZKLOCK_DIGEST_PASSWORD_FILE)"), "{both}");

    let in_file = error("[clients]\ndefault = 3", &[("ZKLOCK_CONNECT", "zk")]);
    assert!(in_file.contains("line 2") && !in_file.contains("ZKLOCK_CONNECT"), "{in_file}");
}

#[test]
fn an_unknown_variable_is_refused_with_the_nearest_key() {
    for (name, suggestion) in [
        ("ZKLOCK_NAMESPCE", "`namespace`, which ZKLOCK_NAMESPACE sets"),
        ("ZKLOCK_namespace", "`namespace`"),
        ("ZKLOCK_CONECT", "`connect`"),
        ("ZKLOCK_CONNECT_STRING", "`connect"),
        ("ZKLOCK_SESSIONTIMEOUT", "`session_timeout`"),
        ("ZKLOCK_DIGEST_PASWORD", "`digest.password`"),
        ("ZKLOCK_TLS__CA_FILE", "`tls.ca_file`"),
        ("ZKLOCK_CONFIG_FILE", "ZKLOCK_CONFIG names the file"),
    ] {
        for file in [Some(FILE), None] {
            let message = read(file, &[(name, SECRET)]).unwrap_err();
            assert!(message.contains(name) && message.contains(suggestion) && !message.contains(SECRET), "{message}");
        }
    }
}

#[test]
fn variables_that_are_no_settings_are_exempt() {
    let file = format!("{FILE}{EU}digest = {{ username = 'u', password_env = 'ZKLOCK_EU' }}");
    let set_by_others = ["ZKLOCK_TOKEN", "ZKLOCK_TOKENS", "ZKLOCK_RUN_NUMBER", "ZKLOCK_VERSION", "ZKLOCKED"];
    let mut variables = set_by_others.map(|name| (name, "7")).to_vec();
    variables.extend([("ZKLOCK_EU", SECRET), ("ZKLOCK_OURS", SECRET)]);
    variables.extend([("ZKLOCK_DIGEST_USERNAME", "u"), ("ZKLOCK_DIGEST_PASSWORD_ENV", "ZKLOCK_OURS")]);
    assert_eq!(default_client(&read(Some(&file), &variables).unwrap()).settings().root, "/prod/from-file");
}

#[test]
fn a_login_from_variables_needs_an_acl_too() {
    let mut variables =
        vec![("ZKLOCK_CONNECT", "zk"), ("ZKLOCK_DIGEST_USERNAME", "u"), ("ZKLOCK_DIGEST_PASSWORD", "p")];
    let message = read(None, &variables).unwrap_err();
    assert!(message.contains("no `acl`") && message.contains("ZKLOCK_DIGEST_USERNAME"), "{message}");
    variables.push(("ZKLOCK_ACL", "auth::cdrwa"));
    assert_eq!(default_client(&read(None, &variables).unwrap()).security().acl[0].scheme, "auth");
}

#[test]
fn without_a_configuration_the_test_store_is_named_if_it_is_compiled_in() {
    let message = read(None, &[]).unwrap_err();
    assert!(message.starts_with("no configuration"), "{message}");
    assert_eq!(message.contains("TestStore::install()"), cfg!(feature = "testing"), "{message}");
}

#[test]
fn a_variable_that_password_env_names_sets_no_key() {
    let login = "digest = { username = 'u', password_env = 'ZKLOCK_DIGEST_PASSWORD' }";
    let config = read(Some(&format!("{FILE}{EU}{login}")), &[("ZKLOCK_DIGEST_PASSWORD", SECRET)]).unwrap();
    assert!(default_client(&config).security().digest.is_none());
}

#[test]
fn a_variable_is_refused_if_there_is_no_default_client_to_set() {
    let message = read(Some(EU), &[("ZKLOCK_NAMESPACE", "prod")]).unwrap_err();
    assert!(message.starts_with("ZKLOCK_NAMESPACE has no effect: it sets `namespace`"), "{message}");
}

/// An env file whose lines were not split puts all later lines into the first value.
#[test]
fn a_value_that_has_swallowed_other_variables_is_refused_and_not_quoted() {
    for name in ["ZKLOCK_CONNECT", "ZKLOCK_NAMESPACE", "ZKLOCK_LOCK_DELAY", "ZKLOCK_IDENTITY", "ZKLOCK_DIGEST_PASSWORD"]
    {
        for separator in ["\r", "\n", " ", ","] {
            let value = format!("a{separator}ZKLOCK_SASL_PASSWORD={SECRET}");
            let message = read(Some(FILE), &[(name, &value)]).unwrap_err();
            assert!(message.contains("another variable") && message.contains(name), "{message}");
            assert!(!message.contains(SECRET), "{message}");
        }
    }
    for separator in ["\r", "\n", " ", ";"] {
        let value = format!("zk/prod{separator}DB_PASSWORD={SECRET}");
        let message = read(Some(FILE), &[("ZKLOCK_CONNECT", &value)]).unwrap_err();
        assert!(message.contains("leftover separator") && !message.contains(SECRET), "{message}");
    }
}

#[test]
fn every_key_has_a_variable() {
    // The error for an unknown key lists the known ones.
    let keys_under = |prefix: &str| {
        let message = with_default_client(&format!("{prefix}unknown = 1")).unwrap_err().to_string();
        let listed = message.split_once("expected ").unwrap().1.split('`').skip(1).step_by(2);
        listed.map(|key| format!("{prefix}{key}")).collect::<Vec<_>>()
    };
    let with_nested = |key: String| if KEYS.contains(&&*key) { vec![key] } else { keys_under(&format!("{key}.")) };
    assert_eq!(keys_under("").into_iter().flat_map(with_nested).collect::<Vec<_>>(), KEYS);
}
