//! A grant: everything that one client may do. What it does not list is denied.

mod entry;
mod file;
mod rule;

use std::collections::BTreeMap;

use pvehatch_proto::v1::{Allowance, GrantEdit};

pub use self::entry::Entry;
pub use self::rule::Rule;

/// A switch that is on has an empty list, and a list that is empty is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant(BTreeMap<Rule, Vec<Entry>>);

impl Grant {
    pub fn entries(&self, rule: Rule) -> impl Iterator<Item = &Entry> {
        self.0.get(&rule).into_iter().flatten()
    }

    pub fn values(&self, rule: Rule) -> impl Iterator<Item = &str> {
        self.entries(rule).map(Entry::text)
    }

    pub fn is_on(&self, switch: Rule) -> bool {
        self.0.contains_key(&switch)
    }

    pub fn is_read_only(&self) -> bool {
        self.is_on(Rule::ReadOnly)
    }

    /// Whether the rule's ranges hold every number from `first` to `last`.
    pub fn covers(&self, rule: Rule, first: u32, last: u32) -> bool {
        // `add` merges ranges that touch, so a single one must hold them all.
        let mut ranges = self.entries(rule).filter_map(Entry::range);
        ranges.any(|(from, to)| from <= first && last <= to)
    }

    /// Whether it has every entry of `other`, so that nothing has been taken away.
    pub fn includes(&self, other: &Self) -> bool {
        let has = |rule, entry: &Entry| match entry.range() {
            Some((first, last)) => self.covers(rule, first, last),
            None => self.entries(rule).any(|it| it == entry),
        };
        let has_all = |(rule, entries): (&Rule, &Vec<Entry>)| match (rule, self.is_on(*rule)) {
            (Rule::Image, false) => true,
            (_, is_on) => is_on && entries.iter().all(|it| has(*rule, it)),
        };
        // To name no image is to have them all.
        (other.is_on(Rule::Image) || !self.is_on(Rule::Image)) && other.0.iter().all(has_all)
    }

    /// Whether it allows less than `before` in any way.
    pub fn narrows(&self, before: &Self) -> bool {
        let mut writable = before.clone();
        writable.switch(Rule::ReadOnly, false);
        !self.includes(&writable) || (self.is_read_only() && !before.is_read_only())
    }

    /// The ids of its `--guests`, from the lowest.
    pub fn guest_ids(&self) -> impl Iterator<Item = u32> {
        let ranges = self.entries(Rule::Guests).filter_map(Entry::range);
        ranges.flat_map(|(first, last)| first..=last)
    }

    pub fn switch(&mut self, switch: Rule, on: bool) {
        if on {
            self.0.insert(switch, Vec::new());
        } else {
            self.0.remove(&switch);
        }
    }

    /// Adds what `text` names, which for most rules may be a list with commas.
    pub fn add(&mut self, rule: Rule, text: &str) -> Result<(), String> {
        for mut entry in Entry::parse_list(rule, text)? {
            let entries = self.0.entry(rule).or_default();
            if let Some((mut first, mut last)) = entry.range() {
                let touches = |other: &mut Entry| {
                    other.range().is_some_and(|(from, to)| {
                        from <= last.saturating_add(1) && first <= to.saturating_add(1)
                    })
                };
                let touching: Vec<Entry> = entries.extract_if(.., touches).collect();
                for (from, to) in touching.iter().filter_map(Entry::range) {
                    (first, last) = (first.min(from), last.max(to));
                }
                entry = Entry::of_range(first, last);
            }
            if !entries.contains(&entry) {
                entries.push(entry);
                entries.sort_by_key(Entry::range);
            }
        }
        Ok(())
    }

    /// Adds the entries that a refusal names. Its other edits are not the grant's.
    pub fn extend(&mut self, edits: &[GrantEdit]) {
        for edit in edits {
            let flag = edit
                .flag
                .trim_start_matches("--")
                .trim_start_matches("add-");
            match (Rule::ALL.iter().find(|it| it.flag() == flag), &edit.value) {
                (Some(&rule), Some(text)) => drop(self.add(rule, text)),
                (Some(&rule), None) => self.switch(rule, true),
                (None, _) => {}
            }
        }
    }

    /// Removes entries, or cuts numbers out of a range. Fails if that would take nothing away, so
    /// that nobody believes that they have closed what a wildcard still allows.
    pub fn remove(&mut self, rule: Rule, text: &str) -> Result<(), String> {
        for gone in Entry::parse_list(rule, text)? {
            let kept: Vec<Entry> = self
                .entries(rule)
                .flat_map(|entry| entry.without(&gone))
                .collect();
            if self.entries(rule).eq(&kept) {
                let listed: Vec<&str> = self.values(rule).collect();
                return Err(format!(
                    "the grant does not list {:?}; its {} are {listed:?}",
                    gone.text(),
                    rule.key()
                ));
            }
            self.0.insert(rule, kept);
            self.0
                .retain(|rule, entries| rule.is_switch() || !entries.is_empty());
        }
        Ok(())
    }

    /// The value of each key that is set, as one line.
    pub fn summary(&self) -> BTreeMap<String, String> {
        let text = |rule: Rule| match rule.is_switch() {
            true => "true".to_owned(),
            false => Vec::from_iter(self.values(rule)).join(", "),
        };
        self.0
            .keys()
            .map(|&rule| (rule.key().to_owned(), text(rule)))
            .collect()
    }

    /// Takes a whole list away.
    pub fn clear(&mut self, rule: Rule) {
        self.0.remove(&rule);
    }

    /// Every rule that allows something.
    pub fn allowances(&self) -> Vec<Allowance> {
        let rules = self.0.keys().filter(|&&rule| rule != Rule::ReadOnly);
        rules
            .map(|&rule| Allowance {
                rule: rule.flag().to_owned(),
                values: self.values(rule).map(str::to_owned).collect(),
            })
            .collect()
    }
}
