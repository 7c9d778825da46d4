//! The keys that secrets are encrypted with.

use std::fmt;
use std::sync::Arc;

use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use data_encoding::{BASE64, HEXLOWER, HEXLOWER_PERMISSIVE};
use sha2::{Digest, Sha256};
use trimtab_schemas::stored::EncryptedValue;
use trimtab_schemas::{Epoch, Error, ErrorCode, Result};

const FIELD: &str = "secret-key-file";
const NONCE_BYTES: usize = 24;

struct SecretKey {
    /// A hash of the key, which tells which one a stored value needs.
    id: String,
    cipher: XChaCha20Poly1305,
}

/// The keys that a store encrypts and decrypts secrets with. The first encrypts, and any may decrypt.
#[derive(Clone, Default)]
pub struct SecretKeys(Arc<[SecretKey]>);

impl fmt::Debug for SecretKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|key| &key.id)).finish()
    }
}

fn read_key(word: &str) -> Option<SecretKey> {
    let bytes = HEXLOWER_PERMISSIVE.decode(word.as_bytes()).or_else(|_| BASE64.decode(word.as_bytes())).ok()?;
    let digest = Sha256::new().chain_update("trimtab secret key").chain_update(&bytes).finalize();
    Some(SecretKey { id: HEXLOWER.encode(&digest[..4]), cipher: XChaCha20Poly1305::new_from_slice(&bytes).ok()? })
}

impl SecretKeys {
    /// Reads a key from each line: 32 random bytes, in hexadecimal or base64. `#` starts a comment.
    pub fn parse(text: &str) -> Result<Self> {
        let lines = (1..).zip(text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()));
        let key = |(number, word): (u32, &str)| {
            let cause = || format!("line {number}: must be 32 bytes, as `openssl rand -hex 32` prints them");
            read_key(word).ok_or_else(|| Error::invalid(FIELD, cause()))
        };
        let keys: Arc<[SecretKey]> = lines.filter(|(_, word)| !word.is_empty()).map(key).collect::<Result<_>>()?;
        if keys.is_empty() { Err(Error::invalid(FIELD, "holds no key")) } else { Ok(Self(keys)) }
    }

    /// Which of the keys has this id, counting from 0.
    pub(super) fn position(&self, key_id: &str) -> Option<usize> {
        self.0.iter().position(|key| key.id == key_id)
    }

    /// `place` is the value's `NAME/KEY`. It is authenticated too, so that a ciphertext is of no use under another name.
    pub(super) fn encrypt(&self, place: &str, value: &str, version: Epoch) -> Result<EncryptedValue> {
        let remedy = "cannot be stored, since this daemon has no key to encrypt it with; make one with \
                      `openssl rand -hex 32 > secret.key`, and give every daemon --secret-key-file secret.key";
        let key = self.0.first().ok_or_else(|| Error::invalid("data", remedy))?;
        let failed = || Error::new(ErrorCode::Internal, format!("the secret {place} could not be encrypted"));
        let nonce = XNonce::try_generate().map_err(|_| failed())?;
        let sealed = key.cipher.encrypt(&nonce, Payload { msg: value.as_bytes(), aad: place.as_bytes() });
        let ciphertext = BASE64.encode(&[&nonce[..], &sealed.map_err(|_| failed())?].concat());
        Ok(EncryptedValue { version, key_id: key.id.clone(), ciphertext })
    }

    /// A key that is missing is `Unavailable`, since another daemon may have it.
    pub(super) fn decrypt(&self, place: &str, value: &EncryptedValue) -> Result<String> {
        let Some(key) = self.position(&value.key_id).map(|position| &self.0[position]) else {
            let (id, held) = (trimtab_schemas::check::quoted(&value.key_id), format!("{self:?}"));
            return Err(Error::unavailable(format!(
                "the secret {place} is encrypted with the key {id}, which this daemon's --secret-key-file lacks; it has {held}"
            )));
        };
        let open = || {
            let bytes = BASE64.decode(value.ciphertext.as_bytes()).ok()?;
            let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
            String::from_utf8(key.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: place.as_bytes() }).ok()?)
                .ok()
        };
        open().ok_or_else(|| Error::corrupt(format_args!("secret/{place}"), "its ciphertext has been altered"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_under_its_name() {
        let [first, second] = ["11", "22"].map(|byte| byte.repeat(32));
        let value = SecretKeys::parse(&first).unwrap().encrypt("db/pw", "hunter2", 1.into()).unwrap();
        let both = SecretKeys::parse(&format!("{second} # new\n\n {}", BASE64.encode(&[0x11; 32]))).unwrap();
        assert_eq!(both.decrypt("db/pw", &value).unwrap(), "hunter2");
        assert_eq!(both.decrypt("db/other", &value).unwrap_err().code(), ErrorCode::Corrupt);
        assert_eq!(
            SecretKeys::parse(&second).unwrap().decrypt("db/pw", &value).unwrap_err().code(),
            ErrorCode::Unavailable
        );
    }

    #[test]
    fn a_bad_key_is_named_by_its_line_alone() {
        let error = SecretKeys::parse("# keys\ncafe01").unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("cafe01"), "{error}");
    }
}
