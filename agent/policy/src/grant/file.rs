//! A grant as a TOML file, which the node's owner may also edit by hand.

use toml::{Table, Value};

use super::{Grant, Rule};

const FORMAT: i64 = 1;

impl Grant {
    /// Any fault fails the whole file: a grant that is half understood could allow too much.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut table: Table = pvehatch_model::toml_file::from_toml(bytes)?;
        match table.remove("format") {
            Some(Value::Integer(FORMAT)) => {}
            Some(Value::Integer(format)) => {
                return Err(format!("format {format} needs a newer pvehatch"));
            }
            Some(_) => return Err(format!("write `format = {FORMAT}`, without quotes")),
            None => return Err(format!("the line `format = {FORMAT}` is missing")),
        }
        let mut grant = Self::default();
        for (key, value) in &table {
            grant
                .read(rule_of(key)?, value)
                .map_err(|cause| format!("{key}: {cause}"))?;
        }
        if table.contains_key(Rule::Image.key()) && !grant.is_on(Rule::Image) {
            return Err("images: an empty list would allow every image; name a pattern, or leave the key out".into());
        }
        Ok(grant)
    }

    fn read(&mut self, rule: Rule, value: &Value) -> Result<(), String> {
        match value {
            Value::Boolean(on) if rule.is_switch() => {
                self.switch(rule, *on);
                Ok(())
            }
            _ if rule.is_switch() => Err("write true or false, without quotes".into()),
            Value::String(text) => self.add(rule, text),
            Value::Integer(number) => self.add(rule, &number.to_string()),
            Value::Array(values) => values.iter().try_for_each(|value| self.read(rule, value)),
            Value::Boolean(_) | Value::Float(_) | Value::Datetime(_) | Value::Table(_) => {
                Err("write a list of quoted values".into())
            }
        }
    }

    pub fn to_toml(&self) -> String {
        let mut text = format!("format = {FORMAT}\n");
        // First, so that a file that is cut short cannot lose a restriction.
        let (restrictions, others): (Vec<Rule>, _) = self
            .0
            .keys()
            .partition(|rule| matches!(rule, Rule::ReadOnly | Rule::Image));
        for rule in restrictions.into_iter().chain(others) {
            let value = match rule.is_switch() {
                true => Value::Boolean(true),
                false => Value::Array(self.values(rule).map(Value::from).collect()),
            };
            text += &format!("{} = {value}\n", rule.key());
        }
        text
    }
}

fn rule_of(key: &str) -> Result<Rule, String> {
    let nearest = Rule::ALL
        .iter()
        .min_by_key(|rule| strsim::levenshtein(rule.key(), key));
    match nearest {
        Some(rule) if rule.key() == key => Ok(*rule),
        Some(rule) if strsim::jaro(rule.key(), key) > 0.75 => Err(format!(
            "unknown key {key:?}; did you mean {:?}?",
            rule.key()
        )),
        _ => Err(format!("unknown key {key:?}")),
    }
}
