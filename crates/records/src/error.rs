/// Why some bytes are not a usable record batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes end before the batch does, or its length field leaves no room for a header.
    #[error("the record batch is cut short")]
    Truncated,
    #[error("the record batch has format version {0}, and only version 2 is supported")]
    UnsupportedMagic(i8),
    #[error("the record batch does not match its checksum")]
    CrcMismatch,
    #[error("the record batch names the unknown compression codec {0}")]
    UnknownCodec(u8),
    #[error("the record batch cannot be decompressed")]
    BadCompression,
    #[error("the record batch is too large when decompressed")]
    TooLarge,
    #[error("the record batch is invalid: {0}")]
    InvalidRecords(&'static str),
}
