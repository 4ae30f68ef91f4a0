//! A topic's `compression.type`.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use spool_client::Connection;
use spool_records::{Batch, BatchBuilder, BatchProducer, Codec};

use crate::support::{Broker, Requests, now_ms};

fn value() -> String {
    let mut random = fastrand::Rng::with_seed(0);
    (0..5000).map(|_| format!("{} ", random.u8(..50))).collect()
}

fn batch(codec: Codec, base_sequence: i32) -> Bytes {
    let (mut builder, mut batch) = (BatchBuilder::new(codec), Vec::new());
    builder.push(now_ms(), Some(b"key"), Some(value().as_bytes()));
    builder.finish_into(&mut batch, BatchProducer { id: 7, epoch: 0, base_sequence });
    batch.into()
}

fn stored(client: &mut Connection, topic: &str, sent: Bytes) -> Vec<u8> {
    let offset = client.produce_batch(topic, 0, sent);
    assert_eq!(client.fetch(topic, 0, offset), [(offset, value())]);
    client.try_fetch(topic, 0, offset).records.unwrap().into()
}

#[test]
fn a_batch_is_stored_in_the_topics_codec_and_as_it_is_if_it_has_that() {
    let broker = Broker::start_with(&["compression.type=zstd"]);
    let mut client = broker.connect();
    for wanted in Codec::ALL {
        let name = if wanted == Codec::None { "uncompressed".to_owned() } else { wanted.to_string() };
        let configs = [("cleanup.policy", "compact"), ("compression.zstd.level", "19"), ("compression.type", &name)];
        client.create_topic_with(&name, 1, if wanted == Codec::Zstd { &configs[..2] } else { &configs });
        for (sequence, codec) in (0..).zip(Codec::ALL) {
            let sent = batch(codec, sequence);
            let bytes = stored(&mut client, &name, sent.clone());
            let header = Batch::parse(&bytes).unwrap().header();
            assert_eq!((header.codec(), header.producer_id(), header.base_sequence()), (wanted, 7, sequence));
            assert_eq!(bytes[16..] == sent[16..], codec == wanted);
            assert_eq!(client.produce_batch(&name, 0, sent), i64::from(sequence), "a retry is stored once");
        }
    }
}

#[test]
fn a_higher_level_stores_less_and_the_size_limit_holds_for_what_is_stored() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for (codec, levels) in [("gzip", ["1", "9"]), ("lz4", ["9", "17"]), ("zstd", ["-5", "19"])] {
        let [low, high] = levels.map(|level| {
            let (topic, key) = (format!("{codec}{level}"), format!("compression.{codec}.level"));
            client.create_topic_with(&topic, 1, &[("compression.type", codec), (&key, level)]);
            stored(&mut client, &topic, batch(Codec::None, 0)).len()
        });
        assert!(high < low, "{codec}: {high} and {low} bytes");
    }
    client.create_topic_with("plain", 1, &[("compression.type", "uncompressed"), ("max.message.bytes", "10000")]);
    assert_eq!(client.try_produce("plain", 0, batch(Codec::Gzip, 0)).error_code, ResponseError::MessageTooLarge.code());
}
