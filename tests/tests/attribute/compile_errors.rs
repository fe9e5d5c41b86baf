//! What the compiler says about a misused attribute. `TRYBUILD=overwrite` rewrites the expected messages.

#[test]
fn each_mistake_gets_one_error_that_names_the_remedy() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
