//! The Helm chart as users get it: [`package`].

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use crate::shell::{Run, command};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const NO_RUNBOOKS: &str = "runbookUrl: \"\"";

/// An image's name, in the two parts that the chart's values have.
#[derive(Clone, Debug)]
pub struct ImageName {
    pub repository: String,
    pub tag: String,
}

impl FromStr for ImageName {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<ImageName> {
        let Some((repository, tag)) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) else {
            bail!("it has no tag; write REPOSITORY:TAG");
        };
        let is_made_of = |text: &str, others: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
        };
        ensure!(
            is_made_of(repository, "._-/:") && repository == repository.to_lowercase(),
            "a repository is made of lower-case letters, digits and ._-/:"
        );
        ensure!(is_made_of(tag, "._-"), "a tag is made of letters, digits and ._-");
        Ok(ImageName { repository: repository.into(), tag: tag.into() })
    }
}

/// Writes the chart's archive into `out`, and returns its path. What is given becomes its default.
pub fn package(out: &Path, image: Option<&ImageName>, runbook_url: Option<&str>) -> Result<PathBuf> {
    let folder = tempfile::tempdir()?;
    command("cp", &["-R", "charts/tailrace", "LICENSE"]).arg(folder.path()).run()?;
    let copy = folder.path().join("tailrace");
    fs::rename(folder.path().join("LICENSE"), copy.join("LICENSE"))?;
    check_version(&fs::read_to_string(copy.join("Chart.yaml"))?)?;
    let values = copy.join("values.yaml");
    if let Some(image) = image {
        fs::write(&values, with_image(&fs::read_to_string(&values)?, image)?)?;
    }
    if let Some(url) = runbook_url {
        fs::write(
            &values,
            replaced(&fs::read_to_string(&values)?, NO_RUNBOOKS, &format!("runbookUrl: {url:?}"))?,
        )?;
    }
    command("helm", &["package"]).arg(&copy).arg("--destination").arg(out).run()?;
    Ok(out.join(format!("tailrace-{VERSION}.tgz")))
}

fn check_version(chart: &str) -> Result<()> {
    for field in ["version", "appVersion"] {
        let expected = format!("{field}: {VERSION}");
        ensure!(
            chart.lines().any(|line| line == expected),
            "Chart.yaml must say `{expected}`, as Cargo does"
        );
    }
    Ok(())
}

fn with_image(values: &str, image: &ImageName) -> Result<String> {
    // Unquoted, a tag such as 1.10 would be a number.
    let named = format!("  repository: {:?}\n  tag: {:?}\n", image.repository, image.tag);
    replaced(values, "  repository: tailrace\n  tag: dev\n", &named)
}

/// Edits the text, since `helm show values` is read for its comments.
fn replaced(values: &str, old: &str, new: &str) -> Result<String> {
    ensure!(values.matches(old).count() == 1, "values.yaml must hold this once:\n{old}");
    Ok(values.replace(old, new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_has_the_workspace_s_version() {
        let chart = include_str!("../../charts/tailrace/Chart.yaml");
        check_version(chart).unwrap();
        assert!(check_version(&chart.replace("appVersion: ", "appVersion: 1")).is_err());
    }

    #[test]
    fn an_image_becomes_the_default() {
        let image = "registry.example:5000/team/tailrace:1.10".parse().unwrap();
        let values = with_image(include_str!("../../charts/tailrace/values.yaml"), &image).unwrap();
        replaced(&values, NO_RUNBOOKS, "").unwrap();
        assert!(values.contains("  repository: \"registry.example:5000/team/tailrace\"\n  tag: \"1.10\"\n"));
    }

    #[test]
    fn a_name_that_no_registry_takes_is_refused() {
        for (name, cause) in [
            ("tailrace", "no tag"),
            ("registry.example:5000/tailrace", "no tag"),
            ("registry.example/Team/tailrace:1", "lower-case"),
            ("tailrace@sha256:00", "a repository"),
            ("tailrace:", "a tag"),
            ("tailrace:1.0.0+build", "a tag"),
        ] {
            let refusal = name.parse::<ImageName>().expect_err(name).to_string();
            assert!(refusal.contains(cause), "{name}: {refusal}");
        }
    }
}
