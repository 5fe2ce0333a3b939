//! Reads the settings with which the gateway proves itself to a provider.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;
use url::Url;

use super::error::{ConfigError, Result};
use super::field::Field;
use super::scope::absolute;
use super::section::{Keys, Section};
use super::signing_key::SigningKey;

const MAX_KEYS: usize = 100;
const ENTRA_KEYS: Keys = &["tenantId", "clientId", "clientSecret", "authority", "scope"];
const ENTRA_AUTHORITY: &str = "https://login.microsoftonline.com";
const ENTRA_SCOPE: &str = "https://cognitiveservices.azure.com/.default";
const AWS_FILE_VARIABLES: Keys = &[
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];
const GOOGLE_VARIABLES: Keys =
    &["CLOUDSDK_CONFIG", "GCE_METADATA_HOST", "GOOGLE_APPLICATION_CREDENTIALS", "NO_GCE_CHECK"];
/// The kinds of Google's credential files, each with the members that it must have.
const GOOGLE_FILE_TYPES: [(&str, Keys); 4] = [
    ("service_account", &["client_email", "private_key"]),
    ("authorized_user", &["client_id", "client_secret", "refresh_token"]),
    ("external_account", &["audience", "token_url", "credential_source"]),
    ("impersonated_service_account", &["service_account_impersonation_url", "source_credentials"]),
];

/// A provider's credential. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq)]
pub enum CredentialSpec {
    /// These are the distinct values of `apiKey`. A provider that needs no key has none.
    Keys(Vec<String>),
    Entra(EntraClient),
    Aws(AwsChain),
    Google(GoogleCredentials),
}

/// An application that is registered with Microsoft Entra ID.
#[derive(Clone, PartialEq)]
pub struct EntraClient {
    pub tenant: String,
    pub id: String,
    pub secret: String,
    /// The address of the sign-in service, which is Azure's public one by default.
    pub authority: Url,
    pub scope: String,
}

/// The inputs of the standard AWS credential chain.
#[derive(Clone, PartialEq)]
pub struct AwsChain {
    /// The profile to use, in place of all that the variables say about who the gateway is.
    pub profile: Option<String>,
    /// The `AWS_*` variables of the environment and the `envFile`.
    pub variables: BTreeMap<String, String>,
    pub home: Option<PathBuf>,
}

/// The place where Google's credentials come from.
#[derive(Clone, PartialEq)]
pub enum GoogleCredentials {
    /// This is the text of `credentialsFile`.
    File(String),
    /// These are the application default credentials.
    Default {
        /// The file to try first.
        file: Option<PathBuf>,
        /// The metadata server to ask if that file does not exist. Without one, it must exist.
        metadata_host: Option<String>,
    },
}

impl CredentialSpec {
    /// Returns the values of `apiKey`.
    pub fn keys(&self) -> &[String] {
        if let Self::Keys(keys) = self { keys } else { &[] }
    }

    /// Returns the secrets that are known before any token has been asked for, apart from the keys.
    pub fn secrets(&self) -> Vec<String> {
        match self {
            Self::Keys(_) | Self::Google(GoogleCredentials::Default { .. }) => Vec::new(),
            Self::Entra(client) => vec![client.secret.clone()],
            Self::Aws(chain) => {
                ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"]
                    .iter()
                    .filter_map(|name| chain.variables.get(*name).cloned())
                    .collect()
            }
            Self::Google(GoogleCredentials::File(text)) => {
                let file: Value = serde_json::from_str(text).unwrap_or_default();
                [&file, &file["source_credentials"]]
                    .iter()
                    .flat_map(|it| ["client_secret", "refresh_token"].map(|key| it[key].as_str()))
                    .filter_map(|secret| secret.map(Into::into))
                    .collect()
            }
        }
    }

    /// Returns the files and folders that the gateway may read when it needs a token.
    ///
    /// No server may create one either, since such a file can name a command for the gateway to
    /// run, or another file for it to send somewhere.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Keys(_) | Self::Entra(_) => Vec::new(),
            Self::Aws(chain) if chain.has_keys_in_variables() => Vec::new(),
            Self::Aws(AwsChain { variables, home, .. }) => {
                let named = AWS_FILE_VARIABLES.iter().filter_map(|name| variables.get(*name));
                named.map(PathBuf::from).chain(home.iter().map(|it| it.join(".aws"))).collect()
            }
            Self::Google(GoogleCredentials::Default { file, .. }) => Vec::from_iter(file.clone()),
            Self::Google(GoogleCredentials::File(text)) => {
                let file: Value = serde_json::from_str(text).unwrap_or_default();
                Vec::from_iter(
                    file["credential_source"]["file"].as_str().map(|it| absolute(it.as_ref())),
                )
            }
        }
    }
}

impl AwsChain {
    /// Whether the chain ends at its first step, and reads no file.
    pub fn has_keys_in_variables(&self) -> bool {
        let is_set = |name: &str| self.variables.contains_key(name);
        self.profile.is_none() && is_set("AWS_ACCESS_KEY_ID") && is_set("AWS_SECRET_ACCESS_KEY")
    }
}

/// Reads `apiKey`, which is one key or a list. A partial reload goes on with the keys that are left.
pub fn keys(field: Field) -> Result<CredentialSpec> {
    let items = field.one_or_more();
    if !(1..=MAX_KEYS).contains(&items.len()) {
        return Err(field.error(format!("takes a key, or a list of 1 to {MAX_KEYS} keys")));
    }
    let read: Vec<Result<String>> = items.iter().map(|item| api_key(*item)).collect();
    let has_any = read.iter().any(Result::is_ok);
    let mut keys = Vec::new();
    for (item, key) in items.iter().zip(read) {
        let key = match has_any {
            true => field
                .scope
                .context
                .fall_back(key.map(Some), "that key is not used", |_| Ok(None))?,
            false => Some(key?),
        };
        match key {
            Some(key) if keys.contains(&key) => item.warn("`apiKey` has the same key twice"),
            key => keys.extend(key),
        }
    }
    Ok(CredentialSpec::Keys(keys))
}

fn api_key(field: Field) -> Result<String> {
    let key = Some(field.secret()?).filter(|key| key.bytes().all(|byte| byte.is_ascii_graphic()));
    key.ok_or_else(|| field.error("must be ASCII with no spaces, since it travels in a header"))
}

/// Reads `entra`.
pub fn entra(field: Field) -> Result<CredentialSpec> {
    let section = Section::new(field, ENTRA_KEYS)?;
    let needs = |key: &str| field.error(format!("needs a `{key}`"));
    let tenant = |field: Field| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
        let id = Some(field.word()?).filter(|id| id.bytes().all(is_plain) && !id.starts_with('.'));
        id.ok_or_else(|| field.error("must be the directory's id or its domain name"))
    };
    let authority = section.get("authority", Field::url)?.or(ENTRA_AUTHORITY.parse().ok());
    Ok(CredentialSpec::Entra(EntraClient {
        tenant: section.get("tenantId", tenant)?.ok_or_else(|| needs("tenantId"))?,
        id: section.get("clientId", Field::word)?.ok_or_else(|| needs("clientId"))?,
        secret: section.get("clientSecret", Field::secret)?.ok_or_else(|| needs("clientSecret"))?,
        authority: authority.ok_or_else(|| needs("authority"))?,
        scope: section.get("scope", Field::word)?.unwrap_or(ENTRA_SCOPE.into()),
    }))
}

/// Reads `profile`, and takes the variables of the AWS chain as they are now.
pub fn aws_chain(entry: Field, section: &Section) -> Result<CredentialSpec> {
    let mut variables = entry.scope.variables_named(|name| name.starts_with("AWS_"));
    let home = home(entry);
    for name in AWS_FILE_VARIABLES {
        if let Some(path) = variables.get_mut(*name) {
            let in_home =
                path.strip_prefix("~/").zip(home.as_ref()).map(|(it, home)| home.join(it));
            let resolved = in_home.unwrap_or_else(|| absolute(path.as_ref()));
            *path = resolved.to_string_lossy().into();
        }
    }
    let profile = section.get_or_skip("profile", Field::word)?;
    Ok(CredentialSpec::Aws(AwsChain { profile, variables, home }))
}

fn home(entry: Field) -> Option<PathBuf> {
    let named = entry.scope.variables_named(|name| name == "HOME").into_values().next();
    named.map(PathBuf::from).or_else(dirs::home_dir)
}

/// Finds where Google's application default credentials are to come from.
pub fn google_default(entry: Field) -> CredentialSpec {
    let variables = entry.scope.variables_named(|name| GOOGLE_VARIABLES.contains(&name));
    let path = |name: &str| variables.get(name).map(|path| absolute(path.as_ref()));
    let named = path("GOOGLE_APPLICATION_CREDENTIALS");
    let is_off = variables.get("NO_GCE_CHECK").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let host =
        variables.get("GCE_METADATA_HOST").map_or("metadata.google.internal", String::as_str);
    let gcloud = path("CLOUDSDK_CONFIG").or_else(|| Some(home(entry)?.join(".config/gcloud")));
    CredentialSpec::Google(GoogleCredentials::Default {
        metadata_host: (named.is_none() && !is_off).then(|| host.into()),
        file: named.or(gcloud.map(|folder| folder.join("application_default_credentials.json"))),
    })
}

/// Reads `credentialsFile`. No error quotes the file.
pub fn google_file(field: Field) -> Result<CredentialSpec> {
    if field.text()?.trim_start().starts_with('{') {
        return Err(field.error("takes the path of a file, and not its text"));
    }
    let (path, text) = field.file()?;
    let invalid = |problem: String| -> ConfigError {
        let error = field.error(format!("names {}, which {problem}", path.display()));
        // A file that is being replaced, or has been emptied to revoke it, must not stop a reload.
        let is_emptied = text.trim().is_empty() && field.scope.context.is_partial();
        if is_emptied { field.location.unavailable(error.cause()) } else { error }
    };
    let file: Value = serde_json::from_str(&text).map_err(|error| {
        invalid(format!("is not JSON (line {}); it must be a key file from Google", error.line()))
    })?;
    let (kind, members) =
        GOOGLE_FILE_TYPES.iter().find(|(kind, _)| file["type"] == *kind).ok_or_else(|| {
            let kinds = GOOGLE_FILE_TYPES.map(|(kind, _)| kind).join(", ");
            invalid(format!("needs a `type` that is one of {kinds}"))
        })?;
    let is_given =
        |key: &str| file[key].is_object() || file[key].as_str().is_some_and(|it| !it.is_empty());
    if let Some(member) = members.iter().find(|key| !is_given(key)) {
        return Err(invalid(format!("has no `{member}`")));
    }
    let key = file["private_key"].as_str().and_then(SigningKey::read);
    if *kind == "service_account" && !matches!(key, Some(SigningKey::Rsa(_))) {
        return Err(invalid("has a `private_key` that is no RSA key of 2048 bits or more".into()));
    }
    Ok(CredentialSpec::Google(GoogleCredentials::File(text)))
}
