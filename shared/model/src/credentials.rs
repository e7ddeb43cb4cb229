//! The roles of tokens, and the names of the variables that hold credentials.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    Worker,
    Viewer,
}

pub const ETCD_PASSWORD: &str = "LANEWAY_ETCD_PASSWORD";
/// What a forge signs its webhooks with.
pub const WEBHOOK_SECRET: &str = "LANEWAY_WEBHOOK_SECRET";
/// Where the scripts of a `command` provider find its key.
pub const PROVIDER_KEY: &str = "LANEWAY_PROVIDER_KEY";

impl Role {
    pub const ALL: [Self; 3] = [Self::Admin, Self::Worker, Self::Viewer];

    pub fn variable(self) -> &'static str {
        match self {
            Self::Admin => "LANEWAY_TOKEN",
            Self::Worker => "LANEWAY_WORKER_TOKEN",
            Self::Viewer => "LANEWAY_VIEWER_TOKEN",
        }
    }

    /// The variable that holds the old token, which a coordinator accepts during a rotation.
    pub fn previous_variable(self) -> String {
        format!("{}_PREVIOUS", self.variable())
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Worker => "worker",
            Self::Viewer => "viewer",
        }
    }
}

/// Under this name among its `secrets`, a lane asks for the key of the account that it is placed
/// on.
pub const ACCOUNT_KEY: &str = "LANEWAY_ACCOUNT_KEY";

/// The variables that no lane inherits.
pub fn secret_variables() -> impl Iterator<Item = String> {
    let tokens = Role::ALL
        .into_iter()
        .flat_map(|role| [role.variable().to_owned(), role.previous_variable()]);
    let names = tokens.chain([ETCD_PASSWORD, PROVIDER_KEY, WEBHOOK_SECRET].map(String::from));
    names.flat_map(|name| [format!("{name}_FILE"), name])
}

/// Whether a variable's name says that it holds a credential, and not the place of a credential.
pub fn is_named_like_a_credential(name: &str) -> bool {
    const WORDS: [&str; 6] = ["KEY", "PASS", "PWD", "AUTH", "PAT", "CREDENTIALS"];
    const ENDINGS: [&str; 7] = [
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "APIKEY",
        "CREDENTIAL",
    ];
    const POINTERS: [&str; 9] = [
        "FILE", "PATH", "DIR", "SOCK", "URL", "URI", "NAME", "ID", "COMMAND",
    ];
    let name = name.to_uppercase();
    let words: Vec<&str> = name.split(['_', '-']).collect();
    let is_credential =
        |word: &&str| WORDS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    let is_other = name == "PWD"
        || name.starts_with("GIT_CONFIG_")
        || words.last().is_some_and(|it| POINTERS.contains(it));
    !is_other && words.iter().any(is_credential)
}
