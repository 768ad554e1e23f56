//! An OAuth issuer on loopback: its metadata, its one RSA key, and tokens signed with that.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use anyhow::Result;
use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize, PublicKeyComponents},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::json;

pub struct Issuer {
    pub url: String,
    key: KeyPair,
}

impl Issuer {
    /// It serves until the process ends.
    pub fn start() -> Result<Self> {
        let (listener, key) =
            (TcpListener::bind("127.0.0.1:0")?, KeyPair::generate(KeySize::Rsa2048)?);
        let url = format!("http://{}", listener.local_addr()?);
        let PublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
        let jwk = json!({"kty": "RSA", "kid": "1", "n": BASE64.encode(n), "e": BASE64.encode(e)});
        // One document answers for both the metadata and the key set.
        let body = json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "keys": [jwk]});
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                lines.take_while(|line| !line.is_empty()).for_each(drop);
                let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
                write!(stream, "{head}\r\n\r\n{body}").ok();
            }
        });
        Ok(Self { url, key })
    }

    pub fn token(&self, subject: usize, audience: &str) -> Result<String> {
        let claims = json!({
            "iss": self.url, "sub": format!("user-{subject}"), "aud": audience,
            "exp": 4_000_000_000_u64, "scope": "openid profile tools", "client_id": "bench",
        });
        let header = json!({"alg": "RS256", "kid": "1", "typ": "at+jwt"});
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            signed.as_bytes(),
            &mut signature,
        )?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}
