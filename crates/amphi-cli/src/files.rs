//! Reads the files that people write.

use std::{fmt::Display, path::Path};

use amphi::{Error, Result};

use crate::mistake;

/// Makes the error for what is wrong with `path`.
pub fn at<Why: Display>(path: &Path) -> impl Fn(Why) -> Error {
    move |why| mistake(format!("{}: {why}", path.display()))
}

/// The text of a UTF-8 file, without its byte-order mark.
pub async fn read_text(path: &Path) -> Result<String> {
    let text = tokio::fs::read_to_string(path).await.map_err(|error| {
        let is_encoding = error.kind() == std::io::ErrorKind::InvalidData;
        let why =
            if is_encoding { "it is not UTF-8; save it as that".into() } else { error.to_string() };
        at(path)(why)
    })?;
    if text.contains('\r') && !text.contains('\n') {
        return Err(at(path)("its lines end in CR; save it with LF or CRLF"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}
