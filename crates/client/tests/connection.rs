//! A connection against scripted peers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use spool_client::{ClientError, ClientOptions, Cluster, Connection};
use spool_protocol::*;

/// Serves one connection with `script`, then keeps it open until the client closes it.
fn peer(script: impl FnOnce(&mut TcpStream) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        script(&mut stream);
        let _ = stream.read_to_end(&mut Vec::new());
    });
    address
}

fn read_request(stream: &mut TcpStream) -> RequestHead {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).unwrap();
    RequestHead::parse(frame.into()).unwrap()
}

#[test]
fn requests_go_out_in_the_highest_version_that_both_sides_know() {
    let address = peer(|stream| {
        let offer =
            ApiVersion::default().with_api_key(ApiKey::Heartbeat as i16).with_min_version(1).with_max_version(3);
        let head = read_request(stream);
        let versions = ApiVersionsResponse::default().with_api_keys(vec![offer]);
        stream.write_all(&encode_response(head.correlation_id, head.version, &versions).unwrap()).unwrap();
        let head = read_request(stream);
        let echo = HeartbeatResponse::default().with_throttle_time_ms(head.version.into());
        stream.write_all(&encode_response(head.correlation_id, head.version, &echo).unwrap()).unwrap();
    });
    let mut connection = Connection::connect(address).unwrap();

    assert_eq!(connection.send(&HeartbeatRequest::default()).unwrap().throttle_time_ms, 3);
    assert_eq!(connection.version_up_to::<HeartbeatRequest>(2).unwrap(), 2);
    assert!(matches!(connection.version_up_to::<HeartbeatRequest>(0), Err(ClientError::Unsupported { .. })));
    let unoffered = connection.send(&MetadataRequest::default()).unwrap_err();
    assert_eq!(unoffered.to_string(), format!("{address} offers no usable version of Metadata"));
}

#[test]
fn a_cluster_that_lists_no_broker_yet_is_asked_again() {
    let address = peer(|stream| {
        let offer = ApiVersion::default().with_api_key(ApiKey::Metadata as i16).with_max_version(9);
        let head = read_request(stream);
        let versions = ApiVersionsResponse::default().with_api_keys(vec![offer]);
        stream.write_all(&encode_response(head.correlation_id, head.version, &versions).unwrap()).unwrap();
        for count in [0, 1] {
            let head = read_request(stream);
            let metadata = MetadataResponse::default().with_brokers(vec![Default::default(); count]);
            stream.write_all(&encode_response(head.correlation_id, head.version, &metadata).unwrap()).unwrap();
        }
    });
    assert_eq!(Cluster::connect(&address.to_string(), &ClientOptions::default()).unwrap().brokers().len(), 1);
}

#[test]
fn a_peer_that_speaks_another_protocol_is_named_as_such() {
    let address = peer(|stream| stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap());
    assert!(matches!(Connection::connect(address), Err(ClientError::NotKafka { .. })));
}

#[test]
fn a_silent_peer_times_out() {
    let options = ClientOptions { timeout: Duration::from_millis(200), ..ClientOptions::default() };
    assert!(matches!(Connection::connect_with(peer(|_| {}), &options), Err(ClientError::TimedOut { .. })));
}
