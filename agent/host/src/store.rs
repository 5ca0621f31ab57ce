//! Typed handles to the agent's own JSON files, with their format versions and migrations.

use std::fmt::Display;
use std::marker::PhantomData;

use pvehatch_model::error::{Error, Reason, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::own_folder::OwnFolder;
use crate::{Host, Scope};

/// Rewrites a file's object from one format to the next.
pub type Migration = fn(&mut Map<String, Value>);

/// A value that is stored as a JSON object, with its format version under the key `format`.
pub trait Stored: Serialize + DeserializeOwned {
    const SCOPE: Scope;
    /// Within the scope's folder: empty, or ending in a slash.
    const FOLDER: &str;
    /// The first leads from format 1 to format 2, and so on. They run as a file is read, and the
    /// file keeps its format until it is next saved.
    const MIGRATIONS: &[Migration] = &[];

    /// The format that it is saved in. An earlier one that holds all of it keeps older nodes working.
    fn format(&self) -> usize {
        Self::MIGRATIONS.len() + 1
    }

    /// What the owner can do about a damaged file of this name, at this path.
    fn remedy(_name: &str, path: &str) -> String {
        format!("restore it from a backup, or do without what it held: rm {path}")
    }
}

/// The files of one type. A name is without `.json`, and is never a client's text.
pub struct Store<'a, T>(OwnFolder<'a>, PhantomData<T>);

impl Host {
    pub fn store<T: Stored>(&self) -> Store<'_, T> {
        Store(self.own_folder(T::SCOPE), PhantomData)
    }
}

impl<T: Stored> Store<'_, T> {
    pub fn load(&self, name: impl Display) -> Result<Option<T>> {
        let file = Self::file(name);
        self.0
            .read(&file)?
            .map(|bytes| self.decode(&file, &bytes))
            .transpose()
    }

    /// [`load`](Self::load) for a file that should exist, and that another node may be replacing.
    pub fn load_settled(&self, name: impl Display) -> Result<Option<T>> {
        let file = Self::file(name);
        self.0
            .read_settled(&file)?
            .map(|bytes| self.decode(&file, &bytes))
            .transpose()
    }

    pub fn save(&self, name: impl Display, value: &T) -> Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            format: usize,
            #[serde(flatten)]
            value: &'a T,
        }
        let (file, format) = (Self::file(name), value.format());
        let mut json =
            serde_json::to_vec_pretty(&Versioned { format, value }).map_err(|error| {
                Error::internal(format!("cannot encode {}: {error}", self.0.path(&file)))
            })?;
        json.push(b'\n');
        self.0.write(&file, &json)
    }

    /// Does nothing if there is no such file.
    pub fn remove(&self, name: impl Display) -> Result<()> {
        self.0.remove(&Self::file(name))
    }

    /// Sorted.
    pub fn names(&self) -> Result<Vec<String>> {
        self.0.list(T::FOLDER.trim_end_matches('/'), ".json")
    }

    fn file(name: impl Display) -> String {
        format!("{}{name}.json", T::FOLDER)
    }

    fn decode(&self, file: &str, bytes: &[u8]) -> Result<T> {
        #[derive(Deserialize)]
        struct Version {
            format: std::num::NonZeroUsize,
        }
        let path = self.0.path(file);
        let error = |why: String| Error::new(Reason::DamagedFile, format!("{path} {why}"));
        let name = &file[T::FOLDER.len()..file.len() - ".json".len()];
        let unreadable = |why: String| error(why).hint(T::remedy(name, &path));
        // Only the line is given, because serde's own text can quote a key or a password.
        let damaged =
            |error: serde_json::Error| unreadable(format!("is damaged at line {}", error.line()));
        let Version { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        match T::MIGRATIONS.get(format.get() - 1..) {
            None => Err(
                error(format!("has format {format}, which needs a newer pvehatch"))
                    .hint("upgrade the package pvehatch-agent on this node"),
            ),
            Some([]) => serde_json::from_slice(bytes).map_err(damaged),
            Some(migrations) => {
                let mut object = serde_json::from_slice(bytes).map_err(damaged)?;
                migrations.iter().for_each(|migrate| migrate(&mut object));
                serde_json::from_value(Value::Object(object))
                    .map_err(|_| unreadable(format!("is a damaged file of format {format}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        lines: Vec<String>,
    }

    impl Stored for Note {
        const SCOPE: Scope = Scope::Node;
        const FOLDER: &str = "notes/";
        const MIGRATIONS: &[Migration] = &[
            |note| {
                let text = note.remove("text").unwrap_or_default();
                note.insert("lines".into(), text);
            },
            |note| note["lines"] = Value::Array(vec![note["lines"].take()]),
        ];
    }

    const PATH: &str = "/var/lib/pvehatch/notes/a.json";

    #[test]
    fn each_earlier_format_is_migrated_and_is_saved_as_the_newest() {
        let (_root, host) = Host::scratch();
        for stored in [
            r#"{"format":1,"text":"a"}"#,
            r#"{"format":2,"lines":"a"}"#,
            r#"{"format":3,"lines":["a"]}"#,
        ] {
            host.put(PATH, stored);
            let note: Note = host.store().load("a").unwrap().unwrap();
            assert_eq!(note.lines, ["a"], "{stored}");
            assert_eq!(host.read_text(PATH).unwrap().unwrap(), stored);
            host.store().save("a", &note).unwrap();
            assert!(
                host.read_text(PATH)
                    .unwrap()
                    .unwrap()
                    .contains(r#""format": 3"#)
            );
        }
        assert_eq!(host.store::<Note>().names().unwrap(), ["a"]);
    }

    #[test]
    fn a_file_of_a_newer_format_or_a_damaged_one_is_not_misread() {
        let (_root, host) = Host::scratch();
        for (stored, cause) in [
            (r#"{"format":4,"lines":["a"]}"#, "newer pvehatch"),
            (r#"{"format":0,"lines":["a"]}"#, "damaged at line 1"),
            (r#"{"format":1}"#, "a damaged file of format 1"),
        ] {
            host.put(PATH, stored);
            let error = host.store::<Note>().load("a").unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
