//! Makes doctests of the Rust samples in the manual, and checks its links.

/// Gives each page a module whose documentation it is.
macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const DOCTESTED: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    changelog: "CHANGELOG.md",
    examples: "examples/README.md",
    configuration: "docs/configuration.md",
    curator: "docs/curator.md",
    guarantees: "docs/guarantees.md",
    operating: "docs/operating.md",
    performance: "docs/performance.md",
    recipes: "docs/recipes.md",
    reference: "docs/reference.md",
    architecture: "docs/internals/architecture.md",
    formats: "docs/internals/formats.md",
    lease: "docs/internals/lease.md",
    testing: "docs/internals/testing.md",
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

    use super::DOCTESTED;

    /// Its listing needs axum and PostgreSQL, so `examples/services` builds it as a program, and runs it.
    const GUIDE: &str = "docs/guide.md";

    fn root() -> &'static Path {
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
    }

    /// The Markdown files at and below `path`, without those in hidden folders and build output.
    fn pages_under(path: &Path) -> Vec<PathBuf> {
        if path.is_file() {
            return Vec::from_iter(path.extension().is_some_and(|end| end == "md").then(|| path.to_owned()));
        }
        let entries = path.read_dir().unwrap().map(Result::unwrap);
        let ours = entries.filter(|entry| {
            let name = entry.file_name();
            !name.to_string_lossy().starts_with('.') && name != "target" && !entry.path().is_symlink()
        });
        ours.flat_map(|entry| pages_under(&entry.path())).collect()
    }

    fn events(page: &Path) -> Vec<Event<'static>> {
        let text = fs::read_to_string(page).unwrap();
        Parser::new_ext(&text, Options::ENABLE_TABLES).map(Event::into_static).collect()
    }

    /// The anchor of each heading, as GitHub makes it.
    fn anchors(page: &Path) -> Vec<String> {
        let (mut anchors, mut heading) = (Vec::new(), String::new());
        for event in events(page) {
            match event {
                Event::Start(Tag::Heading { .. }) => heading.clear(),
                Event::Text(text) | Event::Code(text) => heading.push_str(&text),
                Event::End(TagEnd::Heading(_)) => {
                    let words = heading.to_lowercase().replace(' ', "-");
                    anchors.push(words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect());
                }
                _ => {}
            }
        }
        anchors
    }

    fn leads_somewhere(page: &Path, link: &str) -> bool {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
        target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
    }

    #[test]
    fn every_relative_link_leads_to_a_file_and_a_heading() {
        let mut links = Vec::new();
        for page in pages_under(root()) {
            for event in events(&page) {
                if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                    && !dest_url.contains("://")
                {
                    links.push((page.clone(), dest_url.into_string()));
                }
            }
        }
        assert!(!links.is_empty());
        links.retain(|(page, link)| !leads_somewhere(page, link));
        assert!(links.is_empty(), "these links are broken: {links:#?}");
    }

    #[test]
    fn no_page_is_left_out_of_the_doctests() {
        let mut compiled: Vec<_> = DOCTESTED.iter().chain([&GUIDE]).map(|page| root().join(page)).collect();
        let mut pages = pages_under(root());
        compiled.sort();
        pages.sort();
        assert_eq!(pages, compiled);
    }

    #[test]
    fn no_sample_is_ignored() {
        for page in pages_under(root()) {
            for event in events(&page) {
                if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(labels))) = event {
                    assert!(!labels.contains("ignore"), "{} has a sample that is not compiled", page.display());
                }
            }
        }
    }
}
