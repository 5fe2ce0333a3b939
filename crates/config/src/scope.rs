//! Expands `${...}`, `~` and relative paths, whose meaning depends on where in a config they are.

use std::cell::RefCell;
use std::env;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};
use std::rc::Rc;

use super::context::LoadContext;
use super::env_file::{self, Variables};
use super::error::{Input, Location, Result};
use super::masking::MIN_MASKED_LENGTH;

/// The deepest nesting of `${A:-${B}}`, each level of which takes a frame of the stack.
const MAX_DEPTH: usize = 64;

/// The variables and the folder that apply in one part of a config.
#[derive(Clone)]
pub struct Scope {
    pub context: Rc<LoadContext>,
    /// The folder at which relative paths start.
    pub folder: PathBuf,
    /// The variables that take precedence over the process's own.
    variables: Variables,
    /// The values that were substituted, each with its source. The scopes that `with` makes from
    /// this one share the list.
    substituted: Rc<RefCell<Vec<(String, String)>>>,
}

impl Scope {
    /// Returns the scope of a main config file.
    pub fn new(file: &Path, context: &Rc<LoadContext>) -> Self {
        Self {
            context: context.clone(),
            folder: workspace_of(file),
            variables: Variables::new(),
            substituted: Rc::default(),
        }
    }

    /// Returns the scope of an included file, whose paths start at its own folder.
    pub fn for_include(&self, file: &Path) -> Self {
        Self { folder: workspace_of(file), ..self.clone() }
    }

    /// Returns a scope with its own record of substituted values.
    pub fn for_server(&self) -> Self {
        Self { substituted: Rc::default(), ..self.clone() }
    }

    /// Returns a scope that has these variables too.
    pub fn with(&self, variables: &Variables) -> Self {
        let mut scope = self.clone();
        scope.variables.extend(variables.clone());
        scope
    }

    /// Returns the values that variables and files have supplied so far, except those known to be
    /// harmless.
    pub fn substituted(&self) -> Vec<String> {
        self.substituted.borrow().iter().map(|(_, value)| value.clone()).collect()
    }

    /// Returns the values of `substituted`, each after the name of its variable or the path of its
    /// file.
    pub fn substitutions(&self) -> Vec<(String, String)> {
        self.substituted.borrow().clone()
    }

    /// Returns a path as seen from the scope's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path).components().collect()
    }

    /// Replaces a leading `~` and each `${...}` in the text.
    pub fn expand(&self, text: &str, location: &Location) -> Result<String> {
        let (mut expanded, mut rest) = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => (home(location)?, rest),
            _ => (String::new(), text),
        };
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let end = closing_brace(after).map_err(|cause| location.error(cause))?;
            expanded.extend([before, &self.evaluate(&after[..end], location)?]);
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    fn evaluate(&self, form: &str, location: &Location) -> Result<String> {
        if let Some(path) = form.strip_prefix("file:") {
            return self.file(path, location);
        }
        if let Some(id) = form.strip_prefix("input:") {
            let name = id.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
            return self.variable(&name, location);
        }
        match form {
            "userHome" => home(location),
            "workspaceFolder" => Ok(self.folder.to_string_lossy().into()),
            "workspaceFolderBasename" => {
                Ok(self.folder.file_name().unwrap_or_default().to_string_lossy().into())
            }
            "pathSeparator" | "/" => Ok(MAIN_SEPARATOR_STR.into()),
            _ => self.variable_or_default(form, location),
        }
    }

    fn variable_or_default(&self, form: &str, location: &Location) -> Result<String> {
        let form = form.strip_prefix("env:").unwrap_or(form);
        let Some((name, default)) = form.split_once(":-") else {
            return self.variable(form, location);
        };
        match self.variable(name, location) {
            Ok(value) if !value.is_empty() => Ok(value),
            Err(error) if !error.is_unavailable() => Err(error),
            _ => {
                self.substituted.borrow_mut().pop_if(|(last, _)| last == name);
                self.expand(default, location)
            }
        }
    }

    /// Returns the value of a variable, or an error if it is not set.
    pub fn variable(&self, name: &str, location: &Location) -> Result<String> {
        if !env_file::is_name(name) {
            return Err(location.error(
                "a variable's name may hold only letters, digits and `_`; \
                 write `$${` for a literal `${`",
            ));
        }
        let input = Input::Variable(name.into());
        self.context.note_input(input.clone());
        let value = (self.variables.get(name).cloned().or_else(|| env::var(name).ok()))
            .ok_or_else(|| {
                location.missing(input, format!("the variable {} is not set", safe_name(name)))
            })?;
        if !env_file::is_harmless(name) {
            self.substituted.borrow_mut().push((name.into(), value.clone()));
        }
        Ok(value)
    }

    /// Returns the variables that are set and not empty, of those whose names `is_wanted` accepts.
    pub fn variables_named(&self, is_wanted: impl Fn(&str) -> bool) -> Variables {
        let inherited = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let all = inherited.chain(self.variables.clone());
        let mut wanted: Variables = all.filter(|(name, _)| is_wanted(name)).collect();
        wanted.retain(|_, value| !value.is_empty());
        wanted
    }

    /// Returns the text of a file, less its final newline.
    pub fn file(&self, path: &str, location: &Location) -> Result<String> {
        let resolved = self.resolve(&self.expand(path, location)?);
        self.context.note_input(Input::File(resolved.clone()));
        let text = self.context.read(&resolved, location)?;
        let value = text.strip_suffix('\n').unwrap_or(&text);
        self.substituted.borrow_mut().push((path.into(), value.into()));
        Ok(value.into())
    }
}

/// Returns the folder at which a file's relative paths start. Editors keep their config one folder
/// below the project that it is for.
fn workspace_of(file: &Path) -> PathBuf {
    let folder = file.parent().unwrap_or(file);
    let of_editor = folder.ends_with(".vscode") || folder.ends_with(".cursor");
    folder.parent().filter(|_| of_editor).unwrap_or(folder).into()
}

/// Returns as much of a variable's name as is safe to show. When `${API_KEY:-secret}` loses its
/// `:-`, the default runs on from the capitals.
fn safe_name(name: &str) -> String {
    let is_joint = |&at: &usize| {
        let (head, tail) = name.as_bytes().split_at(at);
        head[at - 2..].iter().all(u8::is_ascii_uppercase)
            && tail.len() >= MIN_MASKED_LENGTH
            && tail.iter().find(|byte| !byte.is_ascii_digit()).is_some_and(u8::is_ascii_lowercase)
    };
    (2..name.len()).find(is_joint).map_or(name.into(), |at| format!("{}...", &name[..at]))
}

fn home(location: &Location) -> Result<String> {
    let home =
        dirs::home_dir().ok_or_else(|| location.unavailable("the variable HOME is not set"))?;
    Ok(home.to_string_lossy().into())
}

/// Finds the `}` that closes a `${`, skipping nested pairs as in `${A:-${B}}`.
fn closing_brace(text: &str) -> std::result::Result<usize, &'static str> {
    let mut depth = 1;
    for (at, byte) in text.bytes().enumerate() {
        depth = depth + usize::from(byte == b'{') - usize::from(byte == b'}');
        match depth {
            0 => return Ok(at),
            MAX_DEPTH.. => return Err("`${...}` is nested too deeply"),
            _ => {}
        }
    }
    Err("`${` has no closing `}`; write `$${` for a literal `${`")
}

/// Makes a path absolute. One that cannot be made so is returned as it is: it
/// cannot be opened either, and that error is the clearer one.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_path_buf())
}
