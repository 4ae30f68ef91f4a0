//! Turns glommio's errors into the standard library's.

use glommio::GlommioError;

/// Strips glommio's own description, since callers add the path and the action.
pub(crate) fn cause(error: GlommioError<()>) -> std::io::Error {
    match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}
