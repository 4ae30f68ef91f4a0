import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Carries out the orders of compat/README.md with Kafka's Java client. Takes a group protocol and a broker. */
public final class Adapter {
    private final String protocol;
    private final String broker;
    private final Admin admin;

    private Adapter(String protocol, String broker) {
        this.protocol = protocol;
        this.broker = broker;
        this.admin = Admin.create(settings(Map.of()));
    }

    public static void main(String[] arguments) throws Exception {
        var adapter = new Adapter(arguments[0], arguments[1]);
        var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        System.out.println("none gzip snappy lz4 zstd admin");
        for (String line; (line = orders.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            System.out.println(String.join(" ", adapter.obey(words.get(0), words.subList(1, words.size()))));
        }
    }

    private List<String> obey(String order, List<String> words) throws Exception {
        if (order.equals("groups")) {
            return admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
        }
        var topic = words.get(0);
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        switch (order) {
            case "produce" -> produce(topic, words.get(1), words.subList(2, words.size()));
            case "consume" -> {
                return consume(topic, words.get(1), Integer.parseInt(words.get(2)));
            }
            case "partitions" -> {
                var description = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
                return List.of(String.valueOf(description.partitions().size()));
            }
            case "get" -> {
                var config = admin.describeConfigs(List.of(resource)).all().get().get(resource);
                return List.of(config.get(words.get(1)).value());
            }
            case "set" -> {
                var change = new AlterConfigOp(new ConfigEntry(words.get(1), words.get(2)), AlterConfigOp.OpType.SET);
                admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
            }
            case "create" -> {
                var wanted = new NewTopic(topic, Integer.parseInt(words.get(1)), (short) 1);
                admin.createTopics(List.of(wanted)).all().get();
            }
            case "grow" -> {
                var wanted = NewPartitions.increaseTo(Integer.parseInt(words.get(1)));
                admin.createPartitions(Map.of(topic, wanted)).all().get();
            }
            case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
            default -> throw new IllegalArgumentException("unknown order " + order);
        }
        return List.of();
    }

    private void produce(String topic, String codec, List<String> records) throws Exception {
        var settings = settings(Map.of("compression.type", codec));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var receipts = new ArrayList<Future<?>>();
            for (var record : records) {
                var parts = record.split("=");
                receipts.add(producer.send(new ProducerRecord<>(topic, parts[0], parts[1])));
            }
            for (var receipt : receipts) {
                receipt.get();
            }
        }
    }

    /** Closing the consumer commits. */
    private List<String> consume(String topic, String group, int count) {
        var settings = settings(Map.of("group.id", group, "group.protocol", protocol, "auto.offset.reset", "earliest"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            var records = new ArrayList<String>();
            while (records.size() < count) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> records.add(record.key() + "=" + record.value()));
            }
            return records;
        }
    }

    private Map<String, Object> settings(Map<String, String> extra) {
        var settings = new HashMap<String, Object>(extra);
        settings.put("bootstrap.servers", broker);
        return settings;
    }
}
