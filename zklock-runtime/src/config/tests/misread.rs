//! Values that would be read as something other than what was meant.

use figment::Figment;
use figment::providers::{Format, Serialized, Yaml};
use figment::value::Value;

use super::*;

fn refusal(line: &str) -> String {
    let error = with_default_client(line).expect_err(line);
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

fn settings(config: &Config) -> Settings {
    config.client("default").unwrap().0.settings()
}

#[test]
fn what_another_tool_left_in_the_root_is_refused_by_name() {
    for (root, named) in [
        ("prod # main cluster", "comment (`#`)"),
        ("prod\t#main", "comment (`#`)"),
        ("prod# main", "comment (`#`)"),
        ("prod # see https://wiki/zk", "comment (`#`)"),
        ("prod ; main", "comment (`;`)"),
        ("prod // main", "comment (`//`)"),
        ("prod /* main */", "comment (`/*`)"),
        ("prod;zk2:2181/prod", "separator (`;`)"),
        ("prod;", "separator (`;`)"),
        ("prod|zk2", "separator (`|`)"),
        ("prod,", "separator"),
        ("prod \\", "separator (`\\`)"),
        ("prod\\n", "separator (`\\n`)"),
        ("prod RUST_LOG=info", "separator (`RUST_LOG=`)"),
        ("prod?timeout=5", "separator (`timeout=`)"),
        ("prod\"", "quote (`\"`)"),
        ("'prod'", "quote (`'`)"),
        ("“prod”", "quote (`“`)"),
        ("`hostname`", "quote"),
        ("${ENV}", "placeholder (`${ENV}`)"),
        ("${ENV:-prod}/a", "placeholder (`${ENV:-prod}`)"),
        ("a-$ENV/b", "placeholder (`$ENV`)"),
        ("$(POD_NAMESPACE)", "placeholder (`$(POD_NAMESPACE)`)"),
        ("{{ .Values.env }}", "placeholder (`{{ .Values.env }}`)"),
        ("{env}", "placeholder (`{env}`)"),
        ("%DEPLOYMENT%", "placeholder (`%DEPLOYMENT%`)"),
        ("%(env)s", "placeholder (`%(env)`)"),
        ("@project.env@", "placeholder"),
        ("<no value>", "placeholder (`<no value>`)"),
        ("__ENV__", "placeholder (`__ENV__`)"),
        ("prod\u{200B}", "invisible character (U+200B)"),
        ("my\u{A0}team", "invisible character (U+00A0)"),
        ("prod😀", "refuses the character U+1F600"),
    ] {
        for line in [format!("namespace = '''{root} '''"), format!("connect = '''zk:2181/{root} '''")] {
            let message = refusal(&line);
            assert!(message.contains("line 2") && message.contains(named), "{line}: {message}");
        }
    }
    for (connect, named) in [
        ("\"zk:2181\"", "quote"),
        ("zk:2181 # main", "comment"),
        ("in-process # for now", "comment"),
        ("zk1:2181;zk2:2181", "separator"),
        ("${ZK_HOSTS}", "placeholder"),
        ("zk1:2181/prod zk2:2181/prod", "follows the chroot"),
        ("zk1/prod zk2/prod", "follows the chroot"),
        ("zk/prod:2181", "follows the chroot"),
        ("::1:2181", "\"[::1]:2181\""),
        ("fd00::7", "\"[fd00::7]:2181\""),
    ] {
        let message = refusal(&format!("connect = '{connect}'"));
        assert!(message.contains(named), "{connect}: {message}");
    }
}

#[test]
fn a_root_with_a_separate_accent_is_refused_unless_the_accent_is_an_escape() {
    for name in ["cafe\u{301}", "\u{30AB}\u{3099}", "\u{1112}\u{1161}\u{11AB}"] {
        for line in [format!("namespace = '{name}'"), format!("connect = ['zk1', 'zk2/{name}']")] {
            assert!(refusal(&line).contains("line 2: a letter is stored in two parts"), "{line}");
        }
    }
    let variables = [("ZKLOCK_CONNECT", "zk"), ("ZKLOCK_NAMESPACE", "cafe\u{301}")];
    let error = Variables::new(variables.map(|(name, value)| (name.into(), value.into()))).into_config(None, None);
    assert!(
        error
            .unwrap_err()
            .to_string()
            .ends_with("as \\u0301 between double quotes in the file (from ZKLOCK_NAMESPACE)")
    );

    for (written, root) in [("café 한 ガ", "/café 한 ガ"), ("cafe\\u0301", "/cafe\u{301}")] {
        let config = with_default_client(&format!("connect = 'zk'\nnamespace = \"{written}\"")).unwrap();
        assert_eq!(settings(&config).root, root);
    }
}

#[test]
fn what_copying_left_in_a_line_is_named() {
    for (line, named) in [
        ("```toml", "Markdown fence"),
        ("connect = “zk”", "curly quotes"),
        ("connect\u{A0}= 'zk'", "invisible character (U+00A0)"),
        ("connect = 'zk'\u{200B}", "invisible character (U+200B)"),
        ("identity = 'it’s' x", "the file must be TOML"),
    ] {
        let message = refusal(line);
        assert!(message.contains("line 2") && message.contains(named), "{line}: {message}");
    }
}

#[test]
fn ordinary_names_are_roots() {
    for name in ["my team", "o'brien", "team#1", "50%", "caf%C3%A9", "US$", "R&D", "env=prod", "v:2", "a (old)", "東京"]
    {
        let config = with_default_client(&format!("connect = \"zk/{name}\"\nnamespace = \"{name}\"")).unwrap();
        assert_eq!(settings(&config).root, format!("/{name}/{name}"));
    }
    assert_eq!(settings(&with_default_client("connect = 'zk'\nnamespace = 'Acme, Inc'").unwrap()).root, "/Acme, Inc");
}

#[test]
fn an_acl_string_is_split_between_entries_and_not_inside_a_name() {
    let entries = |acl: &str| {
        let config = with_default_client(&format!("connect = 'zk'\nacl = {acl}")).unwrap();
        let acl = config.client("default").unwrap().0.security().acl;
        acl.iter().map(|entry| format!("{}|{}|{}", entry.scheme, entry.id, entry.permissions)).collect::<Vec<_>>()
    };
    for acl in ["'auth::r,sasl:ops:cdrwa'", "'auth::r, sasl:ops:cdrwa'", "['auth::r,sasl:ops:cdrwa']"] {
        assert_eq!(entries(acl), ["auth||r", "sasl|ops|cdrwa"]);
    }
    assert_eq!(
        entries(r"'ip:fd00::/8:r,x509:CN=a,OU=b, O=Doe\, John:cdrwa,digest:u:aGFzaA==:r'"),
        ["ip|fd00::/8|r", r"x509|CN=a,OU=b, O=Doe\, John|cdrwa", "digest|u:aGFzaA==|r"]
    );
    for acl in ["auth::r;sasl:ops:cdrwa", "auth::r sasl:ops:cdrwa", "auth::rx,sasl:ops:cdrwa", "auth::r,ops:cdrwa"] {
        assert!(refusal(&format!("acl = '{acl}'")).contains("commas between entries"), "{acl}");
    }
}

#[test]
fn a_capital_m_is_not_taken_for_months() {
    assert!(refusal("default_timeout = '10M'").contains("for minutes write \"10m\""));
    assert!(refusal("session_timeout = '1 M 30s'").contains("for minutes write \"1 m 30s\""));
}

#[test]
fn a_count_may_be_in_quotes() {
    let config = with_default_client("connect = 'zk'\nmax_sessions = '3'").unwrap();
    assert_eq!(settings(&config).tuning.max_sessions, 3);
    assert!(refusal("max_sessions = 256").contains("at most 255"));
}

#[test]
fn values_whose_type_a_format_guessed_are_read_as_meant_or_ask_for_quotes() {
    let yaml = "clients:\n  default:\n    connect: zk\n    acl: auth::cdr\n    namespace:\n    digest:\n      username: u\n      password: p";
    // figment reads a variable's value with this `parse`.
    let with_variable = |key: &str, value: &str| {
        let variable = Serialized::default(&format!("clients.default.{key}"), value.parse::<Value>().unwrap());
        Figment::from(Yaml::string(yaml)).merge(variable).extract::<Config>().map_err(|error| error.to_string())
    };
    let read = settings(&with_variable("identity", "4711").unwrap());
    assert_eq!((&*read.identity, &*read.root), ("4711", ""));
    for key in ["digest.password", "digest.username", "namespace"] {
        let message = with_variable(key, SECRET).unwrap_err();
        assert!(message.contains("put it in quotes") && message.contains(key), "{message}");
        assert!(!message.contains(SECRET), "{message}");
    }
    let quoted = with_variable("digest.password", "\"007\"").unwrap();
    assert_eq!(quoted.client("default").unwrap().0.security().digest.unwrap().password().unwrap(), "007");
}

#[test]
fn a_huge_or_endless_file_is_refused() {
    let comment = |bytes: usize| format!("#{}", "x".repeat(bytes - 1));
    let dir = tempfile::tempdir().unwrap();
    assert!(saved(dir.path(), comment(2 << 20).as_bytes()).is_ok());
    let too_long = comment((2 << 20) + 1);
    for outcome in [saved(dir.path(), too_long.as_bytes()), too_long.parse(), Config::from_file("/dev/zero")] {
        assert!(outcome.unwrap_err().to_string().contains("larger than the limit of 2 MiB"));
    }
}
