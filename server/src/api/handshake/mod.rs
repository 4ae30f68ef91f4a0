//! The APIs with which a connection begins.

mod api_versions;
mod sasl_authenticate;
mod sasl_handshake;

pub use self::api_versions::ApiVersions;
pub use self::api_versions::unsupported_version;
pub use self::sasl_authenticate::SaslAuthenticate;
pub use self::sasl_handshake::SaslHandshake;
