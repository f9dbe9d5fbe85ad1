//! The docs link to many source files, and a move of one must not go unnoticed.

use std::fs;
use std::path::Path;

use anyhow::Result;

#[test]
fn every_relative_link_in_the_docs_leads_to_a_file() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut links = Vec::new();
    for folder in [root.join("docs"), root] {
        for entry in fs::read_dir(&folder)? {
            let page = entry?.path();
            if page.extension() != Some("md".as_ref()) {
                continue;
            }
            for after_text in fs::read_to_string(&page)?.split("](").skip(1) {
                let target = after_text.split([')', '#']).next().unwrap();
                if !target.contains("://") {
                    links.push((page.clone(), folder.join(target)));
                }
            }
        }
    }
    assert!(!links.is_empty());
    links.retain(|(_page, target)| !target.exists());
    assert!(links.is_empty(), "these pages link to missing files: {links:#?}");
    Ok(())
}
