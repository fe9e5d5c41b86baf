use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{ForeignPlaceholder, Mistake, Part, Step, Violation, parse};

fn parse_any_name(template: &str) -> Result<Vec<Part<String>>, Mistake> {
    parse(template, &[], |name| Some(name.to_owned()))
}

fn text(text: &str) -> Part<String> {
    Part::Text(text.to_owned())
}

fn value(parameter: &str, steps: Vec<Step>) -> Part<String> {
    Part::Placeholder { source: parameter.to_owned(), steps, spans_segments: false }
}

fn foreign(written: &str, replacement: &str) -> ForeignPlaceholder {
    ForeignPlaceholder { written: written.into(), replacement: replacement.into() }
}

/// Parses the template of a fn with these parameters.
fn parse_for(parameters: &[&str], template: &str) -> Result<Vec<Part<String>>, Mistake> {
    let names: Vec<_> = parameters.iter().map(|&name| name.to_owned()).collect();
    parse(template, &names, |name| Some(name.to_owned()))
}

fn render(parts: &[Part<String>]) -> String {
    let step = |step: &Step| match step {
        Step::Field(name) => format!(".{name}"),
        Step::Index(index) => format!(".{index}"),
        Step::Call(name) => format!(".{name}()"),
    };
    let part = |part: &Part<String>| match part {
        Part::Text(text) => text.clone(),
        Part::Placeholder { source: parameter, steps, spans_segments } => {
            let steps: String = steps.iter().map(step).collect();
            format!("<{parameter}{steps}{}>", if *spans_segments { ".." } else { "" })
        }
    };
    parts.iter().map(part).collect()
}

#[test]
fn text_and_placeholders_share_a_segment() {
    let expected = vec![text("/jobs/"), value("kind", vec![]), text("-"), value("n", vec![])];
    assert_eq!(parse_any_name("/jobs/<kind>-<n>"), Ok(expected));
}

#[test]
fn a_chain_has_fields_indices_and_calls() {
    let steps = vec![Step::Call("get_ref".into()), Step::Index(0), Step::Field("type".into())];
    assert_eq!(parse_any_name("/<r#ref.get_ref().0.r#type>"), Ok(vec![text("/"), value("ref", steps)]));
}

#[test]
fn a_rest_value_stands_for_whole_segments_anywhere() {
    for template in ["/<a..>/b", "/b/<a..>/<c..>/d", "<a..>", "<a..>/b", "/b-<a..>"] {
        assert_eq!(parse_any_name(template).map(|parts| render(&parts)).as_deref(), Ok(template));
    }
}

#[test]
fn each_mistake_is_told_apart() {
    let cases = [
        ("", Mistake::Path(Violation::Relative)),
        ("a/b", Mistake::Path(Violation::Relative)),
        ("<id>", Mistake::Path(Violation::Relative)),
        ("/", Mistake::Path(Violation::Root)),
        ("/a/", Mistake::Path(Violation::TrailingSlash)),
        ("/a//b", Mistake::Path(Violation::EmptySegment)),
        ("/a/./b", Mistake::Path(Violation::DotSegment(".".into()))),
        ("/a/..", Mistake::Path(Violation::DotSegment("..".into()))),
        ("/a/{id}", Mistake::Braces(Some(foreign("{id}", "<id>")))),
        ("/a/${id}", Mistake::Braces(Some(foreign("${id}", "<id>")))),
        ("/a/{*rest}", Mistake::Braces(Some(foreign("{*rest}", "<rest..>")))),
        ("/a/{}", Mistake::Braces(None)),
        ("/a/id}", Mistake::Braces(None)),
        ("/a/<id", Mistake::Unclosed("id".into())),
        ("/a/<id/<n>", Mistake::Unclosed("id".into())),
        ("/a/id>", Mistake::Unopened),
        ("/<a..>-b", Mistake::RestInSegment("a..".into())),
        ("/b-<a..>/b", Mistake::RestInSegment("a..".into())),
        ("/<a..><b>", Mistake::RestInSegment("a..".into())),
    ];
    for (template, mistake) in cases {
        assert_eq!(parse_any_name(template), Err(mistake), "{template}");
    }
    assert_eq!(parse("/<id>", &[], |_| None::<()>), Err(Mistake::UnknownName("id".into())));
}

#[test]
fn a_placeholder_in_another_frameworks_spelling_is_refused_with_ours() {
    for (written, replacement) in [
        (":id", "<id>"),
        ("$id", "<id>"),
        ("$ID", "<id>"),
        ("$(id)", "<id>"),
        ("#id", "<id>"),
        ("@id", "<id>"),
        ("[id]", "<id>"),
        ("[[id]]", "<id>"),
        ("%id%", "<id>"),
        ("%(id)s", "<id>"),
        ("%s", "<id>"),
        ("%d", "<id>"),
        ("%v", "<id>"),
        ("%1$s", "<id>"),
        ("%08d", "<id>"),
        ("*rest", "<rest..>"),
        ("**rest", "<rest..>"),
        ("[...rest]", "<rest..>"),
        (":type", "<type>"),
        (":tenantId", "<tenant_id>"),
        (":tenant", "<tenant_id>"),
    ] {
        for template in ["/a/_", "/_/b", "/<rest>/job-_.json"].map(|around| around.replace('_', written)) {
            let outcome = parse_for(&["self", "id", "tenant_id", "rest", "r#type"], &template);
            assert_eq!(outcome, Err(Mistake::Foreign(foreign(written, replacement))), "{template}");
        }
    }
    assert_eq!(parse_for(&["account_id"], "/a/:id"), Err(Mistake::Foreign(foreign(":id", "<account_id>"))));
    assert_eq!(parse_for(&["id"], "/account$id"), Err(Mistake::Foreign(foreign("$id", "<id>"))));
}

#[test]
fn honest_text_with_the_same_characters_is_a_path() {
    for template in [
        "/a/id",
        "/a/:all",
        "/a/:identity",
        "/cache/user:id",
        "/cache/user:<id>",
        "/cache/:<id>",
        "/<id>:id",
        "/app::id",
        "/mail/ops@id.example",
        "/a/*",
        "/a/[1]",
        "/a/[id",
        "/prices/US$",
        "/prices/$5",
        "/issue#id",
        "/50%",
        "/100%sure",
        "/%d0%b0",
        "/a%20d",
    ] {
        assert!(parse_for(&["id"], template).is_ok(), "{template}");
    }
    for template in ["/a/:id", "/a/%s"] {
        assert!(parse_for(&[], template).is_ok() && parse_for(&["self"], template).is_ok(), "{template}");
    }
}

#[test]
fn a_placeholder_holds_no_other_expression() {
    for inside in
        ["", "_", "..", "0", "a.", "a...", "a b", "a()", "a.f(1)", "a[0]", "a+1", "a.self", "a._", "a²", "a.4294967296"]
    {
        assert_eq!(parse_any_name(&format!("/<{inside}>")), Err(Mistake::Malformed(inside.into())));
    }
}

#[test]
fn the_refused_characters_are_the_servers() {
    for refused in ['\0', '\u{1F}', '\u{7F}', '\u{9F}', '\u{E000}', '\u{F8FF}', '\u{FFF0}', '\u{FFFF}', '\u{10000}'] {
        assert_eq!(parse_any_name(&format!("/a{refused}")), Err(Mistake::Path(Violation::RefusedCharacter(refused))));
    }
    for accepted in [' ', '%', '~', '\u{A0}', '\u{D7FF}', '\u{F900}', '\u{FFEF}'] {
        assert!(parse_any_name(&format!("/a{accepted}")).is_ok(), "{accepted:?}");
    }
}

#[test]
fn the_length_limit_counts_bytes_of_fixed_text() {
    assert!(parse_any_name(&format!("/{}<id>", "a".repeat(1023))).is_ok());
    assert_eq!(parse_any_name(&format!("/{}", "é".repeat(512))), Err(Mistake::Path(Violation::TooLong(1025))));
}

#[test]
fn only_a_marker_with_a_full_sequence_number_reads_as_a_contender() {
    for segment in ["lock-0000000001", "_c_<id>-lease-2147483647", "__READ__-000000001", "a-lock--2147483648"] {
        assert_eq!(parse_any_name(&format!("/a/{segment}/b")), Err(Mistake::Path(Violation::Contender)), "{segment}");
    }
    let other_numbers = ["release-5", "lock-000000001", "lock-00000000001", "lock-<n>", "lock-0000000001a"];
    let other_words = ["job-0000000001", "block-0000000000", "release-1767225600", "<id>-lease-1767225600"];
    for segment in other_numbers.into_iter().chain(other_words) {
        assert!(parse_any_name(&format!("/a/{segment}/b")).is_ok(), "{segment}");
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        "[a-dé][a-d0-9_]{0,4}".prop_map(Step::Field),
        any::<u32>().prop_map(Step::Index),
        "[a-d][a-d0-9_]{0,4}".prop_map(Step::Call),
    ]
}

fn any_template() -> impl Strategy<Value = Vec<Part<String>>> {
    let pair = ("(/[a-z %é-][a-z0-9.]{0,3}){1,2}/?", "[a-z][a-z0-9_]{0,4}", vec(any_step(), 0..3));
    (vec(pair, 1..4), any::<bool>()).prop_map(|(pairs, ends_in_rest)| {
        let mut parts: Vec<_> =
            pairs.into_iter().flat_map(|(fixed, name, steps)| [text(&fixed), value(&name, steps)]).collect();
        if let Some(Part::Placeholder { spans_segments, .. }) = parts.last_mut() {
            *spans_segments = ends_in_rest;
        }
        parts
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_well_formed_template_parses_to_its_parts(parts in any_template()) {
        prop_assert_eq!(parse_any_name(&render(&parts)), Ok(parts));
    }

    #[test]
    fn what_is_accepted_loses_nothing_and_is_a_path(template in r"/([ab/.<>{}()é]|<a>|<a\.b>|<a\.\.>){0,8}") {
        if let Ok(parts) = parse_any_name(&template) {
            prop_assert_eq!(&render(&parts), &template);
            let filled: String = parts.iter().map(|part| if let Part::Text(text) = part { text } else { "v" }).collect();
            prop_assert!(!filled.contains(['<', '>', '{', '}']), "a bracket is left in {}", filled);
            prop_assert!(filled[1..].split('/').all(|segment| !["", ".", ".."].contains(&segment)));
        }
    }

    #[test]
    fn any_input_gets_parts_or_a_printable_message(template in r"(?s)(/|<|>|\.|\{|\}|[%$:*\[\]01s]|id|.){0,12}") {
        if let Err(mistake) = parse_for(&["id"], &template) {
            let message = mistake.describe(&[]);
            prop_assert!(!message.is_empty() && !message.contains(char::is_control));
        }
    }
}
