//! Checks that the config examples in every Markdown file are valid, and that its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A Markdown file, split into its code blocks and the text around them.
struct Page {
    path: PathBuf,
    prose: String,
    /// The info string and the text of each fenced code block.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let mut page = Self { path, prose: String::new(), blocks: Vec::new() };
        let mut in_block = false;
        for line in fs::read_to_string(&page.path).unwrap().lines() {
            if let Some(info) = line.trim_start().strip_prefix("```") {
                in_block = !in_block;
                if in_block {
                    page.blocks.push((info.to_owned(), String::new()));
                }
                continue;
            }
            let text =
                if in_block { &mut page.blocks.last_mut().unwrap().1 } else { &mut page.prose };
            text.push_str(line);
            text.push('\n');
        }
        assert!(!in_block, "{} ends inside a code block", page.path.display());
        page
    }

    /// Returns every YAML block, and every JSON block that defines servers. A block that is only
    /// part of a config is marked `yaml fragment`, which leaves it out.
    fn configs(&self) -> Vec<&str> {
        let mut configs = Vec::new();
        for (info, text) in &self.blocks {
            let has_servers = text.contains("\"mcpServers\"") || text.contains("\"servers\": {");
            if info == "yaml" || (info.starts_with("json") && has_servers) {
                configs.push(text.as_str());
            }
        }
        configs
    }

    /// Returns the target of every link and image that is within the repository.
    fn relative_links(&self) -> Vec<&str> {
        let outside_code = self.prose.split('`').step_by(2);
        outside_code
            .flat_map(|text| text.split("](").skip(1))
            .filter_map(|rest| rest.split([')', ' ']).next())
            .filter(|target| !target.contains(':'))
            .collect()
    }

    /// Returns true if one of the headings has this anchor, as GitHub derives it.
    fn has_anchor(&self, anchor: &str) -> bool {
        self.prose.lines().filter(|line| line.starts_with('#')).any(|line| {
            let mut title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
            title == anchor
        })
    }
}

/// Reads every Markdown file of the repository, leaving out hidden folders and downloaded files.
fn pages() -> Vec<Page> {
    let mut pages = Vec::new();
    let mut folders = vec![PathBuf::from(env!("CARGO_MANIFEST_DIR"))];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') || name == "target" || name == "node_modules" {
                continue;
            }
            let path = entry.path();
            if entry.file_type().unwrap().is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(Page::read(path));
            }
        }
    }
    pages
}

/// Returns a made-up value for every word that a config could mean as a variable.
fn variables(config: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for mark in ["${", "env:", "input:"] {
        for rest in config.split(mark).skip(1) {
            let is_in_name = |c: &char| c.is_ascii_alphanumeric() || *c == '_' || *c == '-';
            let name: String = rest.chars().take_while(is_in_name).collect();
            let name = name.replace('-', "_").to_uppercase();
            let value = match name.as_str() {
                "" => continue,
                "REDIS_URL" => "redis://127.0.0.1".to_owned(),
                _ => format!("{name:x<32}"),
            };
            variables.push((name, value));
        }
    }
    variables
}

/// Creates the files that the examples name.
fn write_named_files(home: &Path) {
    let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(home.join("cert.pem"), certified.cert.pem()).unwrap();
    fs::write(home.join("key.pem"), certified.signing_key.serialize_pem()).unwrap();
    fs::write(home.join("secrets.env"), "UNUSED=1\n").unwrap();
    fs::create_dir(home.join(".cursor")).unwrap();
    fs::write(home.join(".cursor/mcp.json"), "{}").unwrap();
}

#[test]
fn every_config_example_passes_check() {
    let home = TempDir::new().unwrap();
    write_named_files(home.path());
    let mut checked = 0;
    for page in pages() {
        for config in page.configs() {
            fs::write(home.path().join("greenroom.yaml"), config).unwrap();
            let mut command = Command::new(env!("CARGO_BIN_EXE_greenroom"));
            command.arg("check").current_dir(home.path()).env_clear();
            let output = command.env("HOME", home.path()).envs(variables(config)).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{}:\n{config}\n{stderr}", page.path.display());
            checked += 1;
        }
    }
    assert!(checked >= 10, "found only {checked} examples");
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in pages() {
        for link in page.relative_links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.path.clone(),
                _ => page.path.parent().unwrap().join(file),
            };
            if !(target.exists() && (anchor.is_empty() || Page::read(target).has_anchor(anchor))) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
            checked += 1;
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
    assert!(checked >= 100, "found only {checked} links");
}
