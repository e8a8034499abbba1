//! Checks that names are safe to store and to pass to git and the file system.

use crate::{Error, Result};

const MAX_SLUG_BYTES: usize = 64;
const MAX_REF_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 255;

pub(crate) fn check_slug(slug: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = slug.len() <= MAX_SLUG_BYTES
        && slug.starts_with(is_plain)
        && slug.chars().all(|c| is_plain(c) || "-_".contains(c));
    require(is_valid, || {
        format!(
            "a deployment's name must have at most {MAX_SLUG_BYTES} lowercase letters, digits, - \
             or _, and must begin with a letter or a digit"
        )
    })
}

/// Accepts the name of a single ref. Rejects options, refspecs, patterns and expressions.
pub(crate) fn check_ref(name: &str) -> Result<()> {
    let is_valid = (1..=MAX_REF_BYTES).contains(&name.len())
        && !name.starts_with(['-', '+'])
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || ":*?[\\^~".contains(c))
        && !name.contains("..")
        && !name.contains("@{");
    require(is_valid, || {
        format!("a ref is a branch, a tag or a commit, of up to {MAX_REF_BYTES} bytes")
    })
}

pub(crate) fn is_commit(id: &str) -> bool {
    matches!(id.len(), 40 | 64) && is_hex(id)
}

pub(crate) fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Validates and normalises the path of a folder in a repository. The root is `.`.
pub(crate) fn folder(path: &str) -> Result<String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_valid = path.len() <= MAX_PATH_BYTES
        && !path.starts_with('/')
        && !path.contains(char::is_control)
        && !parts.iter().any(|part| *part == ".." || part.eq_ignore_ascii_case(".git"));
    require(is_valid, || {
        format!(
            "a path starts at the repository's root, cannot contain `..` or `.git`, and can have \
             at most {MAX_PATH_BYTES} bytes"
        )
    })?;
    Ok(if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
}

fn require(condition: bool, rule: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(rule())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_cannot_be_an_option_refspec_or_expression() {
        for name in ["main", "v1.2", "refs/pull/7/head", "größe", &"a".repeat(255)] {
            check_ref(name).unwrap();
        }
        for name in ["", "--all", "+a", "a:b", "a*", "a b", "a\n", "a~1", "a..b", &"a".repeat(256)]
        {
            check_ref(name).expect_err(name);
        }
    }

    #[test]
    fn a_path_cannot_leave_the_repository() {
        assert_eq!(["", "./", "./a//b/"].map(|it| folder(it).unwrap()), [".", ".", "a/b"]);
        folder(&"a".repeat(255)).unwrap();
        for path in ["/a", "..", "a/../..", ".git", "a/.GIT/b", "a\0", &"a".repeat(256)] {
            folder(path).expect_err(path);
        }
    }

    #[test]
    fn a_slug_is_one_plain_word() {
        check_slug(&"a".repeat(64)).unwrap();
        for slug in ["", "-a", "A", "a/b", "a@1", &"a".repeat(65)] {
            check_slug(slug).expect_err(slug);
        }
    }
}
