//! The variables that editors fill in, as the worker's own `${NAME}` or as plain text.

use std::path::{Path, PathBuf};

use crate::environment::{Secrets, replace_variables};

/// Editors keep the file in one of these, and mean the folder above by the workspace.
const EDITOR_FOLDERS: [&str; 6] = [".vscode", ".cursor", ".gemini", ".roo", ".zed", ".claude"];

pub(super) struct Variables {
    pub(super) workspace: PathBuf,
}

fn home() -> String {
    std::env::home_dir().unwrap_or_default().display().to_string()
}

impl Variables {
    pub(super) fn for_file(path: &Path) -> Self {
        let folder = path.parent().unwrap_or(Path::new("."));
        let is_an_editors = EDITOR_FOLDERS.iter().any(|name| folder.ends_with(name));
        Self { workspace: folder.parent().filter(|_| is_an_editors).unwrap_or(folder).into() }
    }

    /// What is left in it is for [`Secrets::fill`], which keeps those values out of messages.
    pub(super) fn translate(&self, text: &str) -> Result<String, String> {
        replace_variables(text, |name| self.value_of(name))
    }

    /// The same for a command or an argument, where `~` is the home folder.
    pub(super) fn translate_word(&self, word: &str) -> Result<String, String> {
        match word.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok(home() + &self.translate(rest)?),
            None => self.translate(word),
        }
    }

    pub(super) fn path(&self, text: &str) -> Result<PathBuf, String> {
        Ok(self.workspace.join(Secrets::default().fill(&self.translate_word(text)?)?))
    }

    fn value_of(&self, name: &str) -> Result<String, String> {
        let (kind, argument) = name.split_once(':').unwrap_or((name, ""));
        let is_the_shells = argument.starts_with('-');
        Ok(match kind {
            "workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR" => {
                self.workspace.display().to_string()
            }
            "workspaceFolderBasename" => {
                self.workspace.file_name().unwrap_or_default().display().to_string()
            }
            "userHome" => home(),
            "pathSeparator" | "/" => "/".into(),
            // Editors take one that is not set for empty text.
            "env" if !is_the_shells && !argument.is_empty() => {
                format!("${{{argument}{}}}", if argument.contains(":-") { "" } else { ":-" })
            }
            "input" | "command" | "config" if !is_the_shells && !argument.is_empty() => {
                let variable = argument.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_");
                return Err(format!(
                    "${{{name}}} needs an editor to ask for it or look it up; write ${{env:{variable}}} instead, and set {variable} on the worker"
                ));
            }
            _ => format!("${{{name}}}"),
        })
    }
}
