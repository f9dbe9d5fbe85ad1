//! A Java properties file, whose keys are taken one by one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use java_properties::PropertiesIter;

use super::ConfigError;

pub struct Properties {
    pub path: PathBuf,
    /// Those that have not been taken.
    pub values: BTreeMap<String, String>,
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut values = BTreeMap::new();
        PropertiesIter::new_with_encoding(read_text(path)?.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| _ = values.insert(key.trim().into(), value.trim().into()))
            .map_err(|error| unreadable(path, error))?;
        Ok(Self { path: path.into(), values })
    }

    pub fn take<T: FromStr>(
        &mut self,
        key: &str,
        expected: &'static str,
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.values.remove(key) else { return Ok(None) };
        let parsed = value.parse().ok().filter(|_| !value.is_empty());
        parsed.map(Some).ok_or_else(|| self.bad_value(key.into(), value, expected))
    }

    /// Whether the key is there and says `true`, in any case.
    pub fn take_flag(&mut self, key: &str) -> Result<bool, ConfigError> {
        self.values.entry(key.into()).and_modify(|value| value.make_ascii_lowercase());
        Ok(self.take(key, "true or false")?.unwrap_or(false))
    }

    pub fn take_list(&mut self, key: &str) -> Option<Vec<String>> {
        let list = self.values.remove(key)?;
        Some(
            list.split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(String::from)
                .collect(),
        )
    }

    pub fn bad_value(&self, key: String, value: String, expected: &'static str) -> ConfigError {
        ConfigError::BadValue { path: self.path.clone(), key, value, expected }
    }
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    paddock_platform::read_text(path).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, cause: impl ToString) -> ConfigError {
    ConfigError::Unreadable { path: path.into(), cause: cause.to_string() }
}
