//! Cloud-init passwords.
//!
//! Proxmox salts a password anew whenever it is set, which changes the instance id, and it takes
//! one only in argv or at a prompt. So the agent compares and hashes passwords itself.

use sha_crypt::{PasswordHasher, PasswordVerifier, ShaCrypt};

/// Whoever can edit the VM chooses the stored hash's cost, and could stall the agent with it.
const MAX_ROUNDS: u32 = 1_000_000;

/// The scheme of a crypt hash: `6` for `$6$salt$digest`.
fn scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.strip_prefix('$')?.split_once('$')?;
    let (salt, digest) = rest.rsplit_once('$')?;
    (!salt.is_empty() && digest.len() >= 22).then_some(scheme)
}

/// What to store as `cipassword`: `stored` itself, if that is the same password.
pub fn to_store(wanted: &str, stored: Option<&str>, salt: &[u8; 12]) -> Result<String, String> {
    if let Some(stored) = stored.filter(|stored| *stored == wanted || verifies(wanted, stored)) {
        return Ok(stored.to_owned());
    }
    match scheme(wanted) {
        Some("1" | "5" | "6" | "2a" | "2y") => Ok(wanted.to_owned()),
        Some("y" | "gy" | "7" | "2b") => Err(
            "Proxmox would take this kind of hash for the password itself; use `openssl passwd -6`"
                .to_owned(),
        ),
        _ => ShaCrypt::default()
            .hash_password_with_salt(wanted.as_bytes(), salt)
            .map(|hash| hash.to_string())
            .map_err(|error| format!("it cannot be hashed: {error}")),
    }
}

fn verifies(password: &str, hash: &str) -> bool {
    let rounds = hash
        .split('$')
        .find_map(|part| part.strip_prefix("rounds="));
    rounds.is_none_or(|rounds| rounds.parse().is_ok_and(|rounds: u32| rounds <= MAX_ROUNDS))
        && ShaCrypt::default()
            .verify_password(password.as_bytes(), hash)
            .is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `qm set --cipassword throwaway` stored, in the recordings.
    const RECORDED: &str = "$5$ZRwwuDDt$OU7CARBiZYjJbQcJEHfFb2w6P.qSAHnQjQPegfelpG8";

    #[test]
    fn a_password_that_proxmox_hashed_is_recognised() {
        assert_eq!(
            to_store("throwaway", Some(RECORDED), &[1; 12]).unwrap(),
            RECORDED
        );
        let other = to_store("another", Some(RECORDED), &[1; 12]).unwrap();
        assert!(other.starts_with("$6$") && !other.contains("another"));
        assert_eq!(to_store("another", Some(&other), &[2; 12]).unwrap(), other);
    }

    #[test]
    fn a_hash_is_stored_as_it_is_unless_proxmox_would_hash_it_again() {
        assert_eq!(to_store(RECORDED, None, &[1; 12]).unwrap(), RECORDED);
        let yescrypt = RECORDED.replace("$5$", "$y$j9T$");
        assert!(to_store(&yescrypt, None, &[1; 12]).is_err());
        assert!(to_store("$6$a$b", None, &[1; 12]).unwrap().len() > 86);
    }

    #[test]
    fn a_hash_that_would_take_hours_to_check_is_replaced() {
        let costly = RECORDED.replace("$5$", "$5$rounds=999999999$");
        assert_ne!(
            to_store("throwaway", Some(&costly), &[1; 12]).unwrap(),
            costly
        );
    }
}
