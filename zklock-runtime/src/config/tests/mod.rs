mod misread;
mod variables;

use std::time::Duration;

use super::*;
use crate::time::Wait;

const SECRET: &str = "31415926";

fn with_default_client(lines: &str) -> Result<Config, LockError> {
    format!("[clients.default]\n{lines}").parse()
}

fn servers(connect: &str) -> (Vec<String>, String) {
    let config = with_default_client(&format!("connect = {connect}")).unwrap();
    let (client, Target::Servers { hosts, .. }) = config.client("default").unwrap() else { panic!("in-process") };
    (hosts.iter().map(Host::to_string).collect(), client.settings().root)
}

fn saved(dir: &Path, bytes: &[u8]) -> Result<Config, LockError> {
    std::fs::write(dir.join("zklock.toml"), bytes).unwrap();
    Variables::new([]).into_config(Some(&dir.join("zklock.toml")), None)
}

/// Every later release has to read this file, and to the same effect.
#[test]
fn the_first_format_is_read_in_full() {
    let config: Config = r#"
        [clients.default]
        connect = "zk1:2181,zk2:2182/prod"
        namespace = "billing"
        session_timeout = "30s"
        connect_timeout = "1500ms"
        default_timeout = "2m"
        identity = "billing-7"
        retry_backoff = "10ms"
        max_retry_backoff = "5s"
        max_sessions = 3
        acl = ["auth::cdrwa", "digest:ops:aGFzaA==:r"]
        digest = { username = "billing", password = "pw" }

        [clients.scratch]
        connect = "in-process"
    "#
    .parse()
    .unwrap();
    let (client, _) = config.client("default").unwrap();
    let (settings, security) = (client.settings(), client.security());
    assert_eq!((&*settings.root, &*settings.identity), ("/prod/billing", "billing-7"));
    let tuning = settings.tuning;
    let spans = [tuning.session_timeout, tuning.connect_timeout, tuning.first_backoff, tuning.longest_backoff];
    assert_eq!(spans.map(|span| span.as_millis()), [30_000, 1500, 10, 5000]);
    assert_eq!((tuning.max_sessions, client.default_wait()), (3, Wait::AtMost(Duration::from_secs(120))));
    assert_eq!((&*security.acl[1].id, &*security.acl[1].permissions), ("ops:aGFzaA==", "r"));
    assert_eq!(security.digest.unwrap().password().unwrap(), "pw");

    let (scratch, target) = config.client("scratch").unwrap();
    let defaults = scratch.settings();
    assert_eq!((target, scratch.default_wait()), (&Target::InProcess, Wait::Forever));
    assert_eq!([defaults.tuning.session_timeout, defaults.tuning.connect_timeout].map(|span| span.as_secs()), [20, 10]);
    assert!(defaults.identity.ends_with(&format!(":{}", std::process::id())));
}

#[test]
fn hosts_are_read_as_people_write_them() {
    for connect in [r#""a:2181,b:2/c""#, r#"" a , b:2/c/ ""#, r#"["a", "b:2/c"]"#, r#""a,,b:2,/c""#] {
        assert_eq!(servers(connect), (vec!["a:2181".into(), "b:2".into()], "/c".into()), "{connect}");
    }
    assert_eq!(servers(r#""[::1],[::1]:7/""#), (vec!["[::1]:2181".into(), "[::1]:7".into()], String::new()));
}

#[test]
fn files_are_read_as_people_save_them() {
    let dir = tempfile::tempdir().unwrap();
    let text = "\u{FEFF}[clients.default]\r\nconnect = \"zk\"\r\nidentity = \"é\"\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(saved(dir.path(), &bytes).unwrap().client("default").unwrap().0.settings().identity, "é");
    }
    let error = saved(dir.path(), b"[clients.default]\nidentity = \"\xE9\"").unwrap_err().to_string();
    assert!(error.contains("zklock.toml, line 2") && error.contains("as UTF-8"), "{error}");
}

#[test]
fn a_mistake_names_the_file_the_line_and_the_remedy() {
    let dir = tempfile::tempdir().unwrap();
    for (line, remedy) in [
        ("conect = \"zk\"", "expected one of `connect`, `namespace`"),
        ("connect = zk:2181", "the file must be TOML"),
        ("connect = \"zk:port\"", "is not a host and port"),
        ("connect = \"2181\"", "is not a host and port"),
        ("connect = \"a b\"", "is not a host and port"),
        ("connect = \"zk,in-process\"", "is not a host and port"),
        ("connect = \"\"", "names no server"),
        ("connect = \"a/c,b/c\"", "chroot only after the last"),
        ("connect = \"tcp://zk\"", "no URL"),
        ("session_timeout = 20", "with a unit"),
        ("session_timeout = \"20\"", "with a unit"),
        ("connect_timeout = \"0s\"", "from \"1ms\""),
        ("namespace = \"a/../b\"", "not a ZooKeeper path"),
        ("identity = \"__REVOKE__\"", "readable text"),
        ("max_sessions = 0", "nonzero"),
        ("acl = [\"anyone\"]", "scheme:id:permissions"),
        ("acl = [\"world:anyone:cr\"]", "at least `cdr`"),
        ("digest = { username = \"u\" }", "exactly one of `password`"),
        #[cfg(not(feature = "tls"))]
        ("tls = { ca_file = \"ca.pem\" }", "needs the `tls` feature"),
        #[cfg(feature = "tls")]
        ("tls = { ca_file = \"ca.pem\", key_file = \"key.pem\" }", "both `cert_file` and `key_file`"),
        #[cfg(not(feature = "sasl"))]
        ("sasl = { username = \"u\", password = \"p\" }", "needs the `sasl` feature"),
        #[cfg(not(feature = "kerberos"))]
        ("kerberos = {}", "needs the `kerberos` feature"),
        #[cfg(feature = "kerberos")]
        ("kerberos = { service = \"zookeeper/zk1@EXAMPLE.COM\" }", "the realm comes from krb5.conf"),
        #[cfg(feature = "kerberos")]
        ("kerberos = { keytab = \"billing.keytab\" }", "`service` or `host`"),
    ] {
        let error = saved(dir.path(), format!("# locks\n[clients.default]\n{line}\n").as_bytes()).unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(message.contains("zklock.toml, line 3: ") && message.contains(remedy), "{line}: {message}");
    }
    let error = saved(dir.path(), b"connect = \"zk\"").unwrap_err().to_string();
    assert!(error.contains("line 1") && error.contains("under a header such as `[clients.default]`"), "{error}");
}

#[test]
#[cfg(all(feature = "sasl", feature = "kerberos"))]
fn a_client_cannot_have_two_sasl_logins() {
    let text = "[clients.default]\nconnect = \"zk\"\nkerberos = {}\nsasl = { username = \"u\", password = \"p\" }";
    let error = text.parse::<Config>().unwrap_err().to_string();
    assert!(error.contains("line 1") && error.contains("both `sasl` and `kerberos`"), "{error}");
}

#[test]
fn a_client_with_a_login_has_to_say_whom_its_nodes_admit() {
    for login in [
        "digest = { username = 'u', password = 'p' }",
        "digest = { username = 'u', password_file = 'password' }",
        #[cfg(feature = "sasl")]
        "sasl = { username = 'u', password = 'p' }",
        #[cfg(feature = "kerberos")]
        "kerberos = {}",
    ] {
        let text = format!("\n[clients.eu]\nconnect = 'zk'\n{login}\n");
        let error = text.parse::<Config>().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("line 2"), "{error}");
        let deserialised = toml::from_str::<Config>(&text).unwrap_err();
        for acl in ["\"auth::cdrwa\"", "\"world:anyone:cdrwa\""] {
            assert!(error.to_string().contains(acl) && deserialised.message().contains(acl), "{error}");
            format!("{text}acl = {acl}").parse::<Config>().unwrap().client("eu").unwrap();
        }
    }
}

#[test]
fn a_missing_client_or_connect_says_what_to_add() {
    let config: Config = "\n[clients.eu]\nnamespace = \"n\"".parse().unwrap();
    let [no_connect, no_client] = ["eu", "us"].map(|name| config.client(name).unwrap_err().to_string());
    assert!(no_connect.contains("line 2: client `eu` has no `connect`"), "{no_connect}");
    assert!(no_client.contains("add a `[clients.us]` table") && no_client.contains("one of `eu`"), "{no_client}");
    assert_eq!(config.with_connect("eu", "zk").unwrap().client("eu").unwrap().0.settings().root, "/n");
}

#[test]
fn secrets_show_neither_in_debug_output_nor_in_errors() {
    let good = format!("acl = \"digest:u:{SECRET}:cdr\"\ndigest = {{ username = \"u\", password = \"{SECRET}\" }}");
    assert!(!format!("{:?}", with_default_client(&good).unwrap()).contains(SECRET));
    for line in [
        "digest = { username = \"u\", password = SECRET }",
        "digest = { username = \"u\", password = SECRET.5 }",
        "digest = { username = \"u\", password = xSECRET }",
        "digest = { username = \"u\", password = \"SECRET }",
        "digest = { username = \"u\", pasword = \"SECRET\" }",
        "digest = { username = \"u:SECRET\", password = \"\" }",
        "digest = \"u:SECRET\"",
        "acl = \"digest:u:SECRET\"",
        "connect = \"u:SECRET@zk\"",
    ] {
        let error = with_default_client(&line.replace("SECRET", SECRET)).unwrap_err();
        assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
    }
}

#[test]
fn a_password_file_is_beside_the_config_and_its_blank_lines_do_not_count() {
    let dir = tempfile::tempdir().unwrap();
    let text =
        b"[clients.default]\nconnect = 'zk'\nacl = 'auth::cdr'\ndigest = { username = \"u\", password_file = \"pw\" }";
    let login = saved(dir.path(), text).unwrap().client("default").unwrap().0.security().digest.unwrap();
    assert!(login.password().unwrap_err().to_string().contains("cannot read"));
    for (content, password) in [
        (" a b \n", " a b "),
        ("a\r\n", "a"),
        ("a\r", "a"),
        ("a", "a"),
        ("a\n\n", "a"),
        ("a \r\n \t\r\n\r\n", "a "),
        ("\n \n a", " a"),
        ("a\nb\n", "a\nb"),
    ] {
        std::fs::write(dir.path().join("pw"), content).unwrap();
        assert_eq!(login.password().unwrap(), password);
    }
    for blank in ["", "\n", " \r\n\n"] {
        std::fs::write(dir.path().join("pw"), blank).unwrap();
        assert!(login.password().unwrap_err().to_string().contains("pw holds no password"));
    }
}

#[test]
fn it_can_be_part_of_an_applications_config() {
    #[derive(Deserialize)]
    struct Application {
        locks: Config,
    }

    let application: Application = toml::from_str("[locks.clients.default]\nconnect = \"in-process\"").unwrap();
    assert_eq!(application.locks.client("default").unwrap().1, &Target::InProcess);
}
