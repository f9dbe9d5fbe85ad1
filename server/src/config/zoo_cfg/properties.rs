//! A Java properties file. Each key is removed as it is read, so the keys that nothing read remain.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use java_properties::PropertiesIter;

use super::key::Key;
use crate::config::error::ConfigError;

pub struct Properties {
    pub path: PathBuf,
    /// The keys that have not been taken yet, with their values.
    pub unread: BTreeMap<String, String>,
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut unread = BTreeMap::new();
        PropertiesIter::new_with_encoding(read_text(path)?.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| _ = unread.insert(key.trim().into(), value.trim().into()))
            .map_err(|error| unreadable(path, error))?;
        Ok(Self { path: path.into(), unread })
    }

    /// Takes a key's value as it was written, even if that is empty.
    pub fn take_text(&mut self, key: Key) -> Option<String> {
        self.unread.remove(key.into_str())
    }

    /// Takes and parses a key's value. If it is empty or malformed, the error says that it must be
    /// `expected`.
    pub fn take<T: FromStr>(
        &mut self,
        key: Key,
        expected: &'static str,
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.take_text(key) else { return Ok(None) };
        match value.parse() {
            Ok(parsed) if !value.is_empty() => Ok(Some(parsed)),
            _ => Err(self.bad_value(key, value, expected)),
        }
    }

    /// Replaces `setting` with the key's value, if the key is there.
    pub fn take_into<T: FromStr>(
        &mut self,
        key: Key,
        expected: &'static str,
        setting: &mut T,
    ) -> Result<(), ConfigError> {
        if let Some(value) = self.take(key, expected)? {
            *setting = value;
        }
        Ok(())
    }

    /// Takes `true` or `false`, in upper or lower case. A key that is absent counts as `false`.
    pub fn take_flag(&mut self, key: Key) -> Result<bool, ConfigError> {
        let Some(value) = self.take_text(key) else { return Ok(false) };
        let value = value.to_ascii_lowercase();
        value.parse().map_err(|_| self.bad_value(key, value, "true or false"))
    }

    /// Takes a list whose items are separated by commas.
    pub fn take_list(&mut self, key: Key) -> Option<Vec<String>> {
        let list = self.take_text(key)?;
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
        Some(items.map(String::from).collect())
    }

    pub fn bad_value(
        &self,
        key: impl ToString,
        value: String,
        expected: &'static str,
    ) -> ConfigError {
        ConfigError::BadValue { path: self.path.clone(), key: key.to_string(), value, expected }
    }
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    paddock_platform::read_text(path).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, cause: impl ToString) -> ConfigError {
    ConfigError::Unreadable { path: path.into(), cause: cause.to_string() }
}
