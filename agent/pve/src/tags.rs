//! Which tags datacenter.cfg lets a user set who lacks Sys.Modify.

use crate::props::{Props, split_list};

#[derive(Debug, Clone, Default)]
pub struct TagRules {
    registered: String,
    user_access: Props,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TagAccess {
    Open,
    /// Only if a guest that the user sees has it.
    IfInUse,
    Restricted,
}

impl TagRules {
    pub fn parse(datacenter_cfg: &str) -> Self {
        let value = |key: &str| {
            let mut lines = datacenter_cfg
                .lines()
                .filter_map(|line| line.split_once(':'));
            lines.rfind(|it| it.0 == key).map_or("", |it| it.1.trim())
        };
        Self {
            registered: value("registered-tags").to_owned(),
            user_access: Props::parse(value("user-tag-access"), None),
        }
    }

    pub fn access(&self, tag: &str) -> TagAccess {
        // Proxmox may write a tag in lower case.
        let is_in = |list: &str| split_list(list).any(|it| it.eq_ignore_ascii_case(tag));
        let is_listed = is_in(self.user_access.get("user-allow-list").unwrap_or_default());
        match self.user_access.get("user-allow").unwrap_or("free") {
            _ if is_in(&self.registered) => TagAccess::Restricted,
            "free" => TagAccess::Open,
            "list" | "existing" if is_listed => TagAccess::Open,
            "existing" => TagAccess::IfInUse,
            _ => TagAccess::Restricted,
        }
    }
}
