//! Frames as a broker meets them.

use bytes::Bytes;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use spool_protocol::*;

#[test]
fn a_request_survives_the_trip_in_old_and_flexible_versions() {
    let request =
        MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text("t")))]));
    for version in [1, 8, 9, 13] {
        let frame = encode_request(7, "me", version, &request).unwrap();
        assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());

        let head = RequestHead::parse(frame.slice(4..)).unwrap();
        assert_eq!((head.api_key, head.version, head.correlation_id), (ApiKey::Metadata as i16, version, 7));
        assert_eq!(head.client_id.as_deref(), Some("me"));
        assert_eq!(decode_request(head.body, version), Ok(request.clone()));
    }
}

#[test]
fn a_response_survives_the_trip_in_old_and_flexible_versions() {
    let response = HeartbeatResponse::default().with_error_code(27);
    for version in [0, 4] {
        let frame = encode_response(9, version, &response).unwrap();
        assert_eq!(decode_response(frame.slice(4..), version), Ok((9, response.clone())));
    }
}

#[test]
fn an_unknown_key_or_version_still_yields_the_correlation_id() {
    for (api_key, version) in [(18_i16, 999_i16), (18, -1), (-5, 0), (30_000, 1)] {
        let frame = [&api_key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 42, 0xff]].concat();
        let head = RequestHead::parse(frame.into()).unwrap();
        assert_eq!((head.api_key, head.version, head.correlation_id), (api_key, version, 42));
    }
}

#[test]
fn a_header_cut_anywhere_is_an_error() {
    let frame = encode_request(1, "client", 4, &HeartbeatRequest::default()).unwrap().slice(4..);
    let header_bytes = frame.len() - RequestHead::parse(frame.clone()).unwrap().body.len();
    for length in 0..header_bytes {
        assert_eq!(RequestHead::parse(frame.slice(..length)), Err(WireError::Truncated));
    }
}

#[test]
fn a_count_beyond_the_bytes_present_is_refused_before_it_is_reserved() {
    let body = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]);
    assert_eq!(decode_request::<MetadataRequest>(body, 1), Err(WireError::Truncated));
    let subscription = Bytes::from_static(&[0, 0, 0x7f, 0xff, 0xff, 0xff]);
    assert_eq!(decode_subscription(subscription), Err(WireError::Truncated));
}

#[test]
fn the_limit_on_elements_is_exact() {
    let empty_names = |count: usize| {
        let body = [&(count as u32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
        decode_request::<DeleteGroupsRequest>(body.into(), 0).map(|request| request.groups_names.len())
    };
    assert_eq!(empty_names(MAX_REQUEST_ELEMENTS), Ok(MAX_REQUEST_ELEMENTS));
    assert_eq!(empty_names(MAX_REQUEST_ELEMENTS + 1), Err(WireError::TooManyElements));
}

#[test]
fn bytes_after_the_body_are_ignored() {
    let all_topics = Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 1, 2, 3]);
    assert_eq!(decode_request::<MetadataRequest>(all_topics, 1).unwrap().topics, None);
}

#[test]
fn a_version_that_the_codec_lacks_is_unsupported() {
    assert_eq!(
        decode_request::<ProduceRequest>(Bytes::new(), 2),
        Err(WireError::Unsupported { api_key: 0, version: 2 })
    );
}

#[test]
fn a_tag_that_could_not_be_encoded_again_is_refused() {
    let with_tag = |top: u8| decode_request::<ListGroupsRequest>(vec![1, 0xff, 0xff, 0xff, 0xff, top, 0].into(), 3);
    assert!(with_tag(0x07).is_ok() && with_tag(0x08).is_err());
}
